"""The one place where ids become row numbers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycls.config import content_hash

Ids: TypeAlias = pa.Array | pa.ChunkedArray | pd.Series | np.ndarray | Sequence[str]


def as_text(ids: Ids) -> pa.Array:
    array = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids)
    return pa.chunked_array(array.cast(pa.large_string())).combine_chunks()


def factorize(column: Ids) -> pa.DictionaryArray:
    """Return the ids as their distinct texts and each one's position among those, which takes less memory."""
    ids = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
    if pa.types.is_dictionary(ids.type):
        encoded = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        return _used_only(encoded.indices.to_numpy(), len(encoded.dictionary), encoded.dictionary.take)
    numbers = _whole_numbers(ids if isinstance(ids, pa.ChunkedArray) else pa.chunked_array([ids]))
    if numbers is not None and len(numbers) and numbers.min() >= 0 and numbers.max() < 4 * len(numbers):
        return _used_only(numbers, int(numbers.max()) + 1, np.asarray)  # many times faster than hashing
    encoded = pc.dictionary_encode(ids if numbers is None else numbers)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return pa.DictionaryArray.from_arrays(encoded.indices, as_text(encoded.dictionary))


def _used_only(codes: np.ndarray, limit: int, ids_of: Callable[[np.ndarray], Ids]) -> pa.DictionaryArray:
    """Number the codes that occur, all of which are under the limit, from 0."""
    is_used = np.zeros(limit, bool)
    is_used[codes] = True
    codes = codes if is_used.all() else (is_used.cumsum(dtype=np.int32) - 1)[codes]
    return pa.DictionaryArray.from_arrays(codes, as_text(ids_of(np.flatnonzero(is_used))))


def _whole_numbers(ids: pa.ChunkedArray) -> np.ndarray | None:
    """Return the ids as numbers, if writing those gives the same text again."""
    if pa.types.is_signed_integer(ids.type):
        return ids.to_numpy()
    if pa.types.is_string(ids.type) and pc.all(pc.ascii_is_decimal(ids[:1])).as_py():
        lengths = pc.binary_length(ids)
        has_leading_zero = pc.and_(pc.starts_with(ids, "0"), pc.greater(lengths, 1))
        if pc.all(pc.ascii_is_decimal(ids)).as_py() and not pc.any(has_leading_zero).as_py():
            with suppress(pa.ArrowInvalid):  # too many digits
                return ids.cast(pa.int32() if pc.max(lengths).as_py() < 10 else pa.int64()).to_numpy()
    return None


@dataclass(frozen=True)
class IdMap:
    """Distinct ids as text, shortest first and then alphabetical, which keeps whole numbers in their order."""

    ids: pa.Array

    @classmethod
    def of(cls, *columns: Ids) -> Self:
        ids = pc.unique(pa.concat_arrays([as_text(column) for column in columns]))
        keys = pa.table({"length": pc.utf8_length(ids), "text": ids})
        return cls(ids.take(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])))

    @classmethod
    def encode(cls, *columns: Ids) -> tuple[Self, list[np.ndarray]]:
        """Return the map of all these ids, and each column as int32 row numbers."""
        factors = [factorize(column) for column in columns]
        id_map = cls.of(*(ids.dictionary for ids in factors))
        return id_map, [id_map._search(ids.dictionary).astype(np.int32)[ids.indices.to_numpy()] for ids in factors]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.ids,)  # without the index

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: Ids) -> np.ndarray:
        """Return each id's row number, or -1 for an unknown id. A few ids cost the same in a map of any size."""
        wanted = as_text(ids)
        if not len(wanted):
            return np.empty(0, np.int64)
        if len(wanted) > len(self) // 8:
            return self._search(wanted)
        return np.array([self._index.get(text, -1) for text in wanted.to_pylist()], np.int64)

    def _search(self, ids: pa.Array) -> np.ndarray:
        return pc.index_in(ids, self.ids).fill_null(-1).to_numpy().astype(np.int64)

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.ids.to_numpy(zero_copy_only=False), range(len(self)), strict=True))

    def ids_of(self, rows: np.ndarray) -> pa.Array:
        return self.ids.take(rows)

    @cached_property
    def hash(self) -> str:
        return content_hash(self.ids.to_numpy(zero_copy_only=False).tolist())
