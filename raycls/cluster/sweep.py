"""Carrying out a plan on Ray: its searches, then its runs."""

import logging
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from raycls.cluster.progress import ProgressWatcher
from raycls.cluster.session import ray_session
from raycls.cluster.trials import run_trials, scratch_folder
from raycls.cluster.worker import DRIVER_MARK, Placement
from raycls.errors import RayclsError
from raycls.experiments.plan import Plan
from raycls.experiments.records import is_finished
from raycls.experiments.run import Experiment
from raycls.experiments.search import Search
from raycls.experiments.sweep_file import Resources
from raycls.storage import Location, work_folder

logger = logging.getLogger(__name__)


def run_plan(plan: Plan, resources: Resources, results: Location) -> list[str]:
    """Store whatever is not stored yet, and give the titles of the runs that failed."""
    most_workers = max((job.workers or 1 for job in plan.jobs), default=1)
    with scratch_folder(work_folder(results)) as scratch, ray_session(most_workers * resources.threads) as capacity:

        def placement(workers: int) -> Placement:
            slot = capacity.slot(workers, resources.threads, resources.device)
            return Placement(workers, slot, capacity.local_folder, results, scratch, resources.checkpoint_seconds)

        (scratch / DRIVER_MARK).write(b"")
        placement(most_workers)  # if it cannot fit, say so before any work is done
        for search in plan.searches:
            _search(search, placement(1))

        waiting = plan.waiting(results)
        by_workers: dict[int, list[Experiment]] = {}
        for job in waiting:
            workers = job.workers or min(capacity.default_workers, job.experiment.max_workers)
            by_workers.setdefault(workers, []).append(job.experiment)
        # One Tune experiment for each worker count. Mixed, single workers could starve a team of its places.
        for workers, experiments in by_workers.items():
            place = placement(workers)
            how = "one worker each" if workers == 1 else f"{workers} Ray Train workers each"
            logger.info("Ray Tune: %d to run, %d at a time, %s, fed by Ray Data", len(experiments), place.at_once, how)
            with ProgressWatcher([experiment.title for experiment in experiments]) as watcher:
                run_trials(place.run, experiments, place.trial_resources, place.at_once, scratch, watcher)
    return [job.experiment.title for job in waiting if not is_finished(results, job.experiment.name)]


def _search(search: Search, place: Placement) -> None:
    if not (candidates := search.waiting(place.results)):
        return
    logger.info("Ray Tune: searching %s, %d trials", search.name, len(candidates))
    longest = max(getattr(candidate.settings, "max_epochs", 1) for candidate in candidates)
    # The weaker half is stopped at a quarter of the epochs, and again at half. A trial ends itself at `longest`.
    asha = ASHAScheduler(
        "epoch", "best", "max", max_t=longest + 1, grace_period=max(1, longest // 4), reduction_factor=2
    )
    with _SearchWatcher(search, candidates, place.results) as watcher:
        run_trials(place.score, candidates, place.trial_resources, place.at_once, place.scratch, watcher, asha)
    if lost := search.waiting(place.results):
        raise RayclsError(f"{len(lost)} trials of the search {search.name} failed. Run the sweep again to retry them.")


class _SearchWatcher(ProgressWatcher):
    def __init__(self, search: Search, candidates: list[Experiment], results: Location) -> None:
        super().__init__([candidate.title for candidate in candidates])
        self.search, self.candidates, self.results = search, candidates, results
        self.reports: dict[int, dict[str, Any]] = {}

    def on_report(self, index: int, report: dict[str, Any]) -> None:
        super().on_report(index, report)
        if "curve" in report:
            self.reports[index] = report

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        index = trial.config["index"]
        report = self.reports.get(index, {}) | trial.last_result
        if "error" not in report:
            try:
                self.search.store(self.results, self.candidates[index], report["curve"], report["seconds"])
            except OSError as error:
                return self.on_end(index, str(error))
        super().on_trial_complete(trial)
