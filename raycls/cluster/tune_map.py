"""`map` through Ray Tune."""

from collections.abc import Callable
from functools import partial
from typing import Any

from raycls.cluster.progress import ProgressWatcher
from raycls.cluster.session import ray_session
from raycls.cluster.trials import run_trials, scratch_folder
from raycls.errors import RayclsError
from raycls.storage import Location, results_folder, work_folder


def tune_map(function: Callable[..., Any], configs: list[dict[str, Any]], **shared: Any) -> list[Any]:
    """`function(config, **shared)` for each config, as trials of one core each."""
    titles = [" ".join(f"{key}={value}" for key, value in config.items()) for config in configs]
    with ray_session() as capacity, ProgressWatcher(titles) as watcher:
        slot = capacity.slot()
        work = Location.of(capacity.local_folder) if capacity.local_folder else work_folder(results_folder(None))
        with scratch_folder(work) as scratch:
            values = run_trials(partial(function, **shared), configs, slot.resources, slot.count, scratch, watcher)
    if watcher.failures:
        raise RayclsError(f"{len(watcher.failures)} of {len(configs)} trials failed, first {watcher.failures[0]}.")
    return values
