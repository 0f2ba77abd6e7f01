"""Each user's best items under social ridge, and the signals by which a ranker can tell them apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raycls.data.dataset import TrainingData, row_counts
from raycls.models.social.social_ridge import RidgeScorer
from raycls.ops.sparse import Csr, normalise
from raycls.ops.spectrum import top_singular_vectors

CPU = torch.device("cpu")
RANKS = (8, 32, 128)
"""Taste is viewed at three levels of detail."""
ITEM_POWER = 0.25
SHARPNESS = 8
"""How fast a user's vote fades as their taste turns away."""
NEGLIGIBLE = 1e-6
BLOCK_USERS = 128


@dataclass(frozen=True)
class Shortlists:
    items: Tensor
    """[users, length]"""
    ridge_scores: Tensor
    """[users, length], best first. A user with too few unseen items has seen ones at the end, which score -inf."""
    signals: Tensor
    """[users, length, signals], standardised. The first is ridge's score."""


def make_shortlists(data: TrainingData, ridge: RidgeScorer, length: int) -> Shortlists:
    evidence, users = Evidence(data, ridge), np.arange(data.interactions.shape[0])
    blocks = []
    for block in np.split(users, range(BLOCK_USERS, len(users), BLOCK_USERS)):
        scores = ridge.scores(block)
        scores[data.interactions[block].nonzero()] = -torch.inf
        best, items = scores.topk(min(length, scores.shape[1]))
        blocks.append((items, best, torch.stack([best.nan_to_num(neginf=0), *evidence.of(block, items)], dim=2)))
    items, ridge_scores, strengths = map(torch.cat, zip(*blocks, strict=True))

    tamed = torch.asinh(2 * strengths / strengths.abs().mean((0, 1)).clamp(min=1e-12))  # their tails are heavy
    of_users, of_items = _traits(data)
    signals = torch.cat([tamed, of_items[items], of_users[:, None].expand(*items.shape, -1)], dim=2)
    spread, mean = torch.std_mean(signals, (0, 1), correction=0)
    return Shortlists(items, ridge_scores, (signals - mean) / spread.clamp(min=1e-3))


@dataclass(frozen=True)
class TasteView:
    """A truncated SVD of the interactions."""

    basis: Tensor
    """[users, rank], with orthonormal columns."""
    users: Tensor
    items: Tensor
    """Both of unit length."""
    histories: Tensor
    """The mean of `items` over each user's own."""


def _taste_views(interactions: sparse.csr_array) -> Iterator[TasteView]:
    vectors, values = top_singular_vectors(interactions, max(RANKS), ITEM_POWER)
    # Vectors beyond the matrix's rank are arbitrary. A column of zeros gives data without any spectrum its views too.
    vectors, values = np.pad(vectors * (values > NEGLIGIBLE), ((0, 0), (0, 1))), np.append(values, 0)
    is_shared = interactions.sum(axis=0) > 1  # an item with one user only points back at that user
    audiences, histories = normalise(interactions, 0.5, 0).T, normalise(interactions[:, is_shared], 1, 0)
    for rank in RANKS:
        kept = np.argsort(-values)[:rank]
        basis = vectors[:, kept]
        users, items = _unit_rows(basis * values[kept]), _unit_rows(audiences @ basis)
        yield TasteView(*(torch.tensor(rows).float() for rows in (basis, users, items, histories @ items[is_shared])))


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=NEGLIGIBLE)


class Evidence:
    """What speaks for an item. Most of it is a vote among the item's users, under some measure of who counts."""

    def __init__(self, data: TrainingData, ridge: RidgeScorer) -> None:
        self.hat, self.friends = ridge.hat, data.friends
        self.audiences = Csr.of(data.interactions.T, CPU)
        self.mixing = Csr.of(normalise(data.friends), CPU)
        self.profiles, self.circles = normalise(data.interactions, 0.5, 0), normalise(data.friends, 0.5, 0.25)
        self.views = list(_taste_views(data.interactions))

    def of(self, users: np.ndarray, items: Tensor) -> Iterator[Tensor]:
        """One [users, length] block for each kind of evidence."""
        distinct, places = items.unique(return_inverse=True)
        audiences = self.audiences.select_rows(distinct)
        for weights in self._voters(users):
            yield (audiences @ weights.T).T.gather(1, places)
        for view in self.views:
            yield (view.histories[users] @ view.items[distinct].T).gather(1, places)

    def _voters(self, users: np.ndarray) -> Iterator[Tensor]:
        """[users, all users] weights."""
        friends = torch.tensor(self.friends[users].toarray())
        cosine, common_friends = (
            torch.tensor((rows @ rows[users].T).toarray()).T for rows in (self.profiles, self.circles)
        )
        yield from (self.hat[users], self.mixing.select_rows(torch.tensor(users)) @ self.hat)
        yield from (friends, friends * cosine, common_friends, cosine**2, cosine**3)
        for view in self.views:
            yield view.basis[users] @ view.basis.T
            yield (SHARPNESS * (view.users[users] @ view.users.T - 1)).exp()


def _traits(data: TrainingData) -> tuple[Tensor, Tensor]:
    """A user's item count, friend count and taste for the popular. An item's user count, and its users' mean traits."""
    popularity = np.log1p(data.interactions.sum(axis=0))
    counts = np.log1p([row_counts(data.interactions), row_counts(data.friends)])
    of_users = np.column_stack([*counts, normalise(data.interactions, 1, 0) @ popularity])
    of_items = np.column_stack([popularity, normalise(data.interactions, 0, 1).T @ of_users])
    return torch.tensor(of_users).float(), torch.tensor(of_items).float()
