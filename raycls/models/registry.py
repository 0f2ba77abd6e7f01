"""Models by name, and the settings that a recipe gives them."""

import pkgutil
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, get_type_hints

import yaml

from raycls.config import Settings
from raycls.errors import RayclsError, unknown
from raycls.models.base import ClosedFormModel, GradientModel, Model
from raycls.models.baselines.bpr import BPR
from raycls.models.baselines.diffnet import DiffNet
from raycls.models.baselines.lightgcn import LightGCN
from raycls.models.baselines.popular import Popular
from raycls.models.baselines.sociallgn import SocialLGN
from raycls.models.rerank.social_rerank import SocialRerank
from raycls.models.social.clsrec import CLSRec
from raycls.models.social.clsrec_ridge import CLSRecRidge
from raycls.models.social.social_ridge import SocialRidge

MODELS: dict[str, type[Model]] = {
    "popular": Popular,
    "bpr": BPR,
    "diffnet": DiffNet,
    "lightgcn": LightGCN,
    "sociallgn": SocialLGN,
    "clsrec": CLSRec,
    "social-ridge": SocialRidge,
    "clsrec-ridge": CLSRecRidge,
    "social-rerank": SocialRerank,
}
RECIPES = ("tuned", "paper")


def find_model(name: str) -> type[Model]:
    """A built-in model, or a user's own given as `module:Class`."""
    if name in MODELS:
        return MODELS[name]
    if ":" not in name:
        raise unknown("model", name, MODELS)
    try:
        model = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RayclsError(f"Cannot import the model {name!r}: {error}. Is its folder on PYTHONPATH?") from None
    if not (isinstance(model, type) and issubclass(model, ClosedFormModel | GradientModel)):
        raise RayclsError(f"{name!r} must be a subclass of ClosedFormModel or GradientModel.")
    return model


def settings_class(model: str) -> type[Settings]:
    return get_type_hints(find_model(model))["settings"]


def resolve_settings(
    model: str, dataset: str = "", recipe: str = "tuned", changes: Mapping[str, Any] | None = None
) -> Settings:
    """The declared defaults, then for `tuned` the model's recipe and this data set's winners, then `changes`."""
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    values = {}
    if recipe == "tuned":
        winners = yaml.safe_load(files("raycls.models").joinpath("tuned.yaml").read_bytes())
        values = find_model(model).tuned | winners.get(dataset, {}).get(model, {})
    return settings_class(model).parse(values | dict(changes or {}), f"{model} setting")
