"""Losses over dot products."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

LOG2_E = 1 / math.log(2)


class _LogSumExpDots(torch.autograd.Function):
    """Works in place on the one [queries, keys] matrix; autograd's version makes five.

    It works in base 2, as torch's `exp` takes four times as long as `exp2` on AMD processors.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, offsets: Tensor | None) -> Tensor:
        dots = F.linear(queries, keys * LOG2_E, None if offsets is None else offsets * LOG2_E)
        peak = dots.amax(1, keepdim=True)
        exponentials = dots.sub_(peak).exp2_()
        total = exponentials.sum(1, keepdim=True)
        ctx.save_for_backward(queries, keys, exponentials, total)
        return (peak / LOG2_E + total.log()).squeeze(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, keys, exponentials, total = ctx.saved_tensors
        scale = gradient[:, None] / total
        return (exponentials @ keys).mul_(scale), exponentials.T @ (queries * scale), None


def log_sum_exp_dots(queries: Tensor, keys: Tensor, offsets: Tensor | None = None) -> Tensor:
    """`torch.logsumexp(queries @ keys.T + offsets, 1)`, with a constant offset for each key."""
    return _LogSumExpDots.apply(queries, keys, offsets)


def info_nce(first: Tensor, second: Tensor, temperature: float, rows: slice = slice(None)) -> Tensor:
    """What `rows` add to the mean contrastive loss on cosines: row i of `first` should pick out row i of `second`."""
    anchors, others = F.normalize(first[rows]) / temperature, F.normalize(second)
    return (log_sum_exp_dots(anchors, others) - (anchors * others[rows]).sum(1)).sum() / len(first)
