"""What a person is given when the model has nothing to say: their friends' items, and the popular ones."""

from dataclasses import dataclass

import numpy as np

from raycls.data.dataset import row_counts
from raycls.models.retrieval import Query, Scored, entries_of
from raycls.recommender.profiles import Profiles, rows_or_nothing

CROWD_WORTH = 5
"""Everyone else together counts as this many friends."""


def friends_items(profiles: Profiles, query: Query) -> tuple[np.ndarray, np.ndarray]:
    """Return each item of each friend, as the key `person << 32 | item` and the friend's row, sorted by key."""
    people, friends = entries_of(query.friends)
    links, items = entries_of(rows_or_nothing(profiles.liked, friends))
    keys = people[links] << 32 | items
    order = np.argsort(keys, kind="stable")
    return keys[order], friends[links[order]]


def key_ranges(keys: np.ndarray, people: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each pair starts and stops among the keys of `friends_items`."""
    wanted = people.astype(np.int64) << 32 | items
    return np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, "right")


@dataclass(frozen=True)
class Fallback:
    """Scores an item by the share of a person's friends who have it, drawn towards the share of everyone who does."""

    profiles: Profiles

    def retrieve(self, query: Query, k: int) -> Scored:
        keys, popular = friends_items(self.profiles, query)[0], self.profiles.popular.retrieve(query, k)
        pairs = np.union1d(keys, popular.people << 32 | popular.items)
        people, items = pairs >> 32, pairs & 0xFFFFFFFF
        return Scored(people, items, self._shares(keys, query, people, items))

    def score(self, query: Query, people: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._shares(friends_items(self.profiles, query)[0], query, people, items)

    def _shares(self, keys: np.ndarray, query: Query, people: np.ndarray, items: np.ndarray) -> np.ndarray:
        starts, stops = key_ranges(keys, people, items)
        votes = (stops - starts).astype(np.float32) + CROWD_WORTH * self.profiles.popular.items[items]
        return votes / (row_counts(query.friends)[people] + CROWD_WORTH).astype(np.float32)
