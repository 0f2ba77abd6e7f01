"""Train, compare and serve social recommenders.

model = raycls.fit(interactions, friends)  # frames, or paths
model.recommend(["ann"], n=10)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raycls.errors import RayclsError

if TYPE_CHECKING:
    from raycls.api import check, fit, train
    from raycls.recommender.recommender import Recommender, load

__all__ = ["RayclsError", "Recommender", "check", "fit", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `--help` answers at once and serving loads no training code."""
    if name not in __all__:
        raise AttributeError(f"module 'raycls' has no attribute {name!r}")
    home = "raycls.recommender.recommender" if name in ("Recommender", "load") else "raycls.api"
    return getattr(import_module(home), name)
