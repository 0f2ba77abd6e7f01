"""Similar items, and people to befriend. A model without a view of its own gets the cosine of the interactions."""

import numpy as np
from scipy import sparse

from raycls.data.dataset import row_counts
from raycls.models.retrieval import Query, Scored, contains, entries_of
from raycls.ops.degrees import normalise
from raycls.recommender.ranking import Ranker


def similar_items(ranker: Ranker, items: np.ndarray, k: int) -> Scored:
    """Return the `k` other items that are most like each of `items`."""
    found = ranker.retriever.similar_items(items, k)
    if found is None:
        by_item = ranker.profiles.liked.T.tocsr()
        found = _cosines(by_item[items], by_item)
    return found.take((found.items != items[found.people]) & (found.scores > 0)).best(k)


def similar_users(ranker: Ranker, query: Query, k: int) -> Scored:
    """Return the `k` users who are most like each person, and are not yet their friends."""
    found = ranker.retriever.similar_users(query, k + 1 + row_counts(query.friends).max(initial=0))
    if found is None:
        found = _cosines(query.items, ranker.profiles.liked)
    is_known = (found.items == query.rows[found.people]) | contains(query.friends, found.people, found.items)
    # The profiles hold no links to users without items, so one of those might be a friend already.
    return found.take(~is_known & (found.scores > 0) & ranker.profiles.was_trained(found.items)).best(k)


def _cosines(some: sparse.csr_array, everyone: sparse.csr_array) -> Scored:
    product = (normalise(some, 0.5, 0) @ normalise(everyone, 0.5, 0).T).tocsr()
    return Scored(*entries_of(product), product.data)
