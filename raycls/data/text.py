"""Delimited text as rows of cells, each with the line on which it starts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycls.errors import RayclsError

SEPARATORS = ("\t", ";", ",", "::", "|")
"""In order of preference. Spaces separate only where none of these does, since ids and dates may hold spaces."""
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
SAMPLE_LINES = 100
_BATCH_ROWS = 300
"""Larger batches wake the garbage collector, which triples the time."""


@dataclass(frozen=True)
class Rows:
    """The rows that are not blank, which may differ in length."""

    cells: pa.LargeListArray
    lines: np.ndarray
    separator: str

    @property
    def widths(self) -> np.ndarray:
        return pc.list_value_length(self.cells).to_numpy()

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.cells[part], self.lines[part], self.separator)

    def grid(self, width: int) -> pd.DataFrame:
        """The first `width` cells of each row, padded with empty ones."""
        starts, widths = self.cells.offsets.to_numpy()[:-1], self.widths
        columns = [self.cells.values.take(pa.array(starts + n, mask=widths <= n)).fill_null("") for n in range(width)]
        grid = pd.DataFrame({n: pd.arrays.ArrowStringArray(column) for n, column in enumerate(columns)})
        return grid.set_axis(pd.Index(self.lines, name="line"))


def split_rows(content: bytes, source: str, separator: str | None = None) -> Rows:
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RayclsError(f"{source} is not UTF-8 text (line {line}). Save it as CSV in UTF-8.") from None
    separator = separator or _separator(list(islice(filter(str.strip, _lines(content)), SAMPLE_LINES)))
    try:
        return _collect(_records(_lines(content), separator), separator)
    except csv.Error as error:
        if separator != "\t":
            raise RayclsError(f"{source}, {error}. Check its quotation marks.") from None
    # Tab-separated files need no quoting, so a mark that breaks its rules is part of a name: "Weird Al" Yankovic.
    rows = ((number, line.split("\t")) for number, line in enumerate(_lines(content), 1))
    return _collect(rows, separator)


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")


def _separator(sample: list[str]) -> str:
    """The separator that cuts most lines into the same number of cells."""
    unquoted = re.sub(r'"[^"]*"', "_", "".join(sample)).split("\n")

    def cut_alike(separator: str) -> int:
        return max(Counter(line.count(separator) for line in unquoted if separator in line).values(), default=0)

    best = max(SEPARATORS, key=cut_alike)
    spaced = sum(" " in line.strip() and best not in line for line in unquoted)
    return best if cut_alike(best) >= max(spaced, 1) else " "


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif separator == "::":
        lines, separator = (line.replace("::", "\t") for line in lines), "\t"
    csv.field_size_limit(2**31 - 1)  # an export may carry whole reviews
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {start}: {error}") from None


def _collect(records: Iterator[tuple[int, list[str]]], separator: str) -> Rows:
    """Move the rows to Arrow a batch at a time: as Python strings they take ten times the memory."""
    kind = pa.large_list(pa.large_string())
    batches, lines = [pa.array([], kind)], [np.empty(0, np.int64)]
    filled = (record for record in records if "".join(record[1]).strip())
    while batch := list(islice(filled, _BATCH_ROWS)):
        lines.append(np.array([line for line, _ in batch]))
        batches.append(pa.array([cells for _, cells in batch], kind))
    rows = pa.concat_arrays(batches)
    trimmed = pa.LargeListArray.from_arrays(rows.offsets, pc.utf8_trim_whitespace(rows.values))
    return Rows(trimmed, np.concatenate(lines), separator)
