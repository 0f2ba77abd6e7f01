"""A report as sections of paragraphs, tables and plots, and its form as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False


@dataclass(frozen=True)
class Table:
    """The first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    caption: str = ""
    spans: Sequence[tuple[str, int]] = ()
    """Titles above the header, each with the number of columns that it covers."""
    rules: Sequence[int] = ()
    """The rows that have a line above them."""

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Plot:
    figure: "Figure"
    caption: str
    format: str = "svg"
    """`png` keeps the page small when a plot has thousands of points."""

    @property
    def data_uri(self) -> str:
        image = io.BytesIO()
        self.figure.savefig(image, format=self.format, dpi=144, metadata={"Date": None})
        media_type = {"svg": "image/svg+xml", "png": "image/png"}[self.format]
        return f"data:{media_type};base64,{base64.b64encode(image.getvalue()).decode()}"


Block = str | Table | Plot
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def html_page(title: str, sections: Sequence[Section]) -> str:
    """A page that needs no other file and runs no script. Every text is escaped."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    template = files("raycls.report").joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(title=title, sections=sections)
