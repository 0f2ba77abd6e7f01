from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor

from raycls.config import Settings
from raycls.data.dataset import TrainingData
from raycls.errors import RayclsError
from raycls.models.base import ClosedFormModel
from raycls.models.scorers import Scorer
from raycls.ops.blocks import in_blocks
from raycls.ops.dense import ridge_inverse
from raycls.ops.sparse import Csr

MAX_SIDE = 25_000
"""The solve holds two square matrices of the smaller side: 5 GB at this size."""


class EASESettings(Settings):
    ridge: float = Field(200.0, ge=0.01)
    """λ."""


@dataclass(frozen=True)
class EaseByItems(Scorer):
    interactions: sparse.csr_array
    weights: Tensor
    """B."""

    def scores(self, users: np.ndarray) -> Tensor:
        return self.newcomer_scores(self.interactions[users], None)

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array | None) -> Tensor:
        return Csr.of(items, self.weights.device) @ self.weights


@dataclass(frozen=True)
class EaseByUsers(Scorer):
    interactions: sparse.csr_array
    by_item: Csr
    """Rᵀ."""
    inverse: Tensor
    """λ M."""
    diagonal: Tensor
    """λ P_jj."""
    ridge: float

    def scores(self, users: np.ndarray) -> Tensor:
        own = torch.from_numpy(self.interactions[users].toarray()).to(self.inverse.device)
        return own - (self.by_item @ self.inverse[torch.tensor(users)].T).T / self.diagonal

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        """Use λ P = I - Rᵀ M R."""
        own = torch.from_numpy(items.toarray()).to(self.inverse.device)
        by_user = Csr.of(items @ self.interactions.T, self.inverse.device) @ self.inverse / self.ridge
        return own - (own - (self.by_item @ by_user.T).T) / self.diagonal


class EASE(ClosedFormModel):
    """EASE (Steck, 2019): a linear autoencoder with a zero diagonal,

        P = (RᵀR + λI)⁻¹,    B = I - P diag(P)⁻¹,    scores = R B.

    With fewer users than items the same scores come from M = (R Rᵀ + λI)⁻¹, as R P = M R and
    P_jj = (1 - r_jᵀ M r_j) / λ. Its only departure from the paper is single precision.
    """

    settings: EASESettings
    baseline = True
    ladder = {"ridge": 2}
    space = {"ridge": {"log": [20, 2000]}}

    @classmethod
    def check_size(cls, data: TrainingData, settings: EASESettings) -> None:
        if min(shape := data.interactions.shape) > MAX_SIDE:
            raise RayclsError(
                f"EASE inverts a square matrix, and takes at most {MAX_SIDE:,} users or at most that many items; this "
                f"data has {shape[0]:,} and {shape[1]:,}. Use social-rerank or itemknn."
            )

    @classmethod
    def least_memory(cls, data: TrainingData, settings: EASESettings) -> int:
        return 2 * 4 * min(data.interactions.shape) ** 2

    def fit(self) -> Scorer:
        interactions, ridge, device = self.data.interactions, self.settings.ridge, self.context.device
        (users, items), by_item = interactions.shape, interactions.T.tocsr()
        if items <= users:
            inverse = ridge_inverse(by_item, ridge, device)
            return EaseByItems(interactions, inverse.div_(-inverse.diagonal()).fill_diagonal_(0))
        inverse, quadratic = ridge_inverse(interactions, ridge, device), np.zeros(items, np.float32)
        for block in in_blocks(np.arange(items)):
            rows, holders = by_item[block].nonzero()
            products = (Csr.of(by_item[block], device) @ inverse)[rows, holders].cpu().numpy()
            quadratic[block] = np.bincount(rows, products, len(block))
        diagonal = torch.tensor(1 - quadratic / ridge, device=device)
        return EaseByUsers(interactions, Csr.of(by_item, device), inverse, diagonal, ridge)
