"""The large dense products: of the softmax loss, and of ranking."""

import torch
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
