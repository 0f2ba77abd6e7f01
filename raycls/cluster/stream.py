"""Samples through Ray Data: parallel tasks draw a worker's shards, ahead of its training."""

import math
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from raycls.cluster.sharing import Parcel, Store
from raycls.cluster.tasks import run_tasks
from raycls.data.sampling import Sampler

ROWS_PER_EXECUTION = 4_000_000
ROWS_PER_TASK = 250_000
"""Of one epoch. On less data than this, a second task costs more to start than it saves."""
LEAD = 0.25
"""The share of a span that is left when the next is ordered. Earlier, a selection that stops would waste more."""
TASKS_AT_ONCE = 2
"""For each worker. Drawing a sample takes a small part of the time that training on it does."""


def stream_epochs(sampler: Sampler, shards: dict[int, pa.Table], epochs: range) -> Generator[pa.Table, None, None]:
    """A `Feed`. The next span of epochs is drawn while this one is trained on.

    Each span is an execution of its own. One long execution would be held back most of the time, and Ray Data waits
    by spinning, which halves the training's speed.
    """
    rows = max(1, sum(map(len, shards.values())))
    span = min(max(1, ROWS_PER_EXECUTION // rows), len(epochs))
    groups = np.array_split(list(shards), min(math.ceil(rows / ROWS_PER_TASK), len(shards)))
    store = Store()
    parcels = [store.pack({number: shards[number] for number in group.tolist()}) for group in groups]

    def execute(offset: int) -> list[list[pa.Table]]:
        if not (some := epochs[offset : offset + span]):
            return []
        # The workers hold every CPU, so a task that asked for one would wait for ever.
        return list(run_tasks(partial(_draw, sampler, some, parcels), range(len(parcels)), TASKS_AT_ONCE, cpus=0))

    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(execute, 0)
        for offset in range(0, len(epochs), span):
            tables = list(map(pa.concat_tables, zip(*coming.result(), strict=True)))
            lead = math.ceil(span * LEAD)
            yield from tables[:-lead]
            coming = ahead.submit(execute, offset + span)
            yield from tables[-lead:]


def _draw(sampler: Sampler, epochs: range, groups: list[Parcel[dict[int, pa.Table]]], group: int) -> list[pa.Table]:
    return list(sampler.epochs(groups[group].open(), epochs))
