"""What fitting gives: something that scores the catalogue for users, and is nothing but arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self, get_type_hints

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from raycls.ops.dense import dots
from raycls.ops.sparse import Csr, normalise

TIE_BREAK = 1e-9
"""A score this near 0 says nothing about the user."""


@dataclass(frozen=True)
class Scorer(ABC):
    """Subclasses are dataclasses of tensors, or of other such dataclasses."""

    @abstractmethod
    def scores(self, users: np.ndarray) -> Tensor:
        """A fresh [users, items] block for these user rows."""

    @abstractmethod
    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        """The same for people outside training, from binary [people, items] and [people, training users]."""

    def arrays(self) -> dict[str, Tensor]:
        return _flatten(self, "")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor]) -> Self:
        return _unflatten(cls, arrays, "")


def _flatten(value: Any, name: str) -> dict[str, Tensor]:
    if not is_dataclass(value):
        return {name.removeprefix("."): value.detach().cpu().contiguous()}
    parts = (_flatten(getattr(value, field.name), f"{name}.{field.name}") for field in fields(value))
    return {key: array for part in parts for key, array in part.items()}


def _unflatten(kind: Any, arrays: Mapping[str, Tensor], name: str) -> Any:
    if kind is Tensor:
        return arrays[name.removeprefix(".")]
    return kind(**{key: _unflatten(hint, arrays, f"{name}.{key}") for key, hint in get_type_hints(kind).items()})


@dataclass(frozen=True)
class SameForAll(Scorer):
    items: Tensor

    def scores(self, users: np.ndarray) -> Tensor:
        return self.items.repeat(len(users), 1)

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        return self.items.repeat(items.shape[0], 1)


@dataclass(frozen=True)
class DotProduct(Scorer):
    users: Tensor
    items: Tensor

    FRIENDS_WORTH = 3
    """For a newcomer, the friends together count as much as this many items."""

    def scores(self, users: np.ndarray) -> Tensor:
        return dots(self.users[torch.tensor(users)], self.items)

    def newcomer_scores(self, items: sparse.csr_array, friends: sparse.csr_array) -> Tensor:
        """Mixes the direction of their items' vectors with that of their friends', at a typical user's length."""
        device = self.users.device
        own = F.normalize(Csr.of(items, device) @ self.items) * torch.tensor(items.sum(axis=1), device=device)[:, None]
        borrowed = F.normalize(Csr.of(normalise(friends, 1, 0), device) @ self.users) * self.FRIENDS_WORTH
        return F.normalize(own + borrowed) * self.users.norm(dim=1).mean() @ self.items.T
