"""What a request can say about items: those to keep out, those to rank, and their names."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from raycls.data.files import Reading
from raycls.data.ids import IdMap, as_text
from raycls.data.layout import Layout
from raycls.data.readers.columns import ITEM, USER, Role
from raycls.data.readers.item_lists import read_item_list
from raycls.data.readers.values import given_ids
from raycls.errors import RayclsError

NAME = Role("name", "name_column", ("name|title", ".*(name|title)"), required=True, position=1)


def read_items(source: Any, name: str, items: IdMap, users: IdMap, layout: Layout) -> pd.DataFrame:
    """Return `item`, and `user` too if the source gives users their own: a path, a frame, a dict or plain ids."""
    if isinstance(source, os.PathLike):
        return read_item_list(source, items, users, layout.encoding)
    if isinstance(source, Mapping):
        pairs = [(user, item) for user, own in source.items() for item in given_ids(own, name).to_pylist()]
        source = pd.DataFrame(pairs, columns=["user", "item"], dtype=object)
    if isinstance(source, pd.DataFrame):
        roles = (USER, ITEM) if USER.candidates(list(map(str, source.columns)), layout) else (ITEM,)
        return Reading.of(source, roles, layout, name).frame()
    return pd.DataFrame({"item": given_ids(source, name).to_pandas()})


def read_item_names(source: Any, known: IdMap, layout: Layout) -> pa.Array:
    """Return a name or null for each item row, from a dict or from a table of items and their names."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["item", "name"], dtype=object)
    item = Role("item", "named_item_column", (*ITEM.usual, "id"), required=True, position=0)
    named = Reading.of(source, (item, NAME), Layout(encoding=layout.encoding), "item names").frame()
    rows = IdMap(as_text(named["item"])).rows_of(known.ids)
    if (rows < 0).all():
        raise RayclsError(f"The item names are of none of the model's items, such as {known.ids[0].as_py()[:40]!r}.")
    return as_text(named["name"]).take(pa.array(rows, mask=rows < 0))
