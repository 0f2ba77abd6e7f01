"""Every figure in a table: means over seeds, and paired tests against a reference."""

from dataclasses import dataclass, field
from math import isnan, nan

import pandas as pd

from raycls.evaluation.significance import PairedTest, holm, paired_test
from raycls.experiments.records import METRICS, user_groups
from raycls.report.setups import Benchmark, Setup, grouped

GROUPS = ("all", "cold")


@dataclass
class Score:
    """One setup's result in one metric for one group of users. What cannot be had is NaN."""

    mean: float
    sd: float
    seeds: int
    """Those in which the group has a user."""
    users: int
    """The group's size, averaged over those seeds."""
    reference: Setup | None = None
    improvement: float = nan
    """Over the reference, as a share of it, on the splits that both were run on."""
    test: PairedTest = field(default_factory=PairedTest)
    p_holm: float = nan


@dataclass(frozen=True)
class Comparison:
    benchmark: Benchmark
    cold_limit: int
    against: str | None
    scores: dict[tuple[Setup, str, str], Score]
    """By setup, group and metric."""
    references: dict[tuple[str, str], Setup]
    """By group and metric."""


def compare(benchmark: Benchmark, cold_limit: int, against: str | None = None) -> Comparison:
    """Score every setup, and test it against each column's best baseline or against the model named."""
    candidates = [setup for setup in benchmark.defaults if (setup.model == against if against else setup.is_baseline)]
    scores: dict[tuple[Setup, str, str], Score] = {}
    references = {}
    for group in GROUPS:
        by_split = {}
        for setup in benchmark.setups:
            seeds = _seeds(setup, group, cold_limit)
            by_split[setup] = _mean_by_split(seeds)
            scores |= {(setup, group, metric): _score(seeds, metric) for metric in METRICS}
        for metric in METRICS:
            means = {setup: scores[setup, group, metric].mean for setup in candidates if by_split[setup]}
            if not means:
                continue
            reference = references[group, metric] = max(means, key=means.__getitem__)
            for setup in set(benchmark.setups) - {reference}:
                score = scores[setup, group, metric]
                score.reference = reference
                score.improvement, score.test = _contrast(by_split[setup], by_split[reference], metric)

    # Two families, so that running one more ablation does not change the marks of the main comparison.
    for setups in (benchmark.defaults, benchmark.variants):
        family = [scores[setup, group, metric] for setup in setups for group in GROUPS for metric in METRICS]
        for score, adjusted in zip(family, holm([score.test.p for score in family]), strict=True):
            score.p_holm = adjusted
    return Comparison(benchmark, cold_limit, against, scores, references)


def relative_gain(value: float, reference: float) -> float:
    return nan if isnan(reference) or reference == 0 else value / reference - 1


Seeds = list[tuple[str, pd.DataFrame]]
"""For each seed in which a group has users, the split's hash and their metrics by user row."""


def _seeds(setup: Setup, group: str, cold_limit: int) -> Seeds:
    members = [(run.record.split_hash, user_groups(run.users, cold_limit)[group]) for run in setup.runs]
    return [(split, users.set_index("user_row")[list(METRICS)].astype(float)) for split, users in members if len(users)]


def _score(seeds: Seeds, metric: str) -> Score:
    if not seeds:
        return Score(nan, nan, seeds=0, users=0)
    means = pd.Series([users[metric].mean() for _, users in seeds])
    return Score(means.mean(), means.std(), len(seeds), round(sum(len(users) for _, users in seeds) / len(seeds)))


def _mean_by_split(seeds: Seeds) -> dict[str, pd.DataFrame]:
    return {same[0][0]: sum(users for _, users in same) / len(same) for same in grouped(seeds, lambda seed: seed[0])}


def _contrast(ours: dict[str, pd.DataFrame], theirs: dict[str, pd.DataFrame], metric: str) -> tuple[float, PairedTest]:
    pairs = [(ours[split][metric], theirs[split][metric]) for split in ours if split in theirs]
    if not pairs:
        return nan, PairedTest()
    improvement = relative_gain(sum(one.mean() for one, _ in pairs), sum(other.mean() for _, other in pairs))
    return improvement, paired_test(_one_per_user([one - other for one, other in pairs]).to_numpy())


def _one_per_user(by_split: list[pd.Series]) -> pd.Series:
    """A user's differences on several splits are not independent, so they make one observation.

    It is their average if every user is in every split. Otherwise it is weighted so that the observations' mean is
    still the mean over splits, as in the table, and their t-test has a standard error clustered by user.
    """
    mean = sum(differences.mean() for differences in by_split) / len(by_split)
    influence = pd.concat([(differences - mean) / len(differences) for differences in by_split]).groupby(level=0).sum()
    return mean + influence * len(influence) / len(by_split)
