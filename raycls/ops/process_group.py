"""All that the workers of one run exchange. With one worker, nothing."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

Dealt = tuple[Tensor, list[int] | None]
"""Rows, and how many of them go to each worker in turn. None gives every worker all of them."""


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls) -> Self:
        if dist.get_backend() == "gloo":
            _let_threads_finish()
        return cls(dist.get_rank(), dist.get_world_size())

    def cuts(self, count: int) -> list[int]:
        return [count * rank // self.size for rank in range(self.size + 1)]

    def sizes(self, count: int) -> list[int]:
        return [stop - start for start, stop in pairwise(self.cuts(count))]

    def share(self, count: int) -> slice:
        """This worker's part of `count` things."""
        return slice(*self.cuts(count)[self.rank : self.rank + 2])

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the workers."""
        if self.size == 1 or not (tensors := list(tensors)):
            return
        flat = torch.cat([tensor.ravel() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def deal(self, parts: Sequence[Dealt], width: int) -> list[Tensor]:
        """This worker's rows of each part, `width` wide. Gradients flow back the same way.

        Where each worker holds only its share of the columns, they trade all parts in one message.
        """
        if self.size == 1:
            return [rows for rows, _ in parts]
        pieces = [[rows] * self.size if sizes is None else rows.split(sizes) for rows, sizes in parts]
        mine = [piece[self.rank] for piece in pieces]
        columns = mine[0].shape[1]
        if columns == width:
            return mine
        outgoing = torch.cat([piece[rank] for rank in range(self.size) for piece in pieces])
        sent = [columns * sum(len(piece[rank]) for piece in pieces) for rank in range(self.size)]
        lengths, widths = [len(rows) for rows in mine], self.sizes(width)
        received = [sum(lengths) * their_columns for their_columns in widths]
        blocks = _AllToAll.apply(outgoing.ravel(), sent, received).split(received)
        joined = torch.cat([block.view(-1, wide) for block, wide in zip(blocks, widths, strict=True)], dim=1)
        return list(joined.split(lengths))

    def join_columns(self, table: Tensor, width: int) -> Tensor:
        """The whole of a table whose columns may be divided."""
        return self.deal([(table, None)], width)[0]


def _let_threads_finish() -> None:
    """On Linux, stop a waking thread from displacing a running one.

    Gloo's network thread otherwise displaces the sender and spins on its lock, which doubles an exchange's time when
    every core is busy.
    """
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has ended, or a sandbox forbids it
            os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))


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
