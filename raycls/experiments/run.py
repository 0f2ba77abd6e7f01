"""One run: split, select on validation, refit on all of training, test once, record."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, Self

import torch
from scipy import sparse

from raycls.config import VERSION, Settings, content_hash
from raycls.data.dataset import Dataset, TrainingData, friend_matrix
from raycls.data.rewiring import rewire
from raycls.data.sampling import SHARDS
from raycls.data.splits import Split, make_split
from raycls.errors import RayclsError, unknown
from raycls.evaluation.metrics import evaluate
from raycls.experiments.records import METRICS, Record, Run, save_run, user_groups
from raycls.models.base import GradientSettings, Model
from raycls.models.registry import find_model, resolve_settings
from raycls.storage import Location, work_folder
from raycls.training.checkpoints import History, discard_checkpoints
from raycls.training.loop import fit, select
from raycls.training.runtime import Runtime

METHOD_VERSION = 2
"""Raise this when a change to the sampling, the loop or the metrics changes the numbers."""
FRIEND_GRAPHS = ("real", "none", "rewired")


@dataclass(frozen=True)
class Problem:
    """The data side of a run, which many models share."""

    dataset: str
    data_hash: str
    split: Split
    friend_graph: str
    friends: sparse.csr_array
    seed: int

    @classmethod
    def of(cls, dataset: Dataset, split: str | None = None, friend_graph: str = "real", seed: int = 0) -> Self:
        if friend_graph not in FRIEND_GRAPHS:
            raise unknown("friend graph", friend_graph, FRIEND_GRAPHS)
        links = dataset.links[:0] if friend_graph == "none" else dataset.links
        friends = friend_matrix(rewire(links, seed) if friend_graph == "rewired" else links, len(dataset.users))
        divided = make_split(dataset, split, seed)
        # A test file is data too: runs against different ones must not share a table.
        data_hash = content_hash(dataset.hash, *divided.test.nonzero()) if divided.name == "given" else dataset.hash
        return cls(dataset.name, data_hash, divided, friend_graph, friends, seed)


@dataclass(frozen=True)
class Experiment:
    """All that decides a run's result."""

    problem: Problem
    model: str
    recipe: str
    settings: Settings

    @classmethod
    def of(cls, problem: Problem, model: str, recipe: str = "tuned", changes: Mapping[str, Any] | None = None) -> Self:
        """Refuses now whatever would fail later."""
        experiment = cls(problem, model, recipe, resolve_settings(model, problem.dataset, recipe, changes))
        experiment.kind.check_size(*problem.split.fit.shape)
        if experiment.kind.social and problem.friend_graph != "none" and not problem.friends.nnz:
            raise RayclsError(f"{model} needs friends: give a file with --friends, or choose lightgcn, bpr or popular.")
        return experiment

    @property
    def kind(self) -> type[Model]:
        return find_model(self.model)

    @cached_property
    def variant(self) -> str:
        defaults = resolve_settings(self.model, self.problem.dataset, self.recipe).model_dump()
        changed = {key: value for key, value in self.settings.model_dump().items() if value != defaults[key]}
        controls = {"recipe": self.recipe, "friends": self.problem.friend_graph}
        changed = {key: value for key, value in controls.items() if value not in ("tuned", "real")} | changed
        return " ".join(f"{key}={_brief(value)}" for key, value in changed.items())

    @cached_property
    def setup_hash(self) -> str:
        problem, method = self.problem, (METHOD_VERSION, self.kind.method)
        data = (problem.dataset, problem.data_hash, problem.split.name, problem.friend_graph)
        return content_hash(*data, self.model, self.recipe, self.settings.model_dump(mode="json"), method)

    @cached_property
    def name(self) -> str:
        problem = self.problem
        readable = re.sub(r"[^A-Za-z0-9]+", "-", f"{problem.dataset[:40]} {self.model[:40]} seed{problem.seed}")
        return f"{readable.strip('-')}-{content_hash(self.setup_hash, problem.split.hash, problem.seed)[:12]}"

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.problem.dataset, self.model, self.variant, f"seed {self.problem.seed}"]))

    @property
    def max_workers(self) -> int:
        """Each worker needs a shard of the samples and a column of the embeddings."""
        return min(SHARDS, self.settings.dim) if isinstance(self.settings, GradientSettings) else 1

    def check_workers(self, workers: int) -> None:
        if not 1 <= workers <= self.max_workers:
            allowed = "exactly 1 worker" if self.max_workers == 1 else f"1 to {self.max_workers} workers"
            raise RayclsError(f"{self.model} runs on {allowed}, not {workers}.")

    def select(self, runtime: Runtime) -> History:
        """The validation curve. Nothing here sees the test set."""
        problem = self.problem
        data = TrainingData(problem.split.fit, problem.friends)
        return select(self.kind, self.settings, data, problem.split.validation, problem.seed, runtime)

    def run(self, runtime: Runtime) -> Run:
        problem = self.problem
        fixed_epochs = getattr(self.settings, "epochs", None)
        selection = None if fixed_epochs else self.select(runtime)
        epochs = selection.best.epoch if selection else fixed_epochs or 0
        data = TrainingData(problem.split.train, problem.friends)
        fitted = fit(self.kind, self.settings, data, epochs, problem.seed, runtime)
        users = evaluate(fitted.scorer, data, problem.split.test, runtime.team)
        for name, values in fitted.user_figures.items():
            users[name] = users["user_row"].map(dict(enumerate(values.round(4))))
        groups = user_groups(users)
        record = Record(
            name=self.name,
            setup_hash=self.setup_hash,
            model=self.model,
            dataset=problem.dataset,
            split=problem.split.name,
            variant=self.variant,
            seed=problem.seed,
            recipe=self.recipe,
            friends=problem.friend_graph,
            settings=self.settings.model_dump(mode="json"),
            method=METHOD_VERSION,
            data_hash=problem.data_hash,
            split_hash=problem.split.hash,
            counts=problem.split.counts() | {"friend_links": problem.friends.nnz // 2},
            epochs=epochs,
            seconds_per_epoch=fitted.seconds_per_epoch,
            validation=selection.best.validation if selection else None,
            curve=selection.curve if selection else [],
            users={name: len(group) for name, group in groups.items()},
            metrics={
                name: {metric: group[metric].mean() if len(group) else None for metric in METRICS}
                for name, group in groups.items()
            },
            versions={"raycls": VERSION, "python": platform.python_version()}
            | {package: version(package) for package in ("torch", "numpy", "scipy")},
            hardware=_hardware(runtime),
        )
        return Run(record, users)

    def run_into(self, results: Location, runtime: Runtime) -> Run:
        """Run with checkpoints under `results`, carrying on from any that are there, and store the run."""
        checkpoints = work_folder(results) / "checkpoints" / self.name
        run = self.run(replace(runtime, checkpoints=checkpoints))
        if runtime.team.rank == 0:
            save_run(results, run)
            discard_checkpoints(checkpoints)
        return run


def _brief(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else "null" if value is None else str(value).lower()


def _hardware(runtime: Runtime) -> dict[str, Any]:
    on_gpu = runtime.device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(runtime.device) if on_gpu else f"{platform.machine()} CPU",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "workers": runtime.team.size,
    }
