"""An epoch's samples as batches on the device. All that needs the host is worked out here, outside the step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raycls.data.dataset import row_counts
from raycls.data.sampling import SHARDS, Sampler
from raycls.models.base import GradientModel, GradientSettings
from raycls.ops.process_group import Team
from raycls.ops.sparse import inverse_power


@dataclass(frozen=True)
class Batch:
    """A step's rows, sorted by user. Every worker has all of them, and scores those of its share of the users."""

    edges: Tensor
    positives: Tensor
    negatives: Tensor
    shared_negatives: Tensor
    shared_offsets: Tensor
    """For each shared negative, the log of how many of the `rivals` it stands for."""
    users: Tensor
    """Each user once."""
    owners: Tensor
    """For each row, its user's place in `users`."""
    side_users: Tensor
    users_by_worker: list[int]
    rows_by_worker: list[int]
    my_users: Tensor
    my_owners: Tensor
    """For each of this worker's rows, its user's place in `my_users`."""
    my_row_counts: Tensor
    my_weights: Tensor
    """For each of `my_users`, the weight of one of their rows. The batch's rows weigh 1 in all."""
    my_seen_negatives: Tensor
    """Flat positions in [my_users, shared_negatives] of the items that the user has, which are no negatives."""
    user_penalties: Tensor
    """For each user and each item, the weight of ½‖row‖² in this step."""
    item_penalties: Tensor


def make_sampler(interactions: sparse.csr_array, settings: GradientSettings, seed: int) -> Sampler:
    steps = settings.steps_per_epoch or math.ceil(interactions.nnz / settings.batch_size)
    draws_per_user = interactions.nnz / np.count_nonzero(row_counts(interactions))
    return Sampler(seed, interactions.shape[1], steps, draws_per_user if settings.sampling == "users" else None)


class Batcher:
    def __init__(self, model: GradientModel, team: Team) -> None:
        self.model, self.team = model, team
        interactions = model.data.interactions
        self.edge_users, self.edge_items = (index.astype(np.int64) for index in interactions.tocoo().coords)
        self.audiences = interactions.T.tocsr()
        self.user_weights = inverse_power(row_counts(interactions), model.settings.user_balance)
        share, audience = model.settings.popular_negatives, interactions.sum(axis=0)
        self.item_offsets = -np.log(1 - share + share * audience / audience.mean())

    def batches(self, epoch: int, steps: np.ndarray, edges: np.ndarray, negatives: np.ndarray) -> Iterator[Batch]:
        rng = np.random.default_rng([self.model.context.seed, epoch, SHARDS])  # a stream that no shard has
        order = np.argsort(steps.astype(np.min_scalar_type(steps.max())), kind="stable")  # narrow keys sort by radix
        for rows in np.split(order, np.bincount(steps).cumsum()[:-1]):
            if len(rows):
                yield self._batch(edges[rows].astype(np.int64), negatives[rows].astype(np.int64), rng)

    def _batch(self, edges: np.ndarray, negatives: np.ndarray, rng: np.random.Generator) -> Batch:
        settings = self.model.settings
        row_users, positives = self.edge_users[edges], self.edge_items[edges]
        is_first = np.diff(row_users, prepend=-1) > 0
        users, owners = row_users[is_first], is_first.cumsum() - 1
        row_cuts = np.searchsorted(owners, self.team.cuts(len(users))).tolist()
        my_users, my_rows = self.team.share(len(users)), slice(*row_cuts[self.team.rank : self.team.rank + 2])
        weights, sizes = self.user_weights[users], np.bincount(owners).astype(np.float32)
        user_count, item_count = self.model.data.interactions.shape

        def sample(values: np.ndarray, size: int) -> np.ndarray:
            return rng.choice(values, min(size, len(values)), replace=False, shuffle=False)

        def penalties(drawn: np.ndarray, rows: int) -> np.ndarray:
            draws = np.bincount(drawn, minlength=rows).astype(np.float32)
            return draws * (settings.l2 / len(edges)) + settings.weight_decay / len(self.edge_users)

        count = min(settings.shared_negatives, len(edges)) if settings.loss == "softmax" else 0
        popular = round(count * settings.popular_negatives)
        shared = np.r_[rng.choice(self.edge_items, popular), sample(negatives, count - popular)]

        return Batch(
            edges=self._put(edges),
            positives=self._put(positives),
            negatives=self._put(negatives),
            shared_negatives=self._put(shared),
            shared_offsets=self._put(self.item_offsets[shared] + math.log(settings.rivals / max(count, 1))),
            users=self._put(users),
            owners=self._put(owners),
            side_users=self._put(sample(users, self.model.side_users)),
            users_by_worker=self.team.sizes(len(users)),
            rows_by_worker=[stop - start for start, stop in pairwise(row_cuts)],
            my_users=self._put(users[my_users]),
            my_owners=self._put(owners[my_rows] - my_users.start),
            my_row_counts=self._put(sizes[my_users]),
            my_weights=self._put(weights[my_users] / (weights * sizes).sum()),
            my_seen_negatives=self._put(self._seen(users[my_users], shared)),
            user_penalties=self._put(penalties(row_users, user_count)),
            item_penalties=self._put(penalties(np.r_[positives, negatives], item_count)),
        )

    def _seen(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not len(items):
            return items
        columns, rows = self.audiences[items][:, users].tocoo().coords
        return rows.astype(np.int64) * len(items) + columns

    def _put(self, array: np.ndarray) -> Tensor:
        device, tensor = self.model.context.device, torch.from_numpy(array)
        return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
