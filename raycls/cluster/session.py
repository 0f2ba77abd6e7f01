"""Joining the cluster at RAY_ADDRESS, or starting a private Ray on loopback."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any
from unittest.mock import patch

import ray

from raycls.cluster import IS_CONFINED, LOOPBACK
from raycls.cluster.capacity import Capacity
from raycls.cluster.private import notices_on_stderr, start_here, usable_cores
from raycls.errors import RayclsError

QUIET_AND_QUICK = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # a progress report can wait this long
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a diverged trial has no score to report
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C ends the sweep; our own checkpoints keep its work
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # finished runs are known by their records, not by Tune's state
}
LONGEST_TMPDIR = 20
"""Ray adds some 80 bytes to make the paths of its sockets, which may have 103 at most."""


@contextmanager
def ray_session(cores_for_one_run: int = 1, gpus: int = 0) -> Iterator[Capacity]:
    """Join or start Ray for the length of a block. A Ray that the caller has started is used and left running.

    Args:
        cores_for_one_run: A private Ray claims at least these, so a small machine's workers share cores and never hang.
        gpus: Those of a private Ray. It would count GPUs that torch cannot use, such as Apple's.
    """
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, QUIET_AND_QUICK))
        stack.enter_context(notices_on_stderr())
        if ray.is_initialized():
            yield Capacity()
        elif "RAY_ADDRESS" in os.environ:
            stack.callback(ray.shutdown)
            try:
                ray.init(runtime_env={"env_vars": QUIET_AND_QUICK}, **options)
            except ConnectionError as error:
                raise RayclsError(f"Cannot join the cluster at RAY_ADDRESS: {error}") from None
            yield Capacity()
        else:
            _require_confinement()
            stack.enter_context(patch.dict(os.environ, LOOPBACK))
            spill = stack.enter_context(TemporaryDirectory(prefix="raycls-", ignore_cleanup_errors=True))
            short = gettempdir() if len(os.fsencode(gettempdir())) <= LONGEST_TMPDIR else "/tmp"
            folder = stack.enter_context(TemporaryDirectory(prefix="raycls-", dir=short, ignore_cleanup_errors=True))
            stack.callback(ray.shutdown)
            cores = max(usable_cores(), cores_for_one_run)
            start_here(Path(folder), num_cpus=cores, num_gpus=gpus, object_spilling_directory=spill, **options)
            yield Capacity(folder)


def _require_confinement() -> None:
    if sys.platform == "win32":
        raise RayclsError("On Windows, raycls cannot keep Ray on loopback. Run it under WSL.")
    if not IS_CONFINED:
        raise RayclsError(
            "Ray was imported before raycls could keep it on loopback. "
            "Import it later, start it yourself, or set RAY_ADDRESS."
        )
