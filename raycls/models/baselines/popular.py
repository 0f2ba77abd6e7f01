import torch

from raycls.models.base import ClosedFormModel
from raycls.models.scorers import SameForAll


class Popular(ClosedFormModel):
    """An item's score is its number of users."""

    def fit(self) -> SameForAll:
        return SameForAll(torch.tensor(self.data.interactions.sum(axis=0), device=self.context.device))
