"""The tensors that the workers of one run exchange."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from raycls.ops.process_group import ProcessGroup

Routed = tuple[Tensor, list[int] | None]
"""Rows, and how many of them go to each worker in turn. None gives every worker all of them."""


def all_reduce(group: ProcessGroup, tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its sum over the workers."""
    if group.size == 1 or not (tensors := list(tensors)):
        return
    flat = torch.cat([tensor.ravel() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor))


def all_to_all(group: ProcessGroup, parts: Sequence[Routed], width: int | None) -> list[Tensor]:
    """Return this worker's rows of each part, with all their columns. Gradients flow back the same way.

    Args:
        group: The workers, which trade all parts in one message.
        parts: The rows, in this worker's columns.
        width: The number of columns that the workers divide, or None if each has them all.
    """
    if group.size == 1:
        return [rows for rows, _ in parts]
    pieces = [[rows] * group.size if sizes is None else rows.split(sizes) for rows, sizes in parts]
    mine = [piece[group.rank] for piece in pieces]
    if width is None:
        return mine
    outgoing = torch.cat([piece[rank] for rank in range(group.size) for piece in pieces])
    sent = [outgoing.shape[1] * sum(len(piece[rank]) for piece in pieces) for rank in range(group.size)]
    lengths, widths = [len(rows) for rows in mine], group.sizes(width)
    received = [sum(lengths) * their_columns for their_columns in widths]
    blocks = _AllToAll.apply(outgoing.ravel(), sent, received).split(received)
    del outgoing
    joined = torch.cat([block.view(-1, wide) for block, wide in zip(blocks, widths, strict=True)], dim=1)
    return list(joined.split(lengths))


def join_columns(group: ProcessGroup, table: Tensor, width: int | None) -> Tensor:
    """Return the whole of a table whose `width` columns are divided."""
    return all_to_all(group, [(table, None)], width)[0]


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outgoing: Tensor, sent: list[int], received: list[int]) -> Tensor:
        ctx.sizes = received, sent
        incoming = outgoing.new_empty(sum(received))
        dist.all_to_all_single(incoming, outgoing.contiguous(), received, sent)
        return incoming

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _AllToAll.apply(gradient, *ctx.sizes), None, None
