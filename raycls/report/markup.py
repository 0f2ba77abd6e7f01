"""A report as Markdown or LaTeX, in which every name stays text. Plots are left out."""

import re
from collections.abc import Callable, Sequence

from raycls.escaping import printable
from raycls.report.page import Section, Table

MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is inert
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*`"}  # at the start of a row, \\ would take [ and *
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "↑": r"$^\uparrow$",
        "↓": r"$^\downarrow$",
    }
)


def markdown_page(sections: Sequence[Section]) -> str:
    return _page(sections, "## {}", _markdown, _markdown_table)


def latex_page(sections: Sequence[Section]) -> str:
    """A fragment to `\\input`."""
    return "% Needs \\usepackage{booktabs,graphicx}\n" + _page(sections, r"\subsection*{{{}}}", _latex, _latex_table)


def _page(
    sections: Sequence[Section], heading: str, escape: Callable[[str], str], table: Callable[[Table], str]
) -> str:
    parts = []
    for section in sections:
        parts.append(heading.format(escape(section.title)))
        for block in section.blocks:
            if isinstance(block, str):
                parts.append(escape(block))
            elif isinstance(block, Table):
                parts.append(table(block))
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def _markdown_table(table: Table) -> str:
    above = [title for title, columns in table.spans for _ in range(columns)] or [""] * len(table.header)
    rows = [
        [_markdown(f"{title} {text}".strip()) for title, text in zip(above, table.header, strict=True)],
        ["---"] * len(table.header),
        *(
            [f"**{_markdown(cell.text)}**" if cell.bold else _markdown(cell.text) for cell in row]
            for row in table.cells
        ),
    ]
    caption = f"### {_markdown(table.caption)}\n\n" if table.caption else ""
    return caption + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _latex(text: str) -> str:
    return printable(text).translate(LATEX_ESCAPES)


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    titles, rules, end = [], "", 0
    for title, columns in table.spans:
        titles.append(rf"\multicolumn{{{columns}}}{{c}}{{{_latex(title)}}}")
        rules += rf"\cmidrule(lr){{{end + 1}-{end + columns}}}" if title else ""
        end += columns
    body = [
        [rf"\textbf{{{_latex(cell.text)}}}" if cell.bold else _latex(cell.text) for cell in row] for row in table.cells
    ]
    # Not a float: LaTeX holds only so many, and the tables would drift from the heading that names their data set.
    lines = [
        r"\begin{center}",
        rf"{_latex(table.caption)}\par\nopagebreak\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        *([line(titles), rules] if titles else []),
        line([_latex(text) for text in table.header]),
        *(("\\midrule\n" if index in (0, *table.rules) else "") + line(row) for index, row in enumerate(body)),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{center}",
    ]
    return "\n".join(lines)
