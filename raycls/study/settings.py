"""What can be changed in each part of the study."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from raycls.config import Settings


class ExploreSettings(Settings):
    """Pruning and normalisation, which all three parts share."""

    max_count: PositiveFloat | None = 50_000
    """Drop users whose top count is over this; null keeps them."""
    min_items: NonNegativeInt = 10
    """Drop users with fewer items."""
    largest_component: bool = True
    """Keep only the largest component of the friend graph."""
    normalise: Literal["max", "sum"] = "max"
    """Divide a user's counts by their largest, or by their sum."""
    described_items_only: bool = False
    """First drop the items that the tags or the similarity file do not name."""
    keep_silent_users: bool = False
    """Exempt users with no item at all from `min_items`."""


class GraphSettings(ExploreSettings):
    neighbours: PositiveInt = 10
    """In a graph made from tags, each item links to this many of the most similar."""
    seed: NonNegativeInt = 0


class FriendsSettings(GraphSettings):
    null_graphs: int = Field(10, ge=2)
    """How many rewired copies of each graph to compare with."""
    skip_shared_items: bool = False
    """Leave out three-hop paths through an item that both users have."""
    threshold: NonNegativeFloat | None = None
    """Infer a link where the score is over this; null infers as many links as there really are."""


class SmoothSettings(GraphSettings):
    alphas: tuple[PositiveFloat, ...] = Field((0.01, 0.1, 1, 10), min_length=1)
    """The strengths of smoothing to try, separated by commas."""
    folds: int = Field(6, ge=3)
    factors: PositiveInt = 5
    user_bias_l2: PositiveFloat = 1
    item_bias_l2: PositiveFloat = 15
    factor_l2: PositiveFloat = 15

    @field_validator("alphas", mode="before")
    @classmethod
    def _split(cls, alphas: Any) -> Any:
        return alphas.split(",") if isinstance(alphas, str) else alphas

    @field_validator("alphas")
    @classmethod
    def _order(cls, alphas: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(alphas)))
