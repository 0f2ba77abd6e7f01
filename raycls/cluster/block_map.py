"""The block map on Ray Data."""

import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import ray

from raycls.cluster.capacity import Slot, Wait
from raycls.cluster.session import ray_session as ray_session
from raycls.cluster.sharing import Parcel, Store
from raycls.cluster.tasks import prepare_worker, run_tasks
from raycls.ops.blocks import Block, Result, Shared


def map_on_ray(
    function: Callable[[Shared, Block], Result], shared: Shared, blocks: Sequence[Block], workers: int, per_task: int
) -> Generator[Result, None, None]:
    """Run a block map in a Ray session, as tasks of `per_task` blocks, of which `workers` run side by side."""
    _wait_for_a_core()
    run = partial(_run_blocks, Store().pack((function, shared)))
    tasks = [blocks[start : start + per_task] for start in range(0, len(blocks), per_task)]
    for results in run_tasks(run, tasks, workers, cpus=1):
        yield from results


def _run_blocks(parcel: Parcel[tuple[Callable[[Any, Any], Any], Any]], blocks: Sequence[Any]) -> list[Any]:
    prepare_worker(threads=1)
    with parcel.kept_open() as (function, shared):
        return [function(shared, block) for block in blocks]


def _wait_for_a_core() -> None:
    """Ray Data would wait in silence. The probe also asks an autoscaler for a node."""
    probe, wait, started = ray.remote(num_cpus=1)(lambda: None).remote(), Wait(Slot(), 1), time.monotonic()
    while not ray.wait([probe], timeout=1)[0]:
        wait.check(time.monotonic() - started)
