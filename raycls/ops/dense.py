"""The large dense products and solves."""

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F


def dots(rows: Tensor, others: Tensor, offsets: Tensor | None = None) -> Tensor:
    """`rows @ others.T + offsets`, outside autograd.

    torch gives such products to MKL, which runs at under half of oneDNN's speed on AMD processors.
    """
    fits_onednn = rows.is_cpu and rows.dtype == torch.float32 and rows.numel() and others.numel()
    if fits_onednn and torch.backends.mkldnn.is_available():
        offsets = None if offsets is None else offsets.contiguous()  # oneDNN ignores their stride
        return torch.ops.mkldnn._linear_pointwise(rows.detach(), others.detach(), offsets, "none", [], "")
    return F.linear(rows.detach(), others.detach(), offsets)


def ridge_inverse(rows: sparse.csr_array, penalty: float, device: torch.device) -> Tensor:
    """Return (X Xᵀ / λ + I)⁻¹ for the matrix X of `rows`. It holds two such matrices at its peak."""
    count, transposed = rows.shape[0], rows.T.tocsr()
    system = torch.empty(count, count, device=device)
    for start in range(0, count, 1024):
        block = (rows[start : start + 1024] @ transposed).toarray() / penalty
        system[start : start + 1024] = torch.from_numpy(block).to(device)
    system.diagonal().add_(1)
    system = torch.linalg.cholesky(system)
    return torch.cholesky_inverse(system).T.contiguous()  # symmetric, and LAPACK leaves it column-major
