"""The people that a model can serve, with their items and friends."""

import logging
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from raycls.data.dataset import Dataset, TrainingData, binary_matrix
from raycls.data.files import Source, read_friends, read_interactions
from raycls.data.ids import IdMap, Ids
from raycls.data.layout import Layout
from raycls.errors import RayclsError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audience:
    users: IdMap
    """The training users in the scorer's order, then everyone added since."""
    items: IdMap
    liked: sparse.csr_array
    """Binary [users, items]: what scores are drawn from."""
    seen: sparse.csr_array
    """The same with the items rated below `min_rating`: what is never recommended."""
    friends: sparse.csr_array
    """Binary [users, training users]. It has only friends with items, since the others have no taste to lend."""
    is_trained: np.ndarray
    """[training users]: whether training saw an item of theirs."""
    item_shares: np.ndarray
    """The share of those users who had each item. Newcomers leave it alone, so that they cannot sway others' lists."""
    min_rating: float | None = None

    @classmethod
    def of(cls, dataset: Dataset, data: TrainingData) -> Self:
        liked, nobody = data.interactions, _nothing(*data.friends.shape)
        alone = cls(dataset.users, dataset.items, liked, liked, nobody, *training_summary(liked))
        return alone._befriended(*data.friends.nonzero())

    def was_trained(self, user_rows: np.ndarray) -> np.ndarray:
        return np.append(self.is_trained, False)[np.minimum(user_rows, len(self.is_trained))]

    def including(self, ids: Ids) -> Self:
        """With an empty row for each of these ids that has none."""
        named = IdMap.of(ids).ids
        users = IdMap(pa.concat_arrays([self.users.ids, named.filter(self.users.rows_of(named) < 0)]))

        def longer(matrix: sparse.csr_array) -> sparse.csr_array:
            return sparse.vstack([matrix, _nothing(len(users) - len(self.users), matrix.shape[1])], format="csr")

        return replace(
            self, users=users, liked=longer(self.liked), seen=longer(self.seen), friends=longer(self.friends)
        )

    def having_seen(self, pairs: pd.DataFrame) -> Self:
        grown = self.including(pairs["user"])
        return replace(grown, seen=grown._with_pairs(grown.seen, pairs))

    def with_newcomers(self, interactions: Source | None, friends: Source | None, layout: Layout) -> tuple[Self, IdMap]:
        """Also gives whom the sources are about: all who have an interaction there, and the unknown ends of links."""
        grown, named = self, [self.users.ids[:0]]
        if interactions is not None:
            pairs = read_interactions(interactions, layout)
            note_unknown(pairs["item"], self.items, "items")
            grown = grown.having_seen(pairs)
            named.append(pairs["user"])
            if self.min_rating is not None and "weight" in pairs:
                pairs = pairs[pairs["weight"] >= self.min_rating]
            grown = replace(grown, liked=grown._with_pairs(grown.liked, pairs))
        if friends is not None:
            links = read_friends(friends, layout)
            note_unknown(links["friend"][self.users.rows_of(links["user"]) < 0], self.users, "friends")
            ends = pd.concat([links["user"], links["friend"]])
            grown = grown.including(ends)
            grown = grown._befriended(*grown.users.rows_of(ends).reshape(2, len(links)))
            named.append(ends[self.users.rows_of(ends) < 0])
        return grown, IdMap.of(*named)

    def _with_pairs(self, matrix: sparse.csr_array, pairs: pd.DataFrame) -> sparse.csr_array:
        user_rows, item_rows = self.users.rows_of(pairs["user"]), self.items.rows_of(pairs["item"])
        return matrix.maximum(binary_matrix(user_rows[item_rows >= 0], item_rows[item_rows >= 0], matrix.shape))

    def _befriended(self, first: np.ndarray, second: np.ndarray) -> Self:
        people, friends = np.append(first, second), np.append(second, first)
        helps = self.was_trained(friends) & (people != friends)
        links = binary_matrix(people[helps], friends[helps], self.friends.shape)
        return replace(self, friends=self.friends.maximum(links))


def training_summary(liked: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """`is_trained` and `item_shares`, from the training users' rows."""
    is_trained = liked.sum(axis=1) > 0
    return is_trained, liked.sum(axis=0) / np.float32(is_trained.sum())


def note_unknown(ids: pd.Series, known: IdMap, what: str) -> None:
    """Count the ids that will be ignored. A known id in another spelling is refused: it was meant to have an effect."""
    distinct = ids.drop_duplicates()
    unknown = distinct[known.rows_of(distinct) < 0]
    for text, row in zip(unknown, known.rows_of([_respelt(text) for text in unknown]), strict=True):
        if row >= 0:
            raise RayclsError(f"Among the {what}, {text!a} is unknown, but the model has {_respelt(text)!a}. Use that.")
    if len(unknown):
        log.warning(
            "Note: %s that the model does not know, ignored: %s of %s, such as %r. Its own ids look like %r.",
            *(what, f"{len(unknown):,}", f"{len(distinct):,}", unknown.iloc[0][:40], known.ids[0].as_py()[:40]),
        )


def _respelt(text: str) -> str:
    """Undoes what exports do to ids: 12 as 12.0 or 1.2e+01, and other code points for the same letters."""
    is_whole_float = re.fullmatch(r"[0-9]+\.[0-9]+([eE]\+?[0-9]+)?", text) and float(text).is_integer()
    return f"{float(text):.0f}" if is_whole_float else unicodedata.normalize("NFKC", text)


def _nothing(rows: int, columns: int) -> sparse.csr_array:
    return sparse.csr_array((rows, columns), dtype=np.float32)
