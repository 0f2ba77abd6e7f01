"""From stored runs to a finished report, in any format."""

from raycls.config import COLD_LIMIT
from raycls.errors import RayclsError, unknown
from raycls.experiments.records import Run
from raycls.report.comparison import compare
from raycls.report.layout import legend, result_blocks
from raycls.report.markup import latex_page, markdown_page
from raycls.report.page import Section, html_page
from raycls.report.published import published_figures, published_notes
from raycls.report.setups import benchmarks
from raycls.report.spreadsheet import csv_table
from raycls.report.text import text_page

FORMATS = ("text", "md", "csv", "latex", "html")


def render(
    runs: list[Run],
    format: str = "text",
    cold_limit: int = COLD_LIMIT,
    published: bool = False,
    *,
    against: str | None = None,
    styled: bool = False,
) -> str:
    """The tables of all benchmarks that the runs cover, ending in a newline.

    `against` names a model whose default run takes the best baseline's place. `styled` lets text use terminal bold.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if not runs:
        raise RayclsError("There are no finished runs to make a table of.")
    if published and cold_limit != COLD_LIMIT:
        raise RayclsError(f"The published figures hold only for a cold limit of {COLD_LIMIT}, not {cold_limit}.")
    defaults = sorted({run.record.model for run in runs if not run.record.variant})
    if against is not None and against not in defaults:
        raise unknown("default run", against, defaults)

    everything = benchmarks(runs)
    comparisons = [compare(benchmark, cold_limit, against) for benchmark in everything]
    if format == "csv":
        return csv_table(comparisons, published)

    sections = []
    for comparison in comparisons:
        benchmark = comparison.benchmark
        blocks = result_blocks(comparison, published_figures(benchmark) if published else {}, compact=format == "text")
        if published:
            blocks = [*published_notes(benchmark, everything), *blocks]
        if format == "html":
            from raycls.report.plots import benchmark_plots  # matplotlib is slow to import

            blocks += benchmark_plots(benchmark, cold_limit)
        sections.append(Section(benchmark.title, blocks))
    sections.append(Section("Reading the tables", [legend(against)]))

    if format == "html":
        return html_page("raycls results", sections)
    if format == "text":
        return text_page(sections, styled)
    return markdown_page(sections) if format == "md" else latex_page(sections)
