"""Sparse × dense products through `embedding_bag`, which is about three times as fast as torch's CSR product."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from raycls.ops.degrees import inverse_power, normalise

__all__ = ["Csr", "Operator", "inverse_power", "normalise"]


@dataclass(frozen=True)
class Csr:
    offsets: Tensor
    columns: Tensor
    weights: Tensor

    @classmethod
    def of(cls, matrix: sparse.sparray, device: torch.device) -> Self:
        matrix = matrix.tocsr()
        offsets, columns = (torch.tensor(a, dtype=torch.int32, device=device) for a in (matrix.indptr, matrix.indices))
        return cls(offsets, columns, torch.tensor(matrix.data, device=device))

    def __matmul__(self, dense: Tensor) -> Tensor:
        """The product, outside autograd."""
        table = dense.detach().contiguous()
        return F.embedding_bag(
            self.columns, table, self.offsets, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )

    def reweighted(self, edge_weights: Tensor) -> Self:
        """For a matrix whose entries are edge numbers: the same matrix holding those edges' weights."""
        return replace(self, weights=edge_weights.index_select(0, self.weights))

    def select_rows(self, rows: Tensor) -> Self:
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        offsets = F.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(sizes)
        entries = shifts + torch.arange(len(shifts), device=shifts.device)
        return type(self)(offsets, self.columns[entries], self.weights[entries])


@dataclass(frozen=True)
class Operator:
    """A constant sparse matrix in autograd. It keeps its transpose, so backward is a product too and stores nothing."""

    matrix: Csr
    transposed: Csr

    @classmethod
    def of(cls, matrix: sparse.csr_array, device: torch.device) -> Self:
        return cls(Csr.of(matrix, device), Csr.of(matrix.T, device))

    @property
    def T(self) -> Self:
        return type(self)(self.transposed, self.matrix)

    def reweighted(self, edge_weights: Tensor) -> Self:
        return type(self)(self.matrix.reweighted(edge_weights), self.transposed.reweighted(edge_weights))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)

    def product_and_rows(self, dense: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """`self @ dense` and `dense[rows]`, with one gradient the size of `dense` instead of two and their sum."""
        return _ProductAndRows.apply(self, dense, rows)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, dense: Tensor) -> Tensor:
        ctx.operator = operator
        return operator.matrix @ dense

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.operator.transposed @ gradient


class _ProductAndRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, dense: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.operator, ctx.rows = operator, rows
        ctx.set_materialize_grads(False)
        return operator.matrix @ dense, dense.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, of_product: Tensor, of_rows: Tensor | None) -> tuple[None, Tensor, None]:
        gradient = ctx.operator.transposed @ of_product
        return None, gradient if of_rows is None else gradient.index_add_(0, ctx.rows, of_rows), None
