"""Joining the cluster at RAY_ADDRESS, or starting a private Ray on loopback, and finding what it can hold."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
from ray._private import services, utils

from raycls.cluster import IS_CONFINED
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
AUTOSCALING_GPUS = "RAYCLS_MAX_GPUS"
"""An autoscaling cluster shows no GPU until one is asked for, so it says here how many it can grow to."""


@dataclass(frozen=True)
class Slot:
    """What one worker takes, and how many of them fit at once."""

    threads: int
    on_gpu: bool
    count: int

    @property
    def resources(self) -> dict[str, float]:
        # A little less than it uses, which leaves room for the trial that waits on a Train run.
        return {"CPU": 0.9 if self.on_gpu else max(self.threads - 1, 0.9), "GPU": int(self.on_gpu)}


@dataclass(frozen=True)
class Capacity:
    local_folder: str | None
    """A private Ray's temporary folder. None on a cluster."""
    cpus_by_node: list[int]
    gpus: int

    @property
    def is_local(self) -> bool:
        return self.local_folder is not None

    @property
    def default_workers(self) -> int:
        """On one machine, runs side by side use the cores better than workers of one run."""
        return 2 if not self.is_local and (self.gpus or len(self.cpus_by_node)) >= 2 else 1

    def slot(self, workers: int = 1, threads: int = 1, device: str = "cpu") -> Slot:
        if device != "cpu" and self.gpus >= workers:
            return Slot(threads, True, self.gpus)
        if device == "cuda":
            raise RayclsError(f"A run with {workers} workers on cuda needs as many GPUs; Ray has {self.gpus}.")
        count = sum(cpus // threads for cpus in self.cpus_by_node)
        if count < workers and not self.is_local:
            raise RayclsError(f"The cluster has room for {count} workers of {threads} threads, not {workers}.")
        return Slot(threads, False, max(count, workers))


@contextmanager
def ray_session(cores_for_one_run: int = 1) -> Iterator[Capacity]:
    """A local Ray claims at least `cores_for_one_run`, so a small machine's workers share cores and never hang."""
    is_local = "RAY_ADDRESS" not in os.environ
    if is_local and not IS_CONFINED:
        raise RayclsError(
            "Ray was imported before raycls could keep it on loopback. Import it later, or set RAY_ADDRESS."
        )
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    with patch.dict(os.environ, QUIET_AND_QUICK), TemporaryDirectory(prefix="raycls-") as home:
        try:
            if is_local:
                cores = max(1, int(utils.get_num_cpus(override_docker_cpu_warning=True)))
                if hasattr(os, "sched_getaffinity"):
                    cores = min(cores, len(os.sched_getaffinity(0)))
                with _no_cloud_lookup(Path(home)):
                    ray.init("local", num_cpus=max(cores, cores_for_one_run), include_dashboard=False, **options)
                cpus_by_node = [cores]
            else:
                ray.init(runtime_env={"env_vars": QUIET_AND_QUICK}, **options)
                cpus_by_node = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
            gpus = int(ray.cluster_resources().get("GPU", 0))
            if not is_local:
                gpus = max(gpus, int(os.environ.get(AUTOSCALING_GPUS, 0)))
            yield Capacity(home if is_local else None, [cpus for cpus in cpus_by_node if cpus], gpus)
        finally:
            ray.shutdown()


@contextmanager
def _no_cloud_lookup(home: Path) -> Iterator[None]:
    """Even when switched off, Ray's dashboard process asks cloud metadata addresses, unless its home has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    start = services.start_ray_process

    def start_with_home(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == "dashboard":
            options["env_updates"] = (options.get("env_updates") or {}) | {"HOME": str(home)}
        return start(command, process_type, **options)

    with patch.object(services, "start_ray_process", start_with_home):
        yield
