"""Interactions and friendships by row number, with all that their files held."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from raycls.config import content_hash
from raycls.data.ids import IdMap

MERGE_RULES = {"weight": "max", "time": "min"}
"""A repeated pair keeps its strongest weight and the time when it first appeared."""


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Ones at the given places, however often each is named, with sorted indices."""
    places = (np.asarray(rows, np.int32), np.asarray(columns, np.int32))
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), places), shape=shape)
    matrix.data[:] = 1
    return matrix


def friend_matrix(links: np.ndarray, users: int) -> sparse.csr_array:
    """The symmetric users × users matrix of a [links, 2] array."""
    return binary_matrix(links.ravel(), links[:, ::-1].ravel(), (users, users))


def row_counts(matrix: sparse.csr_array) -> np.ndarray:
    return np.diff(matrix.indptr)


@dataclass(frozen=True)
class TrainingData:
    """All that a model may see."""

    interactions: sparse.csr_array
    """Binary, users × items."""
    friends: sparse.csr_array
    """Binary and symmetric, users × users."""


@dataclass(frozen=True)
class Dataset:
    name: str
    users: IdMap
    """Includes users who have only friends."""
    items: IdMap
    events: pd.DataFrame
    """The file's rows in order, repeats included: `user_row`, `item_row`, and `weight` and `time` if it has them."""
    links: np.ndarray
    """[links, 2] distinct friendships, the lower user row first, sorted."""
    notes: dict[str, int] = field(default_factory=dict)
    """How many rows were merged or dropped, by reason."""
    test_pairs: pd.DataFrame | None = None
    """A user's own test set, by `user` and `item` id. It adds no id above, so it cannot sway training."""
    default_split: str = "random"
    lines: dict[str, np.ndarray] = field(default_factory=dict)
    """Where in their files those rows are. `notes.REASONS` explains the keys."""
    published_test_rows: int | None = None
    """For data that was released already split: how many of the last `events` are its test set."""

    @classmethod
    def from_ids(
        cls,
        name: str,
        interactions: pd.DataFrame,
        friends: pd.DataFrame | None = None,
        *,
        lines: dict[str, np.ndarray] | None = None,
        test_pairs: pd.DataFrame | None = None,
        default_split: str = "random",
    ) -> Self:
        """Map clean frames: `user`, `item` and perhaps numeric `weight` and `time`; `user` and `friend`.

        Their index is each row's line. `lines` has the rows that the cleaning noted.
        """
        if friends is None:
            friends = pd.DataFrame({"user": [], "friend": []}, dtype=str)
        users = IdMap.of(interactions["user"], friends["user"], friends["friend"])
        items = IdMap.of(interactions["item"])
        events = pd.DataFrame(
            {"user_row": users.rows_of(interactions["user"]), "item_row": items.rows_of(interactions["item"])}
            | {column: interactions[column].to_numpy() for column in MERGE_RULES if column in interactions}
        )
        named = np.column_stack([users.rows_of(friends["user"]), users.rows_of(friends["friend"])])
        is_self = named[:, 0] == named[:, 1]
        is_repeat = pd.DataFrame(named).duplicated().to_numpy() & ~is_self
        directed = named[~is_self & ~is_repeat]
        links = np.unique(np.sort(directed, axis=1), axis=0)
        lines = (lines or {}) | {
            "repeated_interactions": interactions.index[events.duplicated(["user_row", "item_row"])].to_numpy(),
            "self_links": friends.index[is_self].to_numpy(),
            "repeated_links": friends.index[is_repeat].to_numpy(),
        }
        notes = {reason: len(found) for reason, found in lines.items()}
        notes["one_way_links"] = 2 * len(links) - len(directed)
        return cls(name, users, items, events, links, notes, test_pairs, default_split, lines)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """`events` with repeats merged, sorted by user and item, so the file's order no longer shows."""
        keys = ["user_row", "item_row"]
        rules = {column: rule for column, rule in MERGE_RULES.items() if column in self.events}
        if not rules:
            return self.events.drop_duplicates().sort_values(keys, ignore_index=True)
        return self.events.groupby(keys, as_index=False).agg(rules)

    def matrix(self, rows: pd.DataFrame) -> sparse.csr_array:
        """The binary users × items matrix of some of `events` or `pairs`."""
        return binary_matrix(rows["user_row"].to_numpy(), rows["item_row"].to_numpy(), self.shape)

    def everything(self) -> TrainingData:
        return TrainingData(self.matrix(self.pairs), friend_matrix(self.links, len(self.users)))

    @cached_property
    def hash(self) -> str:
        columns = [column.to_numpy() for _, column in self.pairs.items()]
        return content_hash(self.users.hash, self.items.hash, self.links, *columns)
