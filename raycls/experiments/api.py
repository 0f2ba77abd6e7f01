"""`check`, `fit` and `load`, over pandas frames or paths."""

from collections.abc import Mapping
from typing import Any

from raycls.data.check import Check
from raycls.data.check import check as check_dataset
from raycls.data.files import Source, own_dataset
from raycls.data.layout import Layout
from raycls.experiments.fitting import fit_dataset, with_low_ratings
from raycls.experiments.records import COLD_LIMIT
from raycls.recommender.folder import load_model
from raycls.recommender.recommender import Recommender
from raycls.storage import Place


def check(interactions: Source, friends: Source | None = None, **layout: Any) -> Check:
    """What is in the data, and whether friends carry signal. `layout` takes `user_column=` and the like."""
    return check_dataset(own_dataset("data", interactions, friends, None, Layout.parse(layout, "option")), COLD_LIMIT)


def fit(
    interactions: Source,
    friends: Source | None = None,
    *,
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    seed: int = 0,
    **layout: Any,
) -> Recommender:
    """Choose a model on validation unless one is named, measure what friends add, and refit on everything."""
    reading = Layout.parse(layout, "option")
    dataset = own_dataset("data", interactions, friends, None, reading)
    return with_low_ratings(fit_dataset(dataset, model, settings, split, seed), interactions, reading)


def load(folder: Place) -> Recommender:
    """Open what `Recommender.save` or `raycls fit` wrote."""
    return Recommender(*load_model(folder))
