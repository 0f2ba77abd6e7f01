"""How figures and names are written in a table."""

from collections.abc import Iterable
from math import isnan

from raycls.evaluation.metrics import Metric
from raycls.report.comparison import Score, has_best
from raycls.report.page import Cell

MISSING = "n/a"
DIGITS = 4

Row = list[Cell | str]


def metric_title(metric: Metric) -> str:
    return str(metric).upper() if metric.name in ("ndcg", "mrr", "map") else str(metric).capitalize()


def figure(value: float) -> str:
    return MISSING if isnan(value) else f"{value:.{DIGITS}f}"


def mean_and_sd(score: Score, compact: bool) -> str:
    """`compact` shortens it for a terminal."""
    mean, sd = figure(score.mean), figure(score.sd)
    if score.seeds <= 1:
        return mean
    return f"{mean}±{sd.removeprefix('0')}" if compact else f"{mean} ± {sd}"


def standing(metric: Metric, score: Score, rivals: Iterable[Score]) -> int | None:
    """Return 1 for the best, 2 for the second best and so on. Figures that print alike share a place."""
    shown = round(score.mean, DIGITS)
    if not (has_best(metric) and shown > 0):
        return None
    return 1 + len({mean for rival in rivals if (mean := round(rival.mean, DIGITS)) > shown})


def arrow(score: Score) -> str:
    return ("↑" if score.test.difference > 0 else "↓") * score.is_significant


def percent(share: float, digits: int = 2) -> str:
    return MISSING if isnan(share) else f"{share:+.{digits}%}"


def span(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return " to ".join(f"{count:,}" for count in sorted({ordered[0], ordered[-1]}))
