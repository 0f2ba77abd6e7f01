import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor, nn

from raycls.data.dataset import TrainingData, binary_matrix, row_counts
from raycls.models.base import ClosedFormModel
from raycls.models.rerank.shortlist import Shortlists, make_shortlists
from raycls.models.scorers import Scorer
from raycls.models.social.social_ridge import RidgeScorer, SocialRidge, SocialRidgeSettings, fit_ridge

CPU = torch.device("cpu")
PARTS = 10
"""A fold hides one part of the pairs. A small part leaves signals that are like those of the whole."""
BATCH_LISTS = 64


class RerankSettings(SocialRidgeSettings):
    shortlist: int = Field(100, ge=1, le=200)
    """How many of ridge's best items are put in a new order. The rest follow in ridge's."""
    folds: int = Field(5, ge=1, le=PARTS)
    """How many tenths of the pairs are hidden in turn. Each costs a solve."""
    width: int = Field(32, ge=1, le=128)
    """The ranker's hidden units."""
    passes: int = Field(4, ge=1)
    """How often the ranker sees each list."""
    learning_rate: float = Field(5e-3, gt=0, le=1)
    """AdamW's peak rate."""


@dataclass(frozen=True)
class Reranked(Scorer):
    ridge: RidgeScorer
    items: Tensor
    """[users, shortlist], best first."""
    lifted_scores: Tensor
    """Theirs, which fall evenly and are all above the user's best ridge score."""

    def scores(self, users: np.ndarray) -> Tensor:
        return self.ridge.scores(users).scatter_(1, self.items[users], self.lifted_scores[users])

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        return self.ridge.newcomer_scores(items, friends)


class Ranker(nn.Module):
    """Adds a correction, which starts at none, to the first signal: ridge's score."""

    def __init__(self, signals: int, width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(signals, width), nn.Parameter(torch.zeros(width))

    def forward(self, signals: Tensor, is_seen: Tensor) -> Tensor:
        """The log of each item's chance within its list."""
        logits = signals[..., 0] + nn.functional.silu(self.hidden(signals)) @ self.output
        return logits.masked_fill(is_seen, -1e9).log_softmax(1)


class SocialRerank(ClosedFormModel):
    """Social ridge shortlists each user's items, and a small network orders them by the signals in `shortlist.py`.

    A model that is trained on pairs which its graph contains learns to read them off the graph. So the ranker learns
    only from hidden pairs: a tenth of the training pairs is taken out, shortlists and signals are made from the rest,
    and the loss is the softmax cross-entropy of the hidden items within each list. The ranker sees no ids.

    It runs on the CPU. Newcomers are served by ridge alone.
    """

    settings: RerankSettings
    social = True

    @classmethod
    def check_size(cls, data: TrainingData, settings: RerankSettings) -> None:
        SocialRidge.check_size(data, settings)

    def fit(self) -> Reranked:
        examples = [torch.cat(parts) for parts in zip(*self._examples(), strict=True)]
        ridge, lists = self._shortlist(self.data.interactions)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.context.seed)
            ranker = Ranker(lists.signals.shape[2], self.settings.width)
            self._train(ranker, *examples)
        with torch.no_grad():
            order = ranker(lists.signals, lists.ridge_scores.isinf()).argsort(descending=True, stable=True)
        lifts = 2 - torch.arange(order.shape[1]) / order.shape[1]
        return Reranked(ridge, lists.items.gather(1, order), lists.ridge_scores[:, :1].clamp(min=1) * lifts)

    def _shortlist(self, interactions: sparse.csr_array) -> tuple[RidgeScorer, Shortlists]:
        data = TrainingData(interactions, self.data.friends)
        ridge = fit_ridge(data, self.settings, CPU)
        return ridge, make_shortlists(data, ridge, self.settings.shortlist)

    def _examples(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each fold, the lists that hold a hidden item: signals, what is seen, and each item's share of recall."""
        shape, (users, items) = self.data.interactions.shape, self.data.interactions.nonzero()
        parts = np.random.default_rng(self.context.seed).choice(len(users), (PARTS, len(users) // PARTS), replace=False)
        for part in parts[: self.settings.folds]:
            hidden = binary_matrix(users[part], items[part], shape)
            lists = self._shortlist(self.data.interactions - hidden)[1]
            hits = torch.tensor(hidden[np.arange(shape[0])[:, None], lists.items.tolist()].toarray())
            shares, is_useful = hits / torch.tensor(row_counts(hidden))[:, None], hits.any(1)
            yield lists.signals[is_useful], lists.ridge_scores[is_useful].isinf(), shares[is_useful]

    def _train(self, ranker: Ranker, signals: Tensor, is_seen: Tensor, shares: Tensor) -> None:
        steps = self.settings.passes * math.ceil(len(signals) / BATCH_LISTS)
        optimiser = torch.optim.AdamW(ranker.parameters(), self.settings.learning_rate, weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(self.settings.passes if steps else 0):
            for batch in torch.randperm(len(signals)).split(BATCH_LISTS):
                optimiser.zero_grad()
                (-(ranker(signals[batch], is_seen[batch]) * shares[batch]).sum() / BATCH_LISTS).backward()
                optimiser.step()
                schedule.step()
