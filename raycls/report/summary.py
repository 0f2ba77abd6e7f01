"""One table for a paper: models down, data sets across."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan, nan

from raycls.evaluation.metrics import Metric
from raycls.evaluation.significance import LEVEL
from raycls.report.cells import MISSING, Row, arrow, figure, mean_and_sd, metric_title, percent, span, standing
from raycls.report.comparison import Column, Comparison, relative_gain
from raycls.report.page import Block, Cell, Table
from raycls.report.published import highest, quoted_figures
from raycls.report.setups import Setup, grouped

NOT_RUN = "–"
MOST_FULL_COLUMNS = 6
"""A wider table leaves out the sd and shortens its headings, so that it fits a page."""
INITIALS = {"precision": "P", "recall": "R", "ndcg": "N", "coverage": "Cov", "popularity": "Pop"}
MARKS = {"text": "* marks the best and † the second best", "md": "The best is in bold and the second best in italics"}
USUAL_MARKS = "The best is in bold and the second best underlined"

Line = dict[int, Setup]
"""A row's setup in each comparison that has one, by the comparison's position."""


@dataclass(frozen=True)
class Summary:
    comparisons: list[Comparison]
    columns: Sequence[Column]
    """Under each data set. They share one group of users."""
    published: bool
    format: str

    def blocks(self) -> list[Block]:
        """Return the table, how to read it, and any further notes."""
        titles, metrics = self._titles, [metric for _, metric in self.columns]
        headings = list(map(self._heading, metrics))
        names = [
            full if full == short else f"{full} ({short})"
            for full, short in zip(map(metric_title, metrics), headings, strict=True)
        ]
        parts = [list(part) for part in (self._measured(True), self._measured(False), self._gains(), self._quoted())]
        rows = [row for part in parts for row in part]
        rules = [sum(map(len, parts[:index])) for index in range(1, len(parts))]
        caption = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        if self.columns[0][0] == "cold":
            caption += f" of users with at most {self.comparisons[0].cold_limit} training items"
        if len(splits := {comparison.benchmark.split for comparison in self.comparisons}) == 1:
            caption += f" on the {min(splits)} split{'s' * (len(titles) > 1)}"
        if len(metrics) == 1:
            table = Table(["Model", *titles], rows, caption, rules=rules)
        else:
            spans = [("", 1), *((title, len(metrics)) for title in titles)]
            table = Table(["Model", *headings * len(titles)], rows, caption, spans, rules)
        return [table, self._legend(), *self._notes()]

    def _heading(self, metric: Metric) -> str:
        if self._has_room or len(self.columns) == 1 or metric.name not in INITIALS:
            return metric_title(metric)
        return f"{INITIALS[metric.name]}@{metric.k}"

    @cached_property
    def _titles(self) -> list[str]:
        benchmarks = [comparison.benchmark for comparison in self.comparisons]
        is_one_split = len({benchmark.split for benchmark in benchmarks}) == 1
        return [one.dataset if is_one_split else f"{one.dataset} ({one.split})" for one in benchmarks]

    @cached_property
    def _lines(self) -> dict[str, Line]:
        """Return the rows by name. A model that has other settings on each data set, as after a search, is one row."""
        main = [(at, setup) for at, one in enumerate(self.comparisons) for setup in one.main(self.columns)]
        lines: dict[str, Line] = {}
        for same in grouped(sorted(main, key=lambda pair: pair[1].order), lambda pair: pair[1].model):
            is_one_row = len(dict(same)) == len(same) and len({setup.name for _, setup in same}) > 1
            for at, setup in same:
                lines.setdefault(setup.model if is_one_row else setup.name, {})[at] = setup
        return lines

    @property
    def _has_room(self) -> bool:
        return len(self.comparisons) * len(self.columns) <= MOST_FULL_COLUMNS

    def _row(self, name: str, line: Line, cell: Callable[[Comparison, Setup, Column], Cell | str]) -> Row:
        places = [(at, comparison, column) for at, comparison in enumerate(self.comparisons) for column in self.columns]
        return [name, *(cell(one, line[at], column) if at in line else NOT_RUN for at, one, column in places)]

    def _measured(self, baselines: bool) -> Iterator[Row]:
        def cell(comparison: Comparison, setup: Setup, column: Column) -> Cell:
            score, rivals = comparison.scores[setup, column], comparison.main(self.columns)
            place = standing(column[1], score, (comparison.scores[rival, column] for rival in rivals))
            text = (
                mean_and_sd(score, compact=self.format in ("text", "latex")) if self._has_room else figure(score.mean)
            )
            return Cell(text, bold=place == 1, second=place == 2)

        for name, line in self._lines.items():
            if _is_baseline(line) == baselines:
                yield self._row(name, line, cell)

    def _gains(self) -> Iterator[Row]:
        def cell(comparison: Comparison, setup: Setup, column: Column) -> str:
            score = comparison.scores[setup, column]
            return percent(score.improvement, 1) + arrow(score)

        if any(comparison.references for comparison in self.comparisons):
            for name, line in self._lines.items():
                if any(self.comparisons[at].is_challenger(setup) for at, setup in line.items()):
                    yield self._row(f"{name} gain", line, cell)

    def _quoted(self) -> Iterator[Row]:
        quotes = [quoted_figures(one.benchmark, self.columns) if self.published else [] for one in self.comparisons]
        for name in dict.fromkeys(quote.name for some in quotes for quote in some):
            own = [next((quote.figures for quote in some if quote.name == name), {}) for some in quotes]
            values = [figures.get(column, nan) for figures in own for column in self.columns]
            yield [name, *(NOT_RUN if isnan(value) else figure(value) for value in values)]

        def cell(comparison: Comparison, setup: Setup, column: Column) -> str:
            top = highest(quoted_figures(comparison.benchmark), column)
            return percent(relative_gain(comparison.scores[setup, column].mean, top), 1)

        for name, line in self._lines.items():
            if any(quotes) and not _is_baseline(line):
                yield self._row(f"{name} vs quoted", line, cell)

    def _legend(self) -> str:
        seeds = [{len(setup.runs) for setup in one.main(self.columns)} for one in self.comparisons]
        spans = grouped(zip(map(span, seeds), self._titles, strict=True), lambda pair: pair[0])
        where = "; ".join(f"{same[0][0]} on {', '.join(title for _, title in same)}" for same in spans)
        counts = f"seeds ({where})" if len(spans) > 1 else f"{spans[0][0][0]} seeds"
        sentences = [
            "Each figure is of one seed."
            if set.union(*seeds) == {1}
            else f"Means{' ± sd' * self._has_room} over {counts}.",
            f"{MARKS.get(self.format, USUAL_MARKS)}.",
        ]
        if any(self._gains()):
            reference = self.comparisons[0].against or "the column's best baseline"
            sentences.append(
                f"Gains are over {reference}; ↑ and ↓ mark p < {LEVEL} in a paired t-test over users, after Holm's "
                "correction."
            )
        if any(len(line) < len(self.comparisons) for line in self._lines.values()):
            sentences.append("A dash stands for no run.")
        if any(isnan(one.scores[setup, column].mean) for one, setup in self._shown for column in self.columns):
            sentences.append(f"The runs marked {MISSING} do not hold that figure.")
        return " ".join(sentences)

    @property
    def _shown(self) -> list[tuple[Comparison, Setup]]:
        return [(self.comparisons[at], setup) for line in self._lines.values() for at, setup in line.items()]

    def _notes(self) -> Iterator[str]:
        changed = [
            f"{setup.name} on {self._titles[at]}"
            for name, line in self._lines.items()
            for at, setup in line.items()
            if setup.name != name
        ]
        if changed:
            yield f"Settings: {'; '.join(changed)}."
        splits = [{setup.splits for setup in one.main(self.columns)} for one in self.comparisons]
        if uneven := [title for title, kinds in zip(self._titles, splits, strict=True) if len(kinds) > 1]:
            yield f"On {', '.join(uneven)}, not all rows ran on the same splits; gains use the shared ones."


def _is_baseline(line: Line) -> bool:
    return all(setup.is_baseline for setup in line.values())
