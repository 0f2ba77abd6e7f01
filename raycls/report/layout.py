"""Lay a comparison out like the paper's Table 1, with a row for each setup so that any number of them fit."""

from collections.abc import Callable
from math import isnan

from raycls.evaluation.metrics import SELECTION
from raycls.evaluation.significance import LEVEL
from raycls.experiments.records import METRICS, user_groups
from raycls.report.comparison import GROUPS, Comparison, Score, relative_gain
from raycls.report.page import Block, Cell, Table
from raycls.report.published import Figures
from raycls.report.setups import Setup

MISSING = "n/a"
DIGITS = 4
FEW_USERS = 100

Row = list[Cell | str]


def metric_title(metric: str) -> str:
    return metric.upper() if metric.startswith("ndcg") else metric.capitalize()


def legend(against: str | None) -> str:
    reference = f"the default run of {against}" if against else "the column's best baseline"
    return (
        f"Cells are mean ± sd over seeds. The best is in bold, or starred in plain text. ↑ and ↓ mark a result above "
        f"or below {reference} in a paired t-test over users, at p < {LEVEL} after Holm's correction. Intervals are "
        "not corrected. Tests and intervals cover the choice of users; the sd covers the choice of seed."
    )


def result_blocks(comparison: Comparison, published: Figures, compact: bool) -> list[Block]:
    """The main comparison, then the variants. `compact` shortens the cells for a terminal."""
    benchmark = comparison.benchmark
    blocks: list[Block] = [_introduction(comparison)]
    for title, setups, figures in (
        ("Main comparison", benchmark.defaults, published),
        ("Variants and controls", benchmark.variants, {} if benchmark.defaults else published),
    ):
        if not setups:
            continue
        blocks += [_scores_table(comparison, title, setups, cutoff, figures, compact) for cutoff in (10, 20)]
        if rows := _difference_rows(comparison, setups):
            caption = f"{title}, {metric_title(str(SELECTION))} against {comparison.against or 'the best baseline'}"
            header = ["Model", *["Gain", "Difference [95% interval]", "p (Holm)"] * len(GROUPS)]
            blocks.append(Table(header, rows, caption, [("", 1), ("Overall", 3), ("Cold", 3)]))
    return blocks


def _introduction(comparison: Comparison) -> str:
    runs = [run for setup in comparison.benchmark.setups for run in setup.runs]
    everyone, cold = ({len(user_groups(run.users, comparison.cold_limit)[group]) for run in runs} for group in GROUPS)
    sentences = [
        f"Overall: {_span(everyone)} test users.",
        f"Cold: the {_span(cold)} with at most {comparison.cold_limit} training items.",
    ]
    if 0 < max(cold) < FEW_USERS:
        sentences.append("In so small a group a few hits decide the order.")
    if not comparison.benchmark.has_equal_splits:
        sentences.append("Not all rows ran on the same splits; gains and tests use those shared with the reference.")
    if not comparison.references:
        sentences.append(f"There is no default run of {comparison.against or 'a baseline'} to compare with.")
    return " ".join(sentences)


def _scores_table(
    comparison: Comparison, title: str, setups: list[Setup], cutoff: int, published: Figures, compact: bool
) -> Table:
    columns = [(group, metric) for group in GROUPS for metric in METRICS if metric.endswith(f"@{cutoff}")]
    scores, is_main = comparison.scores, setups[0].is_default
    rivals = setups if is_main else comparison.benchmark.setups  # a variant is bold only if no default beats it
    can_be_best = is_main or comparison.benchmark.has_equal_splits  # or an easy split would pass for a good variant

    def row(name: str, cell: Callable[[str, str], Cell | str], seeds: str = "") -> Row:
        return [name, seeds, *(cell(group, metric) for group, metric in columns)]

    def measured(setup: Setup) -> Row:
        def cell(group: str, metric: str) -> Cell:
            score = scores[setup, group, metric]
            shown = float(round(score.mean, DIGITS))
            is_beaten = any(round(scores[rival, group, metric].mean, DIGITS) > shown for rival in rivals)
            return Cell(_mean_and_sd(score, compact) + _mark(score), bold=can_be_best and shown > 0 and not is_beaten)

        seeds, cold_seeds = (scores[setup, group, str(SELECTION)].seeds for group in GROUPS)
        return row(setup.name, cell, f"{seeds} ({cold_seeds} cold)" if 0 < cold_seeds < seeds else str(seeds))

    def gain(setup: Setup) -> Row:
        return row(f"{setup.name} gain", lambda group, metric: _percent(scores[setup, group, metric].improvement))

    def quoted(model: str) -> Row:
        return row(f"{model} (published)", lambda *column: f"{published[model][column]:.{DIGITS}f}")

    def gain_over_published(setup: Setup) -> Row:
        def cell(group: str, metric: str) -> str:
            best = max(figures[group, metric] for figures in published.values())
            return _percent(relative_gain(scores[setup, group, metric].mean, best))

        return row(f"{setup.name} vs paper", cell)

    rows, rules = [measured(setup) for setup in setups], [len(setups)]
    challengers = [setup for setup in setups if is_main and not setup.is_baseline]
    if is_main and comparison.references:
        names = {column: reference.name for column, reference in comparison.references.items()}
        rows.append(row("Against" if comparison.against else "Best baseline", lambda *key: names.get(key, MISSING)))
        gainers = [setup for setup in setups if setup.model != comparison.against]
        rows += map(gain, gainers if comparison.against else challengers)
    if published:
        rules.append(len(rows))
        rows += [*map(quoted, published), *map(gain_over_published, challengers)]
    half = len(columns) // len(GROUPS)
    header = ["Model", "Seeds", *(metric_title(metric) for _, metric in columns)]
    return Table(header, rows, f"{title}, top {cutoff}", [("", 2), ("Overall", half), ("Cold", half)], rules)


def _difference_rows(comparison: Comparison, setups: list[Setup]) -> list[Row]:
    rows: list[Row] = []
    for setup in setups:
        scores = [comparison.scores[setup, group, str(SELECTION)] for group in GROUPS]
        if (comparison.against or not setup.is_baseline) and any(score.reference for score in scores):
            rows.append([setup.name, *(text for score in scores for text in _difference(score))])
    return rows


def _difference(score: Score) -> list[str]:
    test = score.test
    difference = MISSING if isnan(test.difference) else f"{test.difference:+.{DIGITS}f}"
    interval = "" if isnan(test.low) else f" [{test.low:+.{DIGITS}f}, {test.high:+.{DIGITS}f}]"
    p = MISSING if isnan(score.p_holm) else "<0.001" if score.p_holm < 0.001 else f"{score.p_holm:.3f}"
    return [_percent(score.improvement), difference + interval, p]


def _mean_and_sd(score: Score, compact: bool) -> str:
    if isnan(score.mean):
        return MISSING
    mean, sd = f"{score.mean:.{DIGITS}f}", f"{score.sd:.{DIGITS}f}"
    if score.seeds == 1:
        return mean
    return f"{mean}±{sd.removeprefix('0')}" if compact else f"{mean} ± {sd}"


def _mark(score: Score) -> str:
    if score.p_holm < LEVEL:
        return "↑" if score.test.difference > 0 else "↓"
    return ""


def _percent(share: float) -> str:
    return MISSING if isnan(share) else f"{share:+.2%}"


def _span(counts: set[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
