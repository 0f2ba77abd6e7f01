"""Table 1 of "Contrastive Learning Augmented Social Recommendations", and how far ours can be set beside it."""

import csv
from importlib.resources import files

from raycls.experiments.records import METRICS
from raycls.report.setups import Benchmark

PAPER_NAMES = {"lastfm": "lastfm", "ciao": "ciao", "ciao-published": "ciao"}
PROTOCOL = (
    'Rows marked "published" are quoted from Table 1 of "Contrastive Learning Augmented Social Recommendations". '
    "They share this split, but the code behind them takes the best epoch on the test set, and another for cold "
    "users, which flatters them; raycls chooses on validation and tests once. They come without seeds or per-user "
    "results, so they are never bold or tested. "
    '"vs paper" is the gain over the best published figure in the column.'
)

Figures = dict[str, dict[tuple[str, str], float]]
"""By model, then by group and metric."""


def published_figures(benchmark: Benchmark) -> Figures:
    """Empty unless the paper used this data set and split."""
    figures: Figures = {}
    table = files("raycls.report").joinpath("published.csv").read_text(encoding="utf-8")
    for row in csv.DictReader(table.splitlines()):
        if benchmark.split == "published" and row["dataset"] == PAPER_NAMES.get(_stored_name(benchmark)):
            figures.setdefault(row["model"], {}).update({(row["group"], name): float(row[name]) for name in METRICS})
    return figures


def published_notes(benchmark: Benchmark, everything: list[Benchmark]) -> list[str]:
    if not published_figures(benchmark):
        return ["No published figures: the paper has them only for the published split of lastfm and ciao."]
    if _stored_name(benchmark) != "ciao":
        return [PROTOCOL]
    rerun = {
        setup.model
        for other in everything
        if (_stored_name(other), other.split) == ("ciao-published", "published")
        for setup in other.defaults
    }
    missing = sorted({setup.model for setup in benchmark.defaults} - rerun)
    if not rerun:
        whereabouts = "is missing from these results"
    else:
        whereabouts = "is shown too" + (f", but is missing {', '.join(missing)}" if missing else "")
    return [
        PROTOCOL,
        "The published Ciao runs also used another friend graph, which belongs to a smaller release whose users are "
        f"numbered differently. The like-for-like comparison, ciao-published, {whereabouts}.",
    ]


def _stored_name(benchmark: Benchmark) -> str:
    return benchmark.setups[0].record.dataset
