"""Models by name, and the settings that a recipe gives them. A model's module is imported when it is first used."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, get_type_hints

import yaml

from raycls.config import Settings
from raycls.errors import RayclsError, unknown
from raycls.models.model import Model

MODELS = {
    "popular": "raycls.models.baselines.popular:Popular",
    "itemknn": "raycls.models.baselines.itemknn:ItemKNN",
    "ease": "raycls.models.baselines.ease:EASE",
    "bpr": "raycls.models.baselines.bpr:BPR",
    "diffnet": "raycls.models.baselines.diffnet:DiffNet",
    "lightgcn": "raycls.models.baselines.lightgcn:LightGCN",
    "simgcl": "raycls.models.baselines.simgcl:SimGCL",
    "sociallgn": "raycls.models.baselines.sociallgn:SocialLGN",
    "mhcn": "raycls.models.baselines.mhcn:MHCN",
    "sgil": "raycls.models.baselines.sgil:SGIL",
    "clsrec": "raycls.models.social.clsrec:CLSRec",
    "social-ridge": "raycls.models.social.social_ridge:SocialRidge",
    "clsrec-ridge": "raycls.models.social.clsrec_ridge:CLSRecRidge",
    "social-rerank": "raycls.models.rerank.model:SocialRerank",
}
"""In the order of a table's rows."""
RECIPES = ("tuned", "paper")


def find_model(name: str) -> type[Model]:
    """Return a built-in model, or a user's own that is given as `module:Class`."""
    if name in MODELS:
        return pkgutil.resolve_name(MODELS[name])
    if ":" not in name:
        raise unknown("model", name, MODELS)
    try:
        model = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RayclsError(f"Cannot import the model {name!r}: {error}. Is its folder on PYTHONPATH?") from None
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise RayclsError(f"{name!r} must be a subclass of ClosedFormModel or GradientModel.")
    return model


def model_name(model: str | type[Model]) -> str:
    """Return the name under which `find_model` finds a class."""
    path = model if isinstance(model, str) else f"{model.__module__}:{model.__qualname__}"
    return next((name for name, place in MODELS.items() if place == path), path)


def settings_class(model: str) -> type[Settings]:
    return get_type_hints(find_model(model))["settings"]


def searched_settings(model: str, dataset: str, split: str) -> dict[str, Any]:
    """Return the winner of the shipped search on this very split of a named data set, if there was one."""
    return _winners().get(dataset, {}).get(split, {}).get(model, {})


def resolve_settings(model: str, recipe: str = "tuned", changes: Mapping[str, Any] | None = None) -> Settings:
    """Return the declared defaults, changed by the recipe and then by `changes`."""
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    values = find_model(model).tuned if recipe == "tuned" else {}
    return settings_class(model).parse(values | dict(changes or {}), f"{model} setting")


@cache
def _winners() -> dict[str, Any]:
    return yaml.safe_load(files("raycls.models").joinpath("tuned.yaml").read_bytes())
