from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from raycls.data.dataset import TrainingData
from raycls.models.scorers import DotProduct, Scorer
from raycls.models.social.clsrec import CLSRec, CLSRecSettings
from raycls.models.social.social_ridge import RidgeScorer, SocialRidge, SocialRidgeSettings, fit_ridge


class BlendSettings(CLSRecSettings, SocialRidgeSettings):
    clsrec_share: float = Field(0.5, ge=0, le=1)
    """w: CLSRec's part in the blend."""
    blend_temperature: float = Field(2.0, gt=0)
    """T: above 1 flattens CLSRec's preferences."""


@dataclass(frozen=True)
class Blend(Scorer):
    learnt: DotProduct
    ridge: RidgeScorer
    share: Tensor

    def scores(self, users: np.ndarray) -> Tensor:
        return self._mix(self.learnt.scores(users), self.ridge.estimates(users))

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        return self._mix(self.learnt.newcomer_scores(items, friends), self.ridge.newcomer_scores(items, friends))

    def _mix(self, logits: Tensor, ridge: Tensor) -> Tensor:
        return F.normalize(ridge).lerp_(F.normalize(logits.softmax(1)), self.share)


class CLSRecRidge(CLSRec):
    """CLSRec and social ridge, fitted apart and blended for each user:

        scores = w · unit(softmax(CLSRec's scores / T)) + (1 - w) · unit(ridge's scores),

    where unit scales a user's scores to length 1. Ridge's scores estimate chances, and the softmax puts CLSRec's on
    the same footing. The epoch is chosen on the blend.
    """

    settings: BlendSettings
    columns_independent = True

    @classmethod
    def check_size(cls, data: TrainingData, settings: BlendSettings) -> None:
        super().check_size(data, settings)
        SocialRidge.check_size(data, settings)

    def build(self) -> None:
        super().build()
        self._ridge: RidgeScorer | None = None

    def scorer(self, users: Tensor, items: Tensor) -> Blend:
        self._ridge = self._ridge or fit_ridge(self.data, self.settings, self.context.device)
        learnt = DotProduct(users / self.settings.blend_temperature, items)
        return Blend(learnt, self._ridge, torch.tensor(self.settings.clsrec_share, device=users.device))
