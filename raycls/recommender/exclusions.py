"""The file of items to keep out of every list."""

import os
import re

import pandas as pd

from raycls.data.cells import as_ids
from raycls.data.columns import ITEM, USER
from raycls.data.ids import IdMap
from raycls.data.layout import DETECTED
from raycls.data.tables import Place, Table, open_table, read_bytes
from raycls.data.text import SAMPLE_LINES, split_rows
from raycls.errors import RayclsError

_FORMS = "Give one id a line, or a table with a column headed `item`."


def read_exclusions(path: Place, known: IdMap) -> pd.Series:
    """One id a line, or the item column of a table."""
    source = os.fspath(path)
    if source.lower().endswith((".parquet", ".pq")):
        return _item_column(open_table(path, _is_header))
    content = read_bytes(path)
    rows = split_rows(content, source, separator="\t")  # an id on its own line may hold commas and spaces
    for position, cells in enumerate(rows.cells[:SAMPLE_LINES].to_pylist()):
        if known.rows_of(cells[:1])[0] >= 0:
            break
        if _is_header(headings := re.split(r"[\t,;|]", "\t".join(cells))):
            if len(headings) > 1:
                return _item_column(open_table(path, _is_header))
            rows = rows[position + 1 :]
            break
    ids = pd.Series(["\t".join(cells).strip() for cells in rows.cells.to_pylist()], rows.lines, "string[pyarrow]")
    _refuse_near_misses(ids, known, source)
    return ids


def _is_header(row: list[str]) -> bool:
    return bool(ITEM.candidates(row, DETECTED))


def _item_column(table: Table) -> pd.Series:
    headings = table.headings or []
    if USER.candidates(headings, DETECTED):
        raise RayclsError(
            f"{table.source} has a user column, but --exclude applies to everyone. "
            "To keep items from single users, give the pairs with --interactions."
        )
    found = [0] if table.cells.shape[1] == 1 else ITEM.candidates(headings, DETECTED)
    if len(found) != 1:
        raise RayclsError(f"Cannot tell which column of {table.source} is the item. {_FORMS}")
    ids = as_ids(table, found[0])
    return ids[ids != ""]


def _refuse_near_misses(ids: pd.Series, known: IdMap, source: str) -> None:
    """Ignoring `12,sold out` as an unknown id would leave item 12 in the lists."""
    unknown = ids[known.rows_of(ids) < 0]
    pieces = unknown.str.split(r"[\t,;|]|::|^'|(?<=[0-9]) (?=[0-9])", regex=True).explode()
    near = pieces[known.rows_of([piece.strip(' "') for piece in pieces]) >= 0] if len(pieces) else pieces
    if len(near):
        line = near.index[0]
        raise RayclsError(f"{source}, line {line}: {ids[line][:60]!r} is no item, but {near.iloc[0]!r} is. {_FORMS}")
