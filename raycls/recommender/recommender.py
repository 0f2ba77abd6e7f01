"""Lists of items under the user's own ids, a block of users at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from raycls.data.dataset import row_counts
from raycls.data.files import Source
from raycls.data.layout import Layout
from raycls.data.readers.values import given_ids
from raycls.errors import RayclsError
from raycls.models.scorers import TIE_BREAK, SameForAll, Scorer
from raycls.ops.memory import releasing_memory
from raycls.ops.topk import top_items, user_blocks
from raycls.recommender.findings import Findings
from raycls.recommender.folder import save_model
from raycls.recommender.profiles import Audience, note_unknown
from raycls.storage import Place

SCHEMA = pa.schema(
    {"user": pa.string(), "rank": pa.int64(), "item": pa.string(), "score": pa.float32(), "source": pa.string()}
)
SOURCES = np.array(["popular", "items", "friends", "items+friends", "model"])
FROM_ITEMS, FROM_FRIENDS, FROM_MODEL = 1, 2, 4
"""A source's position is the sum of what it draws on."""
NO_ROWS = np.empty(0, np.int64)
CROWD_WORTH = 5
"""Where friends' items are simply counted, everyone else together counts as this many friends."""


@dataclass(frozen=True)
class Recommender:
    """A fitted model, with all that is needed to serve it."""

    scorer: Scorer = field(repr=False)
    audience: Audience = field(repr=False)
    findings: Findings
    """What was compared and chosen, and what friends added. Print it."""

    def save(self, folder: Place) -> None:
        """Write a folder for `raycls.load`, in place of the model that is there. No other folder is overwritten."""
        save_model(folder, self.scorer, self.audience, self.findings)

    def recommend(self, users: Iterable[Any] | None = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """`user`, `rank`, `item`, `score` and `source`, with ids as text. It takes the options of `stream`."""
        return pa.concat_tables([SCHEMA.empty_table(), *self.stream(users, n, **options)]).to_pandas()

    def stream(
        self,
        users: Iterable[Any] | None = None,
        n: int = 10,
        *,
        exclude: Iterable[Any] = (),
        interactions: Source | None = None,
        friends: Source | None = None,
        **layout: Any,
    ) -> Iterator[pa.Table]:
        """The best `n` unseen items outside `exclude` for each of `users`, in bounded memory.

        `interactions` and `friends` add what training did not see. `users` then defaults to the people whom those are
        about, and otherwise to everyone known.
        """
        if n < 1:
            raise RayclsError(f"A list needs at least 1 item, not {n}.")
        audience, named = self.audience.with_newcomers(interactions, friends, Layout.parse(layout, "option"))
        if users is not None:
            wanted = _distinct_ids(users, "users")
        else:
            wanted = (audience.users if interactions is None and friends is None else named).ids
        audience = audience.including(wanted)
        unwanted = _distinct_ids(exclude, "exclude")
        note_unknown(unwanted, audience.items, "excluded items")
        excluded = audience.items.rows_of(unwanted)
        served = replace(self, audience=audience)
        blocks = user_blocks(audience.users.rows_of(wanted), len(audience.items))
        return (served._table(block, n, excluded[excluded >= 0]) for block in releasing_memory(blocks))

    def _table(self, user_rows: np.ndarray, n: int, excluded: np.ndarray) -> pa.Table:
        items, scores, sources = self.top_rows(user_rows, n, excluded)
        owners, places = np.nonzero(items >= 0)
        users, listed = self.audience.users.ids_of(user_rows[owners]), self.audience.items.ids_of(items[owners, places])
        return pa.table([users, places + 1, listed, scores[owners, places], SOURCES[sources[owners]]], schema=SCHEMA)

    def top_rows(self, user_rows: np.ndarray, n: int, excluded: np.ndarray = NO_ROWS) -> tuple[np.ndarray, ...]:
        """[users, n] item rows and scores as `top_items` gives them, and each user's position in `SOURCES`."""
        audience = self.audience
        has_friends = row_counts(audience.friends[user_rows]) > 0
        sources = (row_counts(audience.liked[user_rows]) > 0) * FROM_ITEMS + has_friends * FROM_FRIENDS
        if isinstance(self.scorer, SameForAll):  # which makes nothing of a newcomer's items and friends
            sources[:] = 0
        sources[audience.was_trained(user_rows)] = FROM_MODEL
        n = min(n, len(audience.items))
        items, scores = np.zeros((len(user_rows), n), np.int64), np.zeros((len(user_rows), n), np.float32)

        def rank(who: np.ndarray, block: Tensor) -> None:
            block[:, torch.tensor(excluded)] = -torch.inf
            items[who], scores[who] = top_items(block, audience.seen[user_rows[who]], n)

        if (who := sources == FROM_MODEL).any():
            rank(who, self.scorer.scores(user_rows[who]))
        if (who := (sources > 0) & (sources != FROM_MODEL)).any():
            rank(who, self.scorer.newcomer_scores(audience.liked[user_rows[who]], audience.friends[user_rows[who]]))
        # A list of zeros was either not made yet, or is of a user whom the model knows nothing about.
        if (who := np.all((np.abs(scores) <= TIE_BREAK) | (items < 0), axis=1)).any():
            rank(who, self._shares(user_rows[who]))
            sources[who] = has_friends[who] * FROM_FRIENDS
        return items, scores, sources

    def _shares(self, user_rows: np.ndarray) -> Tensor:
        """The share of a user's friends who have each item, drawn towards the share of everyone who does."""
        friends = self.audience.friends[user_rows]
        counts = (friends @ self.audience.liked[: friends.shape[1]]).toarray() + CROWD_WORTH * self.audience.item_shares
        return torch.from_numpy(counts / (row_counts(friends)[:, None] + CROWD_WORTH).astype(np.float32))


def _distinct_ids(values: Any, name: str) -> pd.Series:
    """Read as the ids in a frame are, so that 7 finds "7"."""
    return given_ids(values, name).unique().to_pandas()
