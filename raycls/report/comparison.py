"""Every figure in a table: means over seeds, and paired tests against a reference."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import isnan, nan

import pandas as pd

from raycls.evaluation.metrics import STANDARD, Metric
from raycls.evaluation.significance import LEVEL, PairedTest, holm, paired_test
from raycls.experiments.records import user_groups
from raycls.report.setups import Benchmark, Setup, grouped

GROUPS = ("all", "cold")

Column = tuple[str, Metric]
"""A group of users and a metric."""
BySplit = dict[str, pd.Series]
"""For each split's hash, the values by user row, averaged over seeds. A total such as coverage is one value."""


@dataclass
class Score:
    """One setup's result in one metric for one group of users. What cannot be had is NaN."""

    mean: float
    sd: float
    seeds: int
    """Those that have this figure."""
    users: int
    """The group's size, averaged over those seeds."""
    reference: Setup | None = None
    improvement: float = nan
    """Over the reference, as a share of it, on the splits that both were run on."""
    test: PairedTest = field(default_factory=PairedTest)
    p_holm: float = nan

    @property
    def is_significant(self) -> bool:
        return bool(self.p_holm < LEVEL)


@dataclass(frozen=True)
class Comparison:
    benchmark: Benchmark
    cold_limit: int
    against: str | None
    metrics: Sequence[Metric]
    scores: dict[tuple[Setup, Column], Score]
    references: dict[Column, Setup]

    @property
    def columns(self) -> list[Column]:
        return [(group, metric) for group in GROUPS for metric in self.metrics]

    def main(self, columns: Collection[Column] = ()) -> list[Setup]:
        """Return the contenders, and any changed baseline that is the reference in one of these columns, or in any."""
        references = [setup for column, setup in self.references.items() if column in columns or not columns]
        return sorted({*self.benchmark.contenders, *references}, key=lambda setup: setup.order)

    @property
    def variants(self) -> list[Setup]:
        main = self.main()
        return [setup for setup in self.benchmark.setups if setup not in main]

    def is_challenger(self, setup: Setup) -> bool:
        """Tell whether a table spells out this setup's gain."""
        return setup.model != self.against if self.against else not setup.is_baseline


def compare(
    benchmark: Benchmark, cold_limit: int, against: str | None = None, metrics: Sequence[Metric] = STANDARD
) -> Comparison:
    """Score every setup, and test it against each column's best baseline or against the model named."""
    comparison = Comparison(benchmark, cold_limit, against, metrics, {}, {})
    scores, candidates = comparison.scores, _candidates(comparison)
    for column in comparison.columns:
        by_split = {}
        for setup in benchmark.setups:
            scores[setup, column], by_split[setup] = _measure(setup, column, cold_limit)
        scored = [setup for setup in candidates if by_split[setup]]
        if not scored or not (against or has_best(column[1])):
            continue
        reference = comparison.references[column] = _best(scored, by_split)
        for setup in set(benchmark.setups) - {reference}:
            score = scores[setup, column]
            score.reference = reference
            if pairs := _paired(by_split[setup], by_split[reference]):
                score.improvement = relative_gain(*_sums(pairs))
                if not column[1].is_total:
                    score.test = paired_test(_one_per_user([ours - theirs for ours, theirs in pairs]).to_numpy())

    # Two families, so that running one more ablation does not change the marks of the main comparison.
    for setups in (comparison.main(), comparison.variants):
        family = [scores[setup, column] for setup in setups for column in comparison.columns]
        for score, adjusted in zip(family, holm([score.test.p for score in family]), strict=True):
            score.p_holm = adjusted
    return comparison


def has_best(metric: Metric) -> bool:
    """Tell whether more is better. Popular items are neither good nor bad."""
    return metric.name != "popularity"


def relative_gain(value: float, reference: float) -> float:
    return nan if isnan(reference) or reference == 0 else value / reference - 1


def _candidates(comparison: Comparison) -> list[Setup]:
    """Return the setups that may be a reference, first those that share most splits with the challengers.

    A baseline counts under any settings, or tuning it would not make it harder to beat.
    """
    setups = comparison.benchmark.setups
    if comparison.against:
        found = [setup for setup in comparison.benchmark.contenders if setup.model == comparison.against]
    else:
        baselines = [setup for setup in setups if setup.is_baseline]
        found = [setup for setup in baselines if not setup.is_control] or baselines
    wanted = {split for setup in setups if comparison.is_challenger(setup) for split in setup.splits}
    return sorted(found, key=lambda setup: -len(setup.splits & wanted))


def _best(candidates: list[Setup], by_split: dict[Setup, BySplit]) -> Setup:
    """Compare them on the splits that they share, so that an easy split does not pass for a good baseline."""
    best = candidates[0]
    for setup in candidates[1:]:
        ours, theirs = _sums(_paired(by_split[setup], by_split[best]))
        best = setup if ours > theirs else best
    return best


def _measure(setup: Setup, column: Column, cold_limit: int) -> tuple[Score, BySplit]:
    (group, metric), seeds, sizes = column, [], []
    for run in setup.runs:
        rows = user_groups(run.users[["user_row", "train_items"]], cold_limit)[group]["user_row"]
        if metric.is_total:
            values = pd.Series([run.mean(metric, group, cold_limit)])
        else:
            values = run.by_user(metric)[rows.index].set_axis(rows)
        if values.notna().any():
            seeds.append((run.record.split_hash, values))
            sizes.append(len(rows))
    if not seeds:
        return Score(nan, nan, seeds=0, users=0), {}
    means = pd.Series([values.mean() for _, values in seeds])
    alike = grouped(seeds, lambda seed: seed[0])
    by_split = {same[0][0]: sum(values for _, values in same) / len(same) for same in alike}
    return Score(means.mean(), means.std(), len(seeds), round(sum(sizes) / len(sizes))), by_split


def _paired(ours: BySplit, theirs: BySplit) -> list[tuple[pd.Series, pd.Series]]:
    return [(ours[split], theirs[split]) for split in ours if split in theirs]


def _sums(pairs: list[tuple[pd.Series, pd.Series]]) -> tuple[float, float]:
    """Return each side's means, summed over the splits."""
    return sum(ours.mean() for ours, _ in pairs), sum(theirs.mean() for _, theirs in pairs)


def _one_per_user(by_split: list[pd.Series]) -> pd.Series:
    """A user's differences on several splits are not independent, so they make one observation.

    It is their average if every user is in every split. Otherwise it is weighted so that the observations' mean is
    still the mean over splits, as in the table, and their t-test has a standard error clustered by user.
    """
    mean = sum(differences.mean() for differences in by_split) / len(by_split)
    influence = pd.concat([(differences - mean) / len(differences) for differences in by_split]).groupby(level=0).sum()
    return mean + influence * len(influence) / len(by_split)
