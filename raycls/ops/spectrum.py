"""The low-rank view of the interactions."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from raycls.ops.sparse import normalise

DENSE_ENTRIES = 2**20
"""A smaller matrix is solved whole. ARPACK can run out of directions on it, and then restarts from an unseeded one."""
EXACT_PAIRS = 3_000_000
"""On more pairs ARPACK would take minutes to tell apart values that are nearly equal, which a low-rank view can mix."""


def top_singular_vectors(
    interactions: sparse.csr_array, rank: int, item_power: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Left vectors [users, rank] and values of the normalised matrix's columns for items with several users."""
    shared = normalise(interactions, 0.5, item_power)[:, interactions.sum(axis=0) > 1].astype(np.float64)
    rank = min(rank, min(shared.shape) - 1)
    if rank < 1:
        return np.zeros((shared.shape[0], 0)), np.zeros(0)
    if np.prod(shared.shape) <= DENSE_ENTRIES:
        vectors, values, _ = np.linalg.svd(shared.toarray(), full_matrices=False)
        return vectors[:, :rank], values[:rank]
    vectors, values, _ = svds(shared, rank, tol=0 if shared.nnz < EXACT_PAIRS else 0.1, rng=np.random.default_rng(0))
    return vectors, values
