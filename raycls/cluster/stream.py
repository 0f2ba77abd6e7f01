"""Samples through Ray Data: tasks read a worker's Parquet shards and draw epochs ahead of its training."""

import uuid
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa
import ray.data

from raycls.data.sampling import Sampler
from raycls.storage import Location, from_parquet, to_parquet

ROWS_PER_TASK = 2_000_000
ROW_BYTES = 12


def stream_epochs(
    scratch: Location, sampler: Sampler, shards: dict[int, pa.Table], epochs: range
) -> Generator[pa.Table, None, None]:
    """A `Feed`, once `scratch` is given. One execution serves a whole phase, since each start costs about 0.3 s."""
    folder = scratch / f"shards-{uuid.uuid4().hex}"
    files = {number: folder / f"{number}.parquet" for number in shards}
    rows = max(1, sum(map(len, shards.values())))
    span = max(1, ROWS_PER_TASK // rows)
    spans = [{"start": start, "stop": min(start + span, epochs.stop)} for start in epochs[::span]]

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    read_ahead = 4 * span * rows * ROW_BYTES
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=read_ahead)
    try:
        for number, file in files.items():
            file.write(to_parquet(shards[number]))
        dataset = ray.data.from_items(spans, override_num_blocks=len(spans)).map_batches(
            _draw,
            fn_args=(sampler, files),
            batch_size=None,
            num_cpus=0,  # the workers hold every CPU, so a task that asked for one would wait for ever
            compute=ray.data.TaskPoolStrategy(size=1),
        )
        batches = iter(dataset.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0))
        try:
            for batch in batches:
                yield pa.table({name: batch[name][0].values for name in batch.column_names})
        finally:
            batches.close()
    finally:
        folder.delete()


def _draw(spans: dict[str, Any], sampler: Sampler, files: dict[int, Location]) -> Iterator[pa.Table]:
    """An epoch travels as one row of lists, so that Ray Data never cuts through it."""
    shards = {number: from_parquet(file.read()) for number, file in files.items()}
    for start, stop in zip(spans["start"], spans["stop"], strict=True):
        for table in sampler.epochs(shards, range(start, stop)):
            lists = [pa.ListArray.from_arrays([0, len(table)], column.combine_chunks()) for column in table.columns]
            yield pa.table(lists, names=table.column_names)
