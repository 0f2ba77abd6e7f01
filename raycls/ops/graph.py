"""Propagation over the interaction graph, carried out among the users.

With R the weighted users × items matrix, user layer l is R Rᵀ times user layer l - 2, and item layer l is Rᵀ times
user layer l - 1. So the item table is read once, and no layer over the whole catalogue is formed. Many items have
one user, and add only to the diagonal of R Rᵀ; the products run over the other, shared items.
"""

import copy
import platform
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raycls.ops.sparse import Operator

PRIVATE_SHARE = 0.3
"""With fewer items of one user than this, setting them apart costs more passes over the users than it saves."""
COPIED_EDGES = 3_000_000
"""Up to here a second copy of the graph, with its items in a faster order, is worth its memory."""
HALVED_USERS = 10_000
"""From here on the users' table outgrows a core's cache, and a sparse product waits for memory."""


class InteractionGraph:
    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        users, items = matrix.tocoo().coords
        degrees = np.bincount(items, minlength=matrix.shape[1])
        is_shared = (degrees > 1) | (np.count_nonzero(degrees <= 1) < PRIVATE_SHARE * len(degrees))
        private_edges, self._has_private = np.flatnonzero(~is_shared[items]), not is_shared.all()
        is_copied = self._has_private or matrix.nnz < COPIED_EDGES
        shared = _in_runs_by_size(np.flatnonzero(is_shared), degrees) if is_copied else np.arange(len(degrees))

        # Where `to_items` finds each item: a shared item has a row of its own, a private one takes its user's.
        source = np.zeros(len(degrees), np.int64)
        source[shared] = np.arange(len(shared))
        source[items[private_edges]] = len(shared) + users[private_edges]
        only_edge = np.full(len(degrees), -1)
        only_edge[items[private_edges]] = private_edges

        self._all = self._shared = Operator.of(matrix, device)
        self._shared_edges: Tensor | None = None
        if is_copied:
            edges = np.arange(matrix.nnz, dtype=np.int32)
            numbered = sparse.csr_array((edges, matrix.indices, matrix.indptr), shape=matrix.shape)
            of_shared = numbered[:, shared].sorted_indices()
            self._shared_edges = torch.tensor(of_shared.data, device=device)
            self._shared = Operator.of(of_shared, device).reweighted(self._all.weights[self._shared_edges])
        self._source, self._only_edge, self._is_shared, self._private_edges, self._private_users = (
            torch.tensor(array, device=device)
            for array in (source, only_edge, is_shared, private_edges, users[private_edges].astype(np.int64))
        )
        self._users = matrix.shape[0]
        self._set_diagonal()

    def _set_diagonal(self) -> None:
        squares = self.weights.index_select(0, self._private_edges).square()
        self._diagonal = squares.new_zeros(self._users).index_add_(0, self._private_users, squares)[:, None]

    @property
    def weights(self) -> Tensor:
        """The weight of each interaction, in the order of the matrix's entries."""
        return self._all.weights

    def reweighted(self, weights: Tensor) -> Self:
        """Return the graph with other weights, to which propagation passes a gradient."""
        graph = copy.copy(self)
        graph._all, edges = self._all.reweighted(weights), self._shared_edges
        graph._shared = graph._all if edges is None else self._shared.reweighted(weights[edges])
        graph._set_diagonal()
        return graph

    def without(self, edges: Tensor) -> Self:
        """The graph with these edges hidden, and the others scaled up to make good their share."""
        kept = torch.ones_like(self.weights).index_fill_(0, edges, 0)
        return self.reweighted(self.weights * kept / kept.mean().clamp(min=1e-6))

    def from_items(self, table: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """R · table, and the table's own rows for `items`."""
        return self._all.product_and_rows(table, items)

    def through_items(self, users: Tensor) -> Tensor:
        """R Rᵀ · users."""
        shared = self._shared @ (self._shared.T @ users)
        return shared.add_(self._diagonal * users) if self._has_private else shared

    def to_items(self, users: Tensor, items: Tensor) -> Tensor:
        """The rows of Rᵀ · users for `items`."""
        if not self._has_private:
            return (self._shared.T @ users).float().index_select(0, self._source.index_select(0, items))
        source, only_edge, is_shared = (
            by_item.index_select(0, items) for by_item in (self._source, self._only_edge, self._is_shared)
        )
        only_edge, has_edge = only_edge.clamp(min=0), only_edge >= 0
        sources = torch.cat([self._shared.T @ users, users]).float().index_select(0, source)
        return sources * torch.where(is_shared, 1, self.weights.index_select(0, only_edge) * has_edge)[:, None]

    def layer_mean(
        self, user_table: Tensor, item_table: Tensor, items: Tensor, layers: int, layer_zero: bool
    ) -> tuple[Tensor, Tensor]:
        """LightGCN's mean over layers for all users and for `items`. Without layer 0 the divisor stays layers + 1."""
        share, is_few = 1 / (layers + 1), self._has_private or len(items) < len(item_table) // 2
        user_table = user_table.to(dtype := training_dtype(self._all, user_table))
        first, own_rows = self._all.product_and_rows(*((item_table, items) if is_few else (item_table.to(dtype), None)))
        user_layers = [user_table, first.to(dtype)]
        while len(user_layers) <= layers:
            user_layers.append(self.through_items(user_layers[-2]))
        inner = sum(user_layers[1:-1], user_table) * share  # layers 0 to L - 1
        users = torch.add(inner, user_layers[-1], alpha=share).float()
        if not layer_zero:
            return users.sub_(user_table, alpha=share), self.to_items(inner, items)
        if is_few:
            return users, self.to_items(inner, items).add_(own_rows, alpha=share)
        # With more rows asked for than there are items, it is cheaper to finish the catalogue and gather once.
        return users, (self._all.T @ inner).float().add_(item_table, alpha=share).index_select(0, items)


def _in_runs_by_size(items: np.ndarray, sizes: np.ndarray, runs: int = 16) -> np.ndarray:
    """Neighbouring rows of equal length keep the product's branches predictable; equal runs keep its threads even."""
    ordered = items[np.argsort(sizes[items], kind="stable")]
    return np.concatenate([ordered[start::runs] for start in range(runs)])


def power_mean(operator: Operator, table: Tensor, layers: int) -> Tensor:
    """The mean of operator^l · table for l from 0 to `layers`, by Horner's rule."""
    total = share = table.to(training_dtype(operator, table)) * (1 / (layers + 1))
    for _ in range(layers):
        total = (operator @ total).add_(share)
    return total.float()


def training_dtype(operator: Operator, table: Tensor) -> torch.dtype:
    """Return what a propagation stores its layers in. On a large graph, bfloat16 makes a product twice as fast.

    The products still add up in float32, as does all that is scored. Only x86 has the fast kernel.
    """
    is_training = table.requires_grad and torch.is_grad_enabled() and not operator.weights.requires_grad
    is_faster = len(table) >= HALVED_USERS and table.is_cpu and platform.machine() == "x86_64"
    return torch.bfloat16 if is_training and is_faster else torch.float32
