"""The one place where ids become row numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycls.config import content_hash

Ids: TypeAlias = pa.Array | pa.ChunkedArray | pd.Series | np.ndarray | Sequence[str]


def as_text(ids: Ids) -> pa.Array:
    array = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids)
    return pa.chunked_array(array.cast(pa.large_string())).combine_chunks()


@dataclass(frozen=True)
class IdMap:
    """Distinct ids as text, shortest first and then alphabetical, which keeps whole numbers in their order."""

    ids: pa.Array

    @classmethod
    def of(cls, *columns: Ids) -> Self:
        ids = pc.unique(pa.concat_arrays([as_text(column) for column in columns]))
        keys = pa.table({"length": pc.utf8_length(ids), "text": ids})
        return cls(ids.take(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])))

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: Ids) -> np.ndarray:
        """Each id's row number, or -1 for an unknown id."""
        return pc.index_in(as_text(ids), self.ids).fill_null(-1).to_numpy().astype(np.int64)

    def ids_of(self, rows: np.ndarray) -> pa.Array:
        return self.ids.take(rows)

    @cached_property
    def hash(self) -> str:
        return content_hash(self.ids.to_pylist())
