"""The file of items to keep out of every list."""

import pandas as pd

from raycls.data.ids import IdMap
from raycls.data.readers.item_lists import read_item_list
from raycls.errors import RayclsError
from raycls.storage import Place


def read_exclusions(path: Place, known: IdMap) -> pd.Series:
    """One id a line, or the item column of a table."""
    rows = read_item_list(path, known, IdMap.of([]))
    if "user" in rows:
        raise RayclsError(
            f"{path} has a user column, but --exclude applies to everyone. "
            "To keep items from single users, give the pairs with --interactions."
        )
    return rows["item"]
