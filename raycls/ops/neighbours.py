"""The product of two sparse matrices, of which only part of each row is ever held."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

BLOCK_ENTRIES = 2**24


def pruned_product(
    left: sparse.csr_array,
    right: sparse.csr_array,
    weigh: Callable[[sparse.csr_array, slice], sparse.sparray],
    keep: int | None = None,
) -> sparse.csr_array:
    """Return `left @ right`, a block of rows at a time.

    Args:
        left: A matrix.
        right: Another.
        weigh: Turns a block of the product, and its rows, into the entries that count.
        keep: How many of each row's largest entries stay. A tie goes to the lower column.
    """
    work = (left @ np.diff(right.indptr).astype(float)).clip(max=right.shape[1]).cumsum()
    cuts = [0, *np.flatnonzero(np.diff(work // BLOCK_ENTRIES)) + 1, left.shape[0]]
    blocks = []
    for rows in (slice(*ends) for ends in pairwise(cuts)):
        block = weigh(left[rows] @ right, rows).tocsr().astype(np.float32)
        for start, stop in pairwise(block.indptr if keep else ()):
            if keep and stop - start > keep:
                values, columns = block.data[start:stop], block.indices[start:stop]
                values[values < np.partition(values, -keep)[-keep]] = 0
                rest = np.flatnonzero(values)
                values[rest[np.lexsort((columns[rest], -values[rest]))[keep:]]] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())  # the copy lets go of the room that the dropped entries had
    return sparse.vstack(blocks, format="csr").sorted_indices()
