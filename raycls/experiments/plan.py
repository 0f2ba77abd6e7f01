"""A sweep spelt out run by run. Making the plan finds a user's mistakes, before Ray starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from raycls.data.sources import load_dataset
from raycls.errors import RayclsError, unknown
from raycls.experiments.records import is_finished
from raycls.experiments.run import Experiment, Problem
from raycls.experiments.search import Search
from raycls.experiments.sweep_file import ModelEntry, Sweep
from raycls.models.registry import resolve_settings
from raycls.storage import Location

MAX_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    workers: int | None
    """None leaves the count to the machine or cluster."""
    search: Search | None = None
    """Whose winner will replace the experiment's settings."""

    def decided(self, results: Location) -> "Job":
        if not self.search:
            return self
        settings = type(self.experiment.settings).parse(self.search.winner(results).settings)
        return Job(replace(self.experiment, settings=settings), self.workers)


@dataclass(frozen=True)
class Plan:
    searches: list[Search]
    jobs: list[Job]

    def waiting(self, results: Location) -> list[Job]:
        """The runs that are not stored yet, each once. All searches must have ended."""
        jobs = {job.experiment.name: job for job in (job.decided(results) for job in self.jobs)}
        return [job for name, job in jobs.items() if not is_finished(results, name)]

    def describe(self, results: Location) -> Iterator[str]:
        for search in self.searches:
            yield f"search  {search.name}: {len(search.waiting(results))} of {len(search.candidates)} trials to run"
        for job in self.jobs:
            if job.search and job.search.waiting(results):
                yield f"to run  {job.experiment.title}, with the search's winner"
            else:
                experiment = job.decided(results).experiment
                yield f"{'stored' if is_finished(results, experiment.name) else 'to run'}  {experiment.title}"


def make_plan(sweep: Sweep) -> Plan:
    combinations = [(entry, changes) for entry in sweep.models for changes in _grid(entry)]
    most = sum(sweep.search_trials + 1 if entry.search else 1 for entry, _ in combinations)
    if most * len(sweep.datasets) * max(len(sweep.seeds), 1) > MAX_RUNS:
        raise RayclsError(f"A sweep holds at most {MAX_RUNS:,} runs and search trials. Divide it, or make it smaller.")
    for entry, changes in combinations:  # before any data is read or downloaded
        _check_settings(entry, changes)

    searches: list[Search] = []
    jobs: list[Job] = []
    for dataset in map(load_dataset, sweep.datasets):
        graphs, seeds = {entry.friends for entry in sweep.models}, sweep.seeds or [0]
        problems = {(graph, seed): Problem.of(dataset, sweep.split, graph, seed) for graph in graphs for seed in seeds}
        for entry, changes in combinations:
            # Where the seed draws the split, one seed's validation pairs are another's test pairs: each split
            # therefore gets its own search.
            by_split: dict[str, Search] = {}
            for seed in seeds:
                problem = problems[entry.friends, seed]
                if entry.search and problem.split.hash not in by_split:
                    by_split[problem.split.hash] = Search.of(problem, entry, changes, sweep.search_trials)
                experiment = Experiment.of(problem, entry.name, entry.recipe, changes)
                workers = entry.workers or (1 if experiment.max_workers == 1 else sweep.workers)
                experiment.check_workers(workers or 1)
                if sweep.seeds:
                    jobs.append(Job(experiment, workers, by_split.get(problem.split.hash)))
            searches += by_split.values()
    return Plan(searches, jobs)


def _check_settings(entry: ModelEntry, changes: dict[str, Any]) -> None:
    settings = resolve_settings(entry.name, recipe=entry.recipe, changes=changes).model_dump()
    for key in entry.search:
        if key not in settings:
            raise unknown(f"{entry.name} setting", key, settings)
    if entry.search and (settings.get("epochs") or "epochs" in entry.search):
        raise RayclsError("A search chooses the epoch on validation, so it cannot take `epochs`. Set `max_epochs`.")


def _grid(entry: ModelEntry) -> list[dict[str, Any]]:
    points = zip(range(MAX_RUNS + 1), product(*entry.grid.values()), strict=False)
    return [entry.settings | dict(zip(entry.grid, values, strict=True)) for _, values in points]
