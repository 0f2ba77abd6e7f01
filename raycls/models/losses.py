"""What a loss is given, and the two ranking losses that models share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from raycls.ops.collectives import Routed
from raycls.ops.losses import log_sum_exp_dots
from raycls.ops.process_group import ProcessGroup


@dataclass(frozen=True)
class Embeddings:
    """A propagation's result."""

    users: Sequence[Tensor]
    """One or more [users, columns] views, which `head` turns into one vector a user."""
    items: Tensor
    """[items asked for, columns]"""
    side: Sequence[Tensor] = ()
    """[users, columns] views for `side_loss`."""


@dataclass(frozen=True)
class WorkerShare:
    """The part of a batch that one worker scores in the shared losses: some users, with all their rows."""

    owners: Tensor
    """For each of its rows, the user's place among its users."""
    row_counts: Tensor
    weights: Tensor
    """For each of its users, the weight of one of their rows. The batch's rows weigh 1 in all."""
    seen_negatives: Tensor
    """Flat positions in [its users, shared negatives] of the items that the user has, which are no negatives."""


@dataclass(frozen=True)
class Batch:
    """A step's rows, sorted by user. Users and items are row numbers, on the model's device."""

    users: Tensor
    """Each row's user."""
    positives: Tensor
    """Each row's item."""
    negatives: Tensor
    """For each row, a uniformly drawn item that its user does not have."""
    edges: Tensor
    """Each row's place among the entries of `data.interactions`."""
    shared_negatives: Tensor
    """The items against which the softmax loss sets every user. Under the BPR loss there are none."""
    shared_offsets: Tensor
    """For each shared negative, the log of how many of the `rivals` it stands for."""
    items: Tensor
    """What the shared loss needs propagated: the positives, then `negatives` or `shared_negatives`."""
    distinct_users: Tensor
    """Each user once."""
    owners: Tensor
    """For each row, its user's place in `distinct_users`."""
    starts: Tensor
    """For each of `distinct_users`, their first row."""
    side_users: Tensor
    """The users that `side_loss` is given: all of `distinct_users`, or a sample if the model sets `side_users`."""
    epoch: int
    """Counted from 1."""
    step: int
    """Counted from 0 in each epoch."""
    group: ProcessGroup
    users_by_worker: list[int]
    rows_by_worker: list[int]
    mine: WorkerShare

    def split(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the positives' and the negatives' rows of `items`, which has a row for each of `self.items`."""
        positives, negatives = items.split([len(self.positives), len(items) - len(self.positives)])
        return positives, negatives


Staged = tuple[list[Routed], Callable[..., Tensor]]
"""The item rows that workers must exchange, and what makes a worker's part of the loss from its users and those."""


def bpr_loss(items: Tensor, batch: Batch) -> Staged:
    """Stage the weighted mean of softplus(negative's score - positive's score)."""
    (positives, negatives), mine = batch.split(items), batch.mine

    def finish(users: Tensor, margins: Tensor) -> Tensor:
        return F.softplus((users.index_select(0, mine.owners) * margins).sum(1)) @ mine.weights[mine.owners]

    return [(negatives - positives, batch.rows_by_worker)], finish


def softmax_loss(items: Tensor, batch: Batch) -> Staged:
    """Stage the weighted mean of log(1 + rivals · mean exp(negative's score - the user's mean positive score))."""
    mine = batch.mine
    # Only the mean of a user's positives counts, so they are added up before the workers exchange them.
    summed, negatives = _SumByOwner.apply(items, batch)

    def finish(users: Tensor, summed: Tensor, negatives: Tensor) -> Tensor:
        against = log_sum_exp_dots(users, negatives, batch.shared_offsets, mine.seen_negatives)
        return F.softplus(against - (users * summed).sum(1) / mine.row_counts) @ (mine.weights * mine.row_counts)

    return [(summed, batch.users_by_worker), (negatives, None)], finish


class _SumByOwner(torch.autograd.Function):
    """Each user's sum of positives, and the negatives. Autograd would scatter the one and then copy both."""

    @staticmethod
    def forward(ctx: Any, items: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        ctx.owners, (positives, negatives) = batch.owners, batch.split(items)
        rows = torch.arange(len(positives), device=items.device)
        return F.embedding_bag(rows, positives.detach().contiguous(), batch.starts, mode="sum"), negatives.clone()

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor, of_negatives: Tensor) -> tuple[Tensor, None]:
        gradient = of_sums.new_empty(len(ctx.owners) + len(of_negatives), of_sums.shape[1])
        torch.index_select(of_sums, 0, ctx.owners, out=gradient[: len(ctx.owners)])
        gradient[len(ctx.owners) :] = of_negatives
        return gradient, None
