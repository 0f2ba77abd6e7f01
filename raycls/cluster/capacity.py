"""What a worker takes, how many fit on the nodes that are alive, and the wait for more."""

import logging
import os
import time
from dataclasses import dataclass, field

import ray

from raycls.errors import RayclsError

logger = logging.getLogger(__name__)

AUTOSCALING_GPUS = "RAYCLS_MAX_GPUS"
"""An autoscaling cluster shows no GPU until one is asked for, so it says here how many it can grow to."""
WAIT_MINUTES = "RAYCLS_WAIT_MINUTES"
"""How long to wait for nodes."""
FIRST_NOTICE, NOTICE_SECONDS = 3, 60
BUSY_SECONDS = 60
"""On a cluster that is large enough, a start may take this long before it counts as a wait."""


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _number(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError:
        raise RayclsError(f"{variable} must be a number, not {os.environ[variable]!r}.") from None


@dataclass(frozen=True)
class Slot:
    """What one worker takes."""

    threads: int = 1
    on_gpu: bool = False

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": 1, "GPU": 1} if self.on_gpu else {"CPU": self.threads}

    def room(self) -> int:
        """Return how many fit on the nodes that are alive now."""
        return sum(int(min(node.get(key, 0) // need for key, need in self.resources.items())) for node in _nodes())

    def __str__(self) -> str:
        return "a GPU" if self.on_gpu else f"{self.threads} CPU{'s' * (self.threads > 1)}"


@dataclass(frozen=True)
class Capacity:
    """The Ray in use. A cluster's nodes come and go, so it is asked afresh each time."""

    local_folder: str | None = None
    """A private Ray's temporary folder. None on a cluster."""

    @property
    def is_local(self) -> bool:
        return self.local_folder is not None

    @property
    def gpus(self) -> int:
        alive = int(sum(node.get("GPU", 0) for node in _nodes()))
        return alive if self.is_local else max(alive, int(_number(AUTOSCALING_GPUS, 0)))

    @property
    def default_workers(self) -> int:
        """On one machine, and on GPUs, runs side by side get more done than workers of one run."""
        return 2 if not self.gpus and sum("CPU" in node for node in _nodes()) >= 2 else 1

    def slot(self, workers: int = 1, threads: int = 1, device: str = "cpu") -> Slot:
        if device == "cuda" and self.gpus < workers:
            raise RayclsError(f"A run with {workers} workers on cuda needs as many GPUs; Ray has {self.gpus}.")
        return Slot(threads, device != "cpu" and self.gpus >= workers)

    def at_once(self, slot: Slot, workers: int) -> int:
        """Return how many runs to launch. On a cluster some are left to queue, which is what makes it grow.

        A queued run of one worker costs nothing, but one of several holds two processes.
        """
        room = (self.gpus if slot.on_gpu else slot.room()) // workers
        return room if self.is_local else room + (16 if workers == 1 else 1)


@dataclass
class Wait:
    """Says what work is waiting for, and gives up on nodes that never arrive."""

    slot: Slot
    workers: int
    _since: float = field(default_factory=time.monotonic)
    """When the cluster last had room."""
    _said_at: float = -float("inf")

    def check(self, idle_seconds: float) -> None:
        """Call this every few seconds, with the time for which none of the work has been running."""
        now, room = time.monotonic(), self.slot.room()
        wanted = f"{self.workers} worker{'s' * (self.workers > 1)} with {self.slot}{' each' * (self.workers > 1)}"
        if room >= self.workers:
            self._since = now
            if idle_seconds > BUSY_SECONDS:
                self._say(f"Waiting to start {wanted}. The cluster has {_describe(ray.available_resources())} free.")
            return
        limit = _number(WAIT_MINUTES, 30)
        shortage = f"{wanted}, but the cluster has room for {room} ({_describe(ray.cluster_resources())})"
        if now - self._since > 60 * limit:
            raise RayclsError(
                f"No node arrived in {limit:g} minutes: this needs {shortage}. "
                f"`ray status` says why. To wait longer, set {WAIT_MINUTES}."
            )
        if now - self._since > FIRST_NOTICE:
            self._say(f"Waiting up to {limit:g} minutes for nodes: this needs {shortage}.")

    def _say(self, message: str) -> None:
        if time.monotonic() - self._said_at > NOTICE_SECONDS:
            self._said_at = time.monotonic()
            logger.warning("%s", message)


def _describe(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"
