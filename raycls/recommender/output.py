"""Blocks of lists, written as they come to CSV or Parquet."""

import csv
import gzip
import io
import logging
from collections.abc import Iterable
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from raycls.errors import RayclsError
from raycls.escaping import spreadsheet_text
from raycls.storage import Location

log = logging.getLogger(__name__)

FILE_ENDINGS = (".csv", ".csv.gz", ".parquet")


def write_csv(blocks: Iterable[pa.Table], schema: pa.Schema, sink: BinaryIO, exact_ids: bool = False) -> None:
    sink.write(",".join(schema.names).encode() + b"\n")
    altered: set[str] = set()
    for block in blocks:
        columns = {name: block[name].to_numpy() for name in schema.names}
        for name in () if exact_ids else {"user", "item", "similar", "name", "reason"} & columns.keys():
            texts = block[name].unique().drop_null().to_pylist()
            if changes := {text: safe for text in texts if (safe := spreadsheet_text(text)) != text}:
                columns[name] = [changes.get(text, text) for text in columns[name]]
            altered.update(changes)
        rows = io.StringIO()
        csv.writer(rows, lineterminator="\n").writerows(zip(*columns.values(), strict=True))
        sink.write(rows.getvalue().encode())
    if altered:
        log.warning(
            "Note: ids that a spreadsheet or terminal would act on, marked as text: %s, such as %r as %s. "
            "For a program to read, pass --exact-ids or write Parquet.",
            *(f"{len(altered):,}", min(altered)[:40], spreadsheet_text(min(altered)[:40])),
        )


def write_file(blocks: Iterable[pa.Table], schema: pa.Schema, file: Location, exact_ids: bool = False) -> None:
    """The file appears only once it is whole."""
    name = file.name.lower()
    if not name.endswith(FILE_ENDINGS):
        raise RayclsError(f"Cannot tell the format of {file.name!r}. End its name in .csv, .csv.gz or .parquet.")
    with file.writing() as sink:
        if name.endswith(".parquet"):
            with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
                for block in blocks:
                    writer.write_table(block)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=sink, mtime=0) as packed:
                write_csv(blocks, schema, cast(BinaryIO, packed), exact_ids)
        else:
            write_csv(blocks, schema, sink, exact_ids)
