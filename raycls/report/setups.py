"""Sort runs into benchmarks, whose runs may be compared, and setups, whose runs may be averaged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from raycls.experiments.records import Record, Run

BASELINES = ("popular", "bpr", "diffnet", "lightgcn", "sociallgn")
MODEL_ORDER = (*BASELINES, "clsrec", "social-ridge", "clsrec-ridge", "social-rerank")

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Setup:
    """Runs that differ in nothing but the seed."""

    runs: list[Run]
    variant: str
    """The stored label, and whatever else it takes to tell this setup from the others of its benchmark."""
    is_default: bool

    @property
    def record(self) -> Record:
        return self.runs[0].record

    @property
    def model(self) -> str:
        return self.record.model

    @property
    def name(self) -> str:
        return f"{self.model} {self.variant}".strip()

    @property
    def is_baseline(self) -> bool:
        return self.is_default and self.model in BASELINES

    @property
    def splits(self) -> frozenset[str]:
        return frozenset(run.record.split_hash for run in self.runs)

    @property
    def choices(self) -> dict[str, Any]:
        return self.record.settings | self.record.model_dump(include={"recipe", "friends", "method"})


@dataclass(frozen=True)
class Benchmark:
    """One version of a data set under one kind of split."""

    dataset: str
    split: str
    setups: list[Setup]

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.split} split"

    @property
    def has_equal_splits(self) -> bool:
        return len({setup.splits for setup in self.setups}) == 1

    @property
    def defaults(self) -> list[Setup]:
        return [setup for setup in self.setups if setup.is_default]

    @property
    def variants(self) -> list[Setup]:
        return [setup for setup in self.setups if not setup.is_default]


def grouped(members: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


def benchmarks(runs: Iterable[Run]) -> list[Benchmark]:
    ordered = sorted(runs, key=lambda run: (run.record.dataset, run.record.split, run.record.data_hash))
    versions = Counter(dataset for dataset, _ in {(run.record.dataset, run.record.data_hash) for run in ordered})
    found = []
    for group in grouped(ordered, lambda run: (run.record.dataset, run.record.data_hash, run.record.split)):
        record = group[0].record
        suffix = f" (data {record.data_hash[:8]})" if versions[record.dataset] > 1 else ""
        found.append(Benchmark(record.dataset + suffix, record.split, _setups(group)))
    return found


def _setups(runs: list[Run]) -> list[Setup]:
    setups = []
    for group in grouped(runs, lambda run: (run.record.model, run.record.setup_hash)):
        by_seed = {run.record.seed: run for run in group}  # a copied folder is no further seed
        variant = min(run.record.variant for run in group)
        setups.append(Setup([by_seed[seed] for seed in sorted(by_seed)], variant, is_default=not variant))
    distinct = [setup for namesakes in grouped(setups, lambda setup: setup.name) for setup in _told_apart(namesakes)]
    rank = {model: place for place, model in enumerate(MODEL_ORDER)}
    return sorted(distinct, key=lambda setup: (not setup.is_default, rank.get(setup.model, len(rank)), setup.name))


def _told_apart(namesakes: list[Setup]) -> list[Setup]:
    """A label is relative to the defaults of its day, so two setups can share one. Add what differs between them."""
    if len(namesakes) == 1:
        return namesakes
    choices = [setup.choices for setup in namesakes]
    differing = sorted({key for one in choices for key in one if any(one[key] != other.get(key) for other in choices)})
    details = [" ".join(f"{key}={one[key]}" for key in differing if key in one) for one in choices]
    if not all(details) or len(set(details)) < len(details):
        details = [f"setup {setup.record.setup_hash[:8]}" for setup in namesakes]
    return [
        replace(setup, variant=f"{setup.variant} ({detail})".strip())
        for setup, detail in zip(namesakes, details, strict=True)
    ]
