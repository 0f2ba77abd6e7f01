"""Random graphs with the degrees of a given one: the null model for "do these links carry signal?"."""

import numpy as np

SWAPS_PER_LINK = 10


def rewire(links: np.ndarray, seed: int) -> np.ndarray:
    """Shuffle distinct undirected [links, 2] by double-edge swaps, (a, b), (c, d) -> (a, d), (c, b).

    Every node keeps its degree. Row i of the result descends from row i of `links`, so weights can travel with it.
    """
    rng = np.random.default_rng(seed)
    links = np.sort(links.astype(np.int64), axis=1)
    half, nodes = len(links) // 2, links.max(initial=0) + 1
    for _ in range(2 * SWAPS_PER_LINK):  # a round pairs up all links and tries their swaps at once
        paired = rng.permutation(len(links))[: 2 * half].reshape(2, half)
        a, b = links[paired[0]].T
        c, d = rng.permuted(links[paired[1]], axis=1).T
        proposed = np.sort(np.stack([np.column_stack([a, d]), np.column_stack([c, b])]), axis=2)  # [2, half, 2]
        keys = np.concatenate([proposed.reshape(-1, 2), links]) @ [nodes, 1]
        _, which, count = np.unique(keys, return_inverse=True, return_counts=True)
        is_new = (count[which[: 2 * half]] == 1).reshape(2, half)
        accepted = (is_new & (proposed[..., 0] != proposed[..., 1])).all(axis=0)
        links[paired[:, accepted]] = proposed[:, accepted]
    return links
