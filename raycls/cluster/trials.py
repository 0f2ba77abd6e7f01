"""A list of tasks as one Ray Tune experiment, without Ray's own output."""

import copy
import io
import logging
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayError

from raycls.errors import RayclsError
from raycls.storage import Location

RETRIES = 3
"""How often a run is started again after its process or node is lost."""


class Watcher(tune.Callback):
    """Hears of tasks by their place in the list."""

    def on_report(self, index: int, report: dict[str, Any]) -> None:
        """A task has called `tune.report`."""

    def on_end(self, index: int, error: str | None) -> None:
        """A task has finished, been stopped early, or failed for good."""

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self.on_report(trial.config["index"], result)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self.on_end(trial.config["index"], trial.last_result.get("error"))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self.on_end(trial.config["index"], Path(trial.error_file).read_text().strip())


@contextmanager
def scratch_folder(work: Location) -> Iterator[Location]:
    """A folder for Ray's files that no other sweep uses."""
    scratch = work / f"ray-{uuid.uuid4().hex[:12]}"
    try:
        yield scratch
    finally:
        scratch.delete()


def run_trials(
    function: Callable[[Any], Any],
    tasks: Sequence[Any],
    resources: dict[str, float],
    at_once: int,
    scratch: Location,
    watcher: Watcher,
) -> list[Any]:
    """What `function` gave for each task; None where it failed or was stopped, as `watcher` will have heard."""
    trainable = tune.with_parameters(_trial, function=function, tasks=tasks)
    for name in ("ray", "ray.tune", "ray.train", "ray.data"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        results = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            param_space={"index": tune.grid_search(list(range(len(tasks))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
            run_config=tune.RunConfig(
                name=f"tune-{uuid.uuid4().hex[:12]}",
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                callbacks=[watcher],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                verbose=0,
            ),
        ).fit()
    values = {result.config["index"]: result.metrics.get("value", [None])[0] for result in results if result.config}
    return [values.get(index) for index in range(len(tasks))]


def _trial(config: dict[str, int], function: Callable[[Any], Any], tasks: Sequence[Any]) -> dict[str, Any]:
    try:
        task = copy.deepcopy(tasks[config["index"]])  # arrays come out of the object store read-only
        return {"value": [function(task)]}  # in a list, which Tune leaves as it is
    except RayError:  # a lost process or node, which Tune answers by trying again
        raise
    except (RayclsError, OSError) as error:
        return {"error": str(error)}
    except Exception:
        return {"error": traceback.format_exc()}
