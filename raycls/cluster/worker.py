"""What happens inside a trial: one worker runs the loop itself, and several go through Ray Train."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import ray.train
import torch
import torch.distributed as dist
from ray import tune
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.integration.ray_train import TuneReportCallback

from raycls.cluster.session import Slot
from raycls.cluster.stream import stream_epochs
from raycls.cluster.trials import RETRIES
from raycls.errors import RayclsError
from raycls.experiments.run import Experiment
from raycls.experiments.search import Proposal
from raycls.experiments.stored import StoredSearch
from raycls.ops.memory import keep_freed_memory
from raycls.ops.process_group import ProcessGroup
from raycls.storage import Location
from raycls.training.runtime import Progress, Runtime

DRIVER_MARK = "driver"
"""A file in the scratch folder, by which a worker knows that it shares the driver's storage."""
REPORT_SECONDS = 5
TRAIN_REPORT_EPOCHS = 10
"""Train wants every worker to report at the same points, so they count epochs instead of seconds."""


@dataclass(frozen=True)
class Placement:
    """How the runs of one Tune experiment are carried out."""

    workers: int
    slot: Slot
    rendezvous: str | None
    """A folder in which the workers meet, if they are all on this machine."""
    results: Location
    scratch: Location
    checkpoint_seconds: float

    @property
    def trial_resources(self) -> dict[str, float]:
        return self.slot.resources if self.workers == 1 else {"CPU": 0.01}

    @property
    def at_once(self) -> int:
        return self.slot.count // self.workers

    def run(self, experiment: Experiment) -> None:
        if self.workers > 1:  # starting Train costs some 20 CPU-seconds, which one worker can do without
            return self._run_on_train(experiment)
        experiment.run_into(self.results, self._runtime(_reporter()))

    def score(self, task: tuple[StoredSearch, Proposal]) -> None:
        """Run one trial of a search, and store it."""
        search, proposal = task
        search.store(self.results, proposal.run(self._runtime(_reporter())))

    def _runtime(self, on_progress: Callable[[Progress], None]) -> Runtime:
        if not (self.scratch / DRIVER_MARK).exists():
            raise RayclsError(f"A node cannot see {self.results}. Give --out a bucket or a shared mount.")
        torch.set_num_threads(self.slot.threads)
        keep_freed_memory()
        if self.workers == 1:
            group, device = ProcessGroup(), "cuda" if self.slot.on_gpu else "cpu"
        else:
            group, device = ProcessGroup.current(), str(get_device())
        feed = partial(stream_epochs, self.scratch)
        return Runtime(group, device, feed, on_progress, checkpoint_seconds=self.checkpoint_seconds)

    def _run_on_train(self, experiment: Experiment) -> None:
        trainer = TorchTrainer(
            _train_worker,
            train_loop_config={"placement": self, "experiment": experiment},
            torch_config=_FileRendezvous(folder=self.rendezvous) if self.rendezvous else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.workers, use_gpu=self.slot.on_gpu, resources_per_worker=self.slot.resources
            ),
            run_config=ray.train.RunConfig(
                name=f"train-{uuid.uuid4().hex[:12]}",
                storage_path=self.scratch.path,
                storage_filesystem=self.scratch.filesystem,
                failure_config=ray.train.FailureConfig(max_failures=RETRIES),
                callbacks=[TuneReportCallback()],
            ),
        )
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            causes = [getattr(failure, "_base_exc", failure) for failure in error.worker_failures.values()]
            named = [cause for cause in causes if isinstance(cause, RayclsError | OSError)]
            raise RayclsError(str(named[0] if named else error)) from error


def _reporter() -> Callable[[Progress], None]:
    reported_at = time.monotonic()

    def report(progress: Progress) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > REPORT_SECONDS:
            reported_at = time.monotonic()
            tune.report(_as_report(progress))

    return report


def _train_worker(config: dict[str, Any]) -> None:
    def report(progress: Progress) -> None:
        if progress.epoch % TRAIN_REPORT_EPOCHS == 0:
            ray.train.report(_as_report(progress))

    placement: Placement = config["placement"]
    config["experiment"].run_into(placement.results, placement._runtime(report))


def _as_report(progress: Progress) -> dict[str, Any]:
    return {"phase": progress.phase, "epoch": progress.epoch, "last_epoch": progress.last_epoch}


@dataclass
class _FileRendezvous(TorchConfig):
    """Workers on one machine meet through a file. torch's usual TCP store listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvousBackend


class _FileRendezvousBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: _FileRendezvous) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        url, size = f"file://{backend_config.folder}/rendezvous-{uuid.uuid4().hex}", len(worker_group)
        timeout = timedelta(seconds=backend_config.timeout_s)

        def join(rank: int) -> None:
            dist.init_process_group(backend, url, timeout, size, rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
