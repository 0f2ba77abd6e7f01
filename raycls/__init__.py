"""Train, compare and serve social recommenders.

model = raycls.fit(interactions, friends)  # pandas frames, or paths
model.recommend(["ann"], n=10)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raycls.errors import RayclsError

if TYPE_CHECKING:
    from raycls.experiments.api import Recommender, check, fit, load

__all__ = ["RayclsError", "Recommender", "check", "fit", "load"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, since it brings in torch and the command line often needs none."""
    if name not in __all__:
        raise AttributeError(f"module 'raycls' has no attribute {name!r}")
    return getattr(import_module("raycls.experiments.api"), name)
