"""The stored form of a run: a JSON record beside per-user metrics in Parquet."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, ValidationError

from raycls.errors import RayclsError
from raycls.storage import Location, from_parquet, to_parquet

FORMAT_VERSION = 1
COLD_LIMIT = 20
"""A cold user has at most this many training items."""
CUTOFFS = (10, 20)
METRICS = tuple(f"{name}@{cutoff}" for name in ("precision", "recall", "ndcg") for cutoff in CUTOFFS)
SELECTION_METRIC = "ndcg@10"
USER_COLUMNS = ("user_row", "train_items", "test_items", "friends", *METRICS)


class NewerFormatError(RayclsError):
    """Such a run is not damaged, so it must not be redone and overwritten."""


class CurvePoint(BaseModel):
    """One look at the validation set."""

    epoch: int
    loss: float | None
    seconds: float
    """Sampling and training time so far."""
    validation: float


class Record(BaseModel):
    """What was run, on what, and how it scored."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION
    name: str
    """The run's folder."""
    setup_hash: str
    """Equal for runs that differ in nothing but the seed."""
    model: str
    dataset: str
    split: str
    variant: str
    """Empty for the model's defaults at the time, otherwise what was changed."""
    seed: int
    recipe: str
    friends: str
    """The friend graph used: `real`, or the control `none` or `rewired`."""
    settings: dict[str, Any]
    method: int
    data_hash: str
    split_hash: str
    counts: dict[str, int]
    epochs: int
    seconds_per_epoch: float
    validation: float | None
    """NDCG@10 on validation at the chosen epoch; null when the epochs were fixed."""
    curve: list[CurvePoint]
    users: dict[str, int]
    metrics: dict[str, dict[str, float | None]]
    versions: dict[str, str]
    hardware: dict[str, Any]


@dataclass(frozen=True)
class Run:
    record: Record
    users: pd.DataFrame
    """A row for each user with a test item: `USER_COLUMNS`, then whatever the model says about its users."""


def user_groups(users: pd.DataFrame, cold_limit: int = COLD_LIMIT) -> dict[str, pd.DataFrame]:
    return {"all": users, "cold": users[users["train_items"] <= cold_limit]}


def run_folder(results: Location, name: str) -> Location:
    return results / "runs" / name


def save_run(results: Location, run: Run) -> None:
    """Store a run, in place of a damaged copy if there is one."""
    folder = run_folder(results, run.record.name)
    files = {
        "users.parquet": to_parquet(pa.table({name: column.to_numpy() for name, column in run.users.items()})),
        "record.json": run.record.model_dump_json(indent=1).encode() + b"\n",
    }
    if not folder.exists():
        try:
            return folder.write_folder(files)
        except OSError:
            if not folder.exists():  # otherwise another sweep has just stored the same run
                raise
    if not is_finished(results, run.record.name):
        for name, content in files.items():
            (folder / name).write(content)


def load_run(folder: Location) -> Run:
    try:
        fields = json.loads((folder / "record.json").read())
        if fields["format"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{folder} was written by a newer raycls (format {fields['format']}). Upgrade to read it."
            )
        record = Record.model_validate(fields)
        users = from_parquet((folder / "users.parquet").read()).to_pandas()
        if set(USER_COLUMNS) - set(users.columns) or len(users) != record.users["all"]:
            raise ValueError("users.parquet does not belong to record.json")
    except ValidationError as error:
        raise RayclsError(f"{folder} is damaged: record.json has a bad {error.errors()[0]['loc'][0]!r}") from None
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise RayclsError(f"{folder} is damaged: {error}") from None
    return Run(record, users)


def load_runs(results: Location) -> tuple[list[Run], list[str]]:
    """All readable runs, and a message for each of the others."""
    runs, problems = [], []
    for folder in (results / "runs").children():
        try:
            runs.append(load_run(folder))
        except RayclsError as error:
            problems.append(str(error))
    return runs, problems


def is_finished(results: Location, name: str) -> bool:
    try:
        load_run(run_folder(results, name))
    except NewerFormatError:
        raise
    except RayclsError:
        return False
    return True
