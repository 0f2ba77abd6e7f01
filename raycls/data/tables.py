"""Text, Parquet, MATLAB and pandas tables in one form, with the header found and each row's line kept."""

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import fs
from scipy.io import loadmat

from raycls.data.text import NUMBER, SAMPLE_LINES, Rows, split_rows
from raycls.errors import RayclsError
from raycls.storage import Location

Place = str | os.PathLike[str]
_MATLAB_NUMBER = r"[0-9]\.[0-9]{7}e[+-][0-9]{2,3}"
_LISTS_HINT = "If each line is a user and all their items, pass --input-format lists."


@dataclass(frozen=True)
class Table:
    source: str
    """What messages call it."""
    cells: pd.DataFrame
    """Columns are numbered from 0. The index is the line, or the row counted from 1 where there are no lines."""
    headings: list[str] | None = None
    from_matlab: bool = False
    doubtful_start: bool = False
    """The first row is taken as data, but nothing shows that it is not a header."""

    def error(self, line: int, problem: str) -> RayclsError:
        return RayclsError(f"{self.source}, {self.cells.index.name} {line}: {problem}")


def frame_table(frame: pd.DataFrame, source: str, from_matlab: bool = False) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise RayclsError(f"{source} must be a path or a pandas DataFrame, not {type(frame).__name__}.")
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    numbered = list(range(frame.shape[1]))
    headings = None if list(frame.columns) == numbered else [str(name).strip() for name in frame.columns]
    cells = frame.set_axis(numbered, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    return Table(source, cells, headings, from_matlab)


def read_bytes(path: Place) -> bytes:
    """The file's content, unpacked if its name ends in .gz, .bz2 or .zst."""
    location = Location.of(path)
    if not location.exists():
        raise RayclsError(f"{path} does not exist.")
    try:
        with location.filesystem.open_input_stream(location.path) as stream:
            return stream.read()
    except OSError as error:
        raise RayclsError(f"Cannot read {path}: {error}") from None


def open_table(path: Place, is_header: Callable[[list[str]], bool]) -> Table:
    """`is_header` knows a header by its names, even below a title."""
    location, source = Location.of(path), os.fspath(path)
    suffix = PurePath(location.name).suffix.lower()
    if suffix in (".parquet", ".pq") or location.filesystem.get_file_info(location.path).type == fs.FileType.Directory:
        return frame_table(_parquet(location, source), source)
    content = read_bytes(path)
    if suffix == ".mat":
        return frame_table(_matlab(content, source), source, from_matlab=True)
    return _text_table(split_rows(content, source), source, is_header)


def open_lists(path: Place) -> Table:
    """Lines of a user and then their items, as a row for each pair."""
    rows = split_rows(read_bytes(path), os.fspath(path), separator=" ")
    items = pc.list_slice(rows.cells, 1)
    owners = pc.list_parent_indices(items).to_numpy()
    pairs = rows.grid(1).iloc[owners]
    if len(rows.lines) and pairs.empty:
        raise RayclsError(f"{path} names no item. In the lists format, spaces separate a user and their items.")
    cells = pd.DataFrame({0: pairs[0].array, 1: pd.arrays.ArrowStringArray(items.flatten())}, index=pairs.index)
    return Table(os.fspath(path), cells)


def _parquet(location: Location, source: str) -> pd.DataFrame:
    if not location.exists():
        raise RayclsError(f"{source} does not exist.")
    try:
        found = ds.dataset(location.path, filesystem=location.filesystem, partitioning="hive")
        stored = {name for part in islice(found.get_fragments(), 1) for name in part.physical_schema.names}
        # Values in folder names stay text, or user=007 would become 7.
        keys = pa.schema([(name, pa.string()) for name in found.schema.names if name not in stored])
        folders = ds.partitioning(keys, flavor="hive")
        table = ds.dataset(location.path, filesystem=location.filesystem, partitioning=folders).to_table()
    except (OSError, pa.ArrowException) as error:
        raise RayclsError(f"Cannot read {source} as Parquet: {error}") from None
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def _matlab(content: bytes, source: str) -> pd.DataFrame:
    try:
        variables = {name: value for name, value in loadmat(io.BytesIO(content)).items() if not name.startswith("__")}
    except Exception as error:  # SciPy has no one error for a damaged file
        raise RayclsError(f"Cannot read {source} as a MATLAB file of version 7 or older: {error}") from None
    match list(variables.values()):
        case [np.ndarray(ndim=2) as matrix] if matrix.dtype.kind in "iuf":
            return pd.DataFrame(matrix)
    raise RayclsError(f"{source} must hold one full matrix of numbers, with a row per pair. It has {list(variables)}.")


def _text_table(rows: Rows, source: str, is_header: Callable[[list[str]], bool]) -> Table:
    sample = rows.cells[:SAMPLE_LINES].to_pylist()
    if not sample:
        return Table(source, rows.grid(0))
    first = next((n for n, row in enumerate(sample) if sum(map(bool, row)) > 1), 0)  # a title has one cell
    position = _named_header(rows, sample, is_header)
    if position is None and _heads_numbers(sample[first], sample[first + 1 :]):
        position = first
    if position is not None:
        headings = sample[position]
        return Table(source, _cells(rows[position + 1 :], len(headings), source), headings)
    cells = _cells(rows, int(np.bincount(rows.widths).argmax()), source)
    cells = cells.loc[:, (cells != "").any()[::-1].cummax()[::-1]]  # a separator may end every line
    from_matlab = all(re.fullmatch(_MATLAB_NUMBER, cell) for cell in sample[first] if cell)
    return Table(source, cells, from_matlab=from_matlab, doubtful_start=not _starts_with_data(cells.iloc[first:]))


def _starts_with_data(cells: pd.DataFrame) -> bool:
    """Whether the first row is like the others: it has a numeric id, an id met again, or digits where they have."""
    ids = cells.iloc[0, :2]
    if ids.str.fullmatch(NUMBER).any() or cells.iloc[1:, :2].isin(list(ids)).any(axis=None):
        return True
    has_digits = cells.head(SAMPLE_LINES).apply(lambda column: column.str.contains("[0-9]")).to_numpy(bool)
    return has_digits[0].any() and (len(cells) == 1 or (has_digits[1:] == has_digits[0]).all(axis=1).any())


def _named_header(rows: Rows, sample: list[list[str]], is_header: Callable[[list[str]], bool]) -> int | None:
    for position, row in enumerate(sample):
        if is_header(row) and (position == 0 or len(row) > 1):
            # `user1,user2` is a header, unless the file goes on to mention those users.
            numbered = pa.array([cell for cell in row[:2] if cell[-1:].isdigit()], pa.large_string())
            return None if pc.any(pc.is_in(rows[position + 1 :].cells.flatten(), numbered)).as_py() else position
    return None


def _heads_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row without numbers stands above a column of them."""
    if len(row) < 2 or any(re.fullmatch(NUMBER, cell) for cell in row):
        return False
    columns = ([cells[n] for cells in below if n < len(cells) and cells[n]] for n, cell in enumerate(row) if cell)
    return any(column and all(re.fullmatch(NUMBER, cell) for cell in column) for column in columns)


def _cells(rows: Rows, width: int, source: str) -> pd.DataFrame:
    """A grid of `width` columns. Cells are never allowed to slide into another column's place."""
    widths, cells = rows.widths, rows.grid(width)
    spaced = rows.separator == " "
    is_long = widths > width
    is_long[is_long] = [any(row) for row in pc.list_slice(rows.cells.filter(is_long), width).to_pylist()]
    is_short = spaced & (widths < width)
    if is_long.any() or (is_short.any() and cells[0].is_unique):
        odd = (is_long | is_short).argmax()
        hint = _LISTS_HINT if spaced else f"Put a cell that holds {rows.separator!r} in quotation marks."
        raise RayclsError(f"{source}, line {rows.lines[odd]}: expected {width} cells, found {widths[odd]}. {hint}")
    cells.loc[is_short] = ""  # spaces do not show which cell is missing, so neither id can be trusted
    return cells
