"""Samples through Ray Data: tasks read a worker's Parquet shards and draw epochs ahead of its training."""

import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import ray.data

from raycls.data.sampling import Sampler
from raycls.storage import Location, from_parquet, to_parquet

ROWS_PER_EXECUTION = 4_000_000


def stream_epochs(
    scratch: Location, sampler: Sampler, shards: dict[int, pa.Table], epochs: range
) -> Generator[pa.Table, None, None]:
    """A `Feed`, once `scratch` is given. The next span of epochs is drawn while this one is trained on.

    Each span is an execution of its own. One long execution would be held back most of the time, and Ray Data waits
    by spinning, which halves the training's speed.
    """
    folder = scratch / f"shards-{uuid.uuid4().hex}"
    files = {number: folder / f"{number}.parquet" for number in shards}
    span = max(1, ROWS_PER_EXECUTION // max(1, sum(map(len, shards.values()))))
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True

    def execute(start: int) -> list[pa.Table]:
        if start not in epochs:
            return []
        dataset = ray.data.from_items([{"start": start, "stop": min(start + span, epochs.stop)}])
        # The workers hold every CPU, so a task that asked for one would wait for ever.
        drawn = dataset.map_batches(_draw, fn_args=(sampler, files), batch_size=None, num_cpus=0)
        return ray.get(drawn.to_arrow_refs())

    try:
        for number, file in files.items():
            file.write(to_parquet(shards[number]))
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(execute, epochs.start)
            for start in epochs[::span]:
                blocks, coming = coming.result(), ahead.submit(execute, start + span)
                for block in blocks:
                    for row in range(len(block)):
                        yield pa.table({name: block[name][row].values for name in block.column_names})
    finally:
        folder.delete()


def _draw(spans: dict[str, Any], sampler: Sampler, files: dict[int, Location]) -> Iterator[pa.Table]:
    """An epoch travels as one row of lists, so that Ray Data never cuts through it."""
    shards = {number: from_parquet(file.read()) for number, file in files.items()}
    for start, stop in zip(spans["start"], spans["stop"], strict=True):
        for table in sampler.epochs(shards, range(start, stop)):
            lists = [pa.ListArray.from_arrays([0, len(table)], column.combine_chunks()) for column in table.columns]
            yield pa.table(lists, names=table.column_names)
