"""What a sweep file may say."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, field_validator, model_validator

from raycls.config import Settings
from raycls.data.sampling import SHARDS
from raycls.data.sources import OwnFiles
from raycls.errors import RayclsError
from raycls.experiments.space import Choices, Space, parse_space

Workers = Annotated[int, Field(ge=1, le=SHARDS)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class ModelEntry(Settings):
    name: str
    recipe: str = "tuned"
    friends: str = "real"
    """`real`, or the control `none` or `rewired`."""
    workers: Workers | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Choices] = Field(default_factory=dict)
    """Settings and their values. Every combination is run."""
    search: Space | Literal["default"] = Field(default_factory=dict)
    """Settings to choose on validation, each from a list or a range. `default` is the model's own choice of them."""

    @field_validator("search", mode="before")
    @classmethod
    def _ranges(cls, space: Any) -> Any:
        return parse_space(space) if isinstance(space, dict) else space


def _model_entry(entry: Any) -> ModelEntry:
    return ModelEntry.parse(entry if isinstance(entry, dict) else {"name": entry}, "model key")


def _data_entry(entry: Any) -> str | OwnFiles:
    if isinstance(entry, dict):
        return OwnFiles.parse(entry, "data key")
    return entry if isinstance(entry, OwnFiles) else str(entry)


class Resources(Settings):
    """How runs are carried out. None of it is part of a run's name."""

    workers: Workers | None = None
    """For each gradient model that names no count. By default 1, or 2 on a cluster with two GPUs or nodes."""
    threads: int = Field(default=1, ge=1)
    """For each worker."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    checkpoint_seconds: float = Field(default=60, ge=0)


class Sweep(Resources):
    datasets: list[Annotated[str | OwnFiles, BeforeValidator(_data_entry)]] = Field(min_length=1)
    models: list[Annotated[ModelEntry, BeforeValidator(_model_entry)]] = Field(min_length=1)
    seeds: list[Seed] = Field([0])
    """Empty runs the searches alone."""
    split: str | None = None
    """By default each data set's own."""
    search_trials: int = Field(16, ge=1)
    """The budget of every search, so that no model gets more than another."""

    @model_validator(mode="after")
    def _something_to_run(self) -> Self:
        if not self.seeds and not any(entry.search for entry in self.models):
            raise ValueError("With no seeds and no search, the sweep has nothing to run")
        return self


def read_sweep(path: Path | None) -> Sweep:
    """The sweep in a file, or by default the one behind the main table."""
    source = path or files("raycls.experiments") / "paper.yaml"
    try:
        content = yaml.load(source.read_bytes(), _NoRepeatedKeys)
    except (yaml.YAMLError, ValueError) as error:  # the second for a date such as 2024-13-01
        raise RayclsError(f"{source} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise RayclsError(f"{source} must be a mapping with `datasets` and `models`.")
    return Sweep.parse(content, "sweep key")


class _NoRepeatedKeys(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win, which would drop part of a sweep without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.YAMLError(f"the key {key.value!r} on line {key.start_mark.line + 1} is given twice")
        return super().construct_mapping(node, deep)
