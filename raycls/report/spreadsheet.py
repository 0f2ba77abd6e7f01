"""Comparisons as CSV: a row for each setup, group and metric."""

import csv
import io
from collections.abc import Iterator
from math import isnan

from raycls.escaping import spreadsheet_text
from raycls.experiments.records import METRICS
from raycls.report.comparison import GROUPS, Comparison
from raycls.report.published import published_figures

COLUMNS = (
    *("dataset", "split", "model", "variant", "group", "metric", "mean", "sd", "seeds", "users", "cold_limit"),
    *("against", "improvement", "paired_users", "difference", "ci_low", "ci_high", "p_value", "p_holm"),
    *("data_hash", "setup_hash"),
)

Row = dict[str, str | float]


def csv_table(comparisons: list[Comparison], published: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for comparison in comparisons:
        benchmark = comparison.benchmark
        shared: Row = {"dataset": benchmark.dataset, "split": benchmark.split, "cold_limit": comparison.cold_limit}
        for row in [*_measured(comparison), *(_quoted(comparison) if published else ())]:
            writer.writerow({column: _field(value) for column, value in (shared | row).items()})
    return text.getvalue()


def _measured(comparison: Comparison) -> Iterator[Row]:
    for setup in comparison.benchmark.setups:
        names = {"model": setup.model, "variant": setup.variant}
        hashes = {"data_hash": setup.record.data_hash, "setup_hash": setup.record.setup_hash}
        for group in GROUPS:
            for metric in METRICS:
                score = comparison.scores[setup, group, metric]
                row: Row = {**names, **hashes, "group": group, "metric": metric}
                row |= {"mean": score.mean, "sd": score.sd, "seeds": score.seeds, "users": score.users}
                if score.reference:
                    test = score.test
                    row |= {"against": score.reference.name, "improvement": score.improvement}
                    row |= {"paired_users": test.users, "difference": test.difference}
                    row |= {"ci_low": test.low, "ci_high": test.high, "p_value": test.p, "p_holm": score.p_holm}
                yield row


def _quoted(comparison: Comparison) -> Iterator[Row]:
    for model, figures in published_figures(comparison.benchmark).items():
        for (group, metric), mean in figures.items():
            yield {"model": model, "variant": "published", "group": group, "metric": metric, "mean": mean}


def _field(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if isnan(value) else f"{value:.10g}"
    return spreadsheet_text(value)
