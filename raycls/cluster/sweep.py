"""Carrying out a plan on Ray: its searches, then its runs."""

import logging

from raycls.cluster.progress import ProgressWatcher
from raycls.cluster.session import ray_session
from raycls.cluster.trials import run_trials, scratch_folder
from raycls.cluster.worker import DRIVER_MARK, Placement
from raycls.errors import RayclsError
from raycls.experiments.plan import Plan
from raycls.experiments.run import Experiment
from raycls.experiments.stored import StoredSearch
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
        _search(plan.searches, placement(1))

        waiting = plan.waiting(results)
        by_workers: dict[int, list[Experiment]] = {}
        for job in waiting:
            workers = job.workers or min(capacity.default_workers, job.experiment.max_workers)
            by_workers.setdefault(workers, []).append(job.experiment)
        # One Tune experiment for each worker count. Mixed, single workers could starve a larger run of its places.
        for workers, experiments in by_workers.items():
            place = placement(workers)
            how = "one worker each" if workers == 1 else f"{workers} Ray Train workers each"
            logger.info("Ray Tune: %d to run, %d at a time, %s, fed by Ray Data", len(experiments), place.at_once, how)
            with ProgressWatcher([experiment.title for experiment in experiments]) as watcher:
                run_trials(place.run, experiments, place.trial_resources, place.at_once, scratch, watcher)
    return [job.experiment.title for job in plan.waiting(results)]


def _search(searches: list[StoredSearch], place: Placement) -> None:
    """Run a round of every search as one Tune experiment, until all have ended."""
    while tasks := [(search, proposal) for search in searches for proposal in search.waiting(place.results)]:
        logger.info("Ray Tune: %d search trials, %d at a time", len(tasks), place.at_once)
        with ProgressWatcher([proposal.experiment.title for _, proposal in tasks]) as watcher:
            run_trials(place.score, tasks, place.trial_resources, place.at_once, place.scratch, watcher)
        if watcher.failures:
            raise RayclsError(f"{len(watcher.failures)} search trials failed. Run the sweep again to retry them.")
