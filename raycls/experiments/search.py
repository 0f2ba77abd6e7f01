"""A search for settings: seeded candidates, scored on validation only, each stored as soon as it ends."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import yaml
from pydantic import BaseModel

from raycls.config import content_hash
from raycls.errors import RayclsError
from raycls.experiments.records import FORMAT_VERSION
from raycls.experiments.run import Experiment, Problem
from raycls.experiments.sweep_file import ModelEntry, Range
from raycls.models.registry import resolve_settings
from raycls.storage import Location


class Trial(BaseModel):
    format: int = FORMAT_VERSION
    settings: dict[str, Any]
    curve: list[tuple[int, float]]
    """Epoch and validation NDCG@10, as far as the trial was let run."""
    seconds: float

    @property
    def score(self) -> float:
        return max((score for _, score in self.curve), default=-1)


@dataclass(frozen=True)
class Search:
    candidates: list[Experiment]
    keys: list[str]

    @classmethod
    def of(cls, problem: Problem, entry: ModelEntry, changes: dict[str, Any], trials: int) -> Self:
        """The first candidate is the starting point. A larger budget adds candidates and keeps the earlier ones."""
        # No data set is named, so that shipping a search's winner does not change the search.
        start = resolve_settings(entry.name, recipe=entry.recipe, changes=changes).model_dump()
        rng = np.random.default_rng(0)

        def draw(values: list[Any] | Range) -> Any:
            return values.draw(rng) if isinstance(values, Range) else values[rng.integers(len(values))]

        draws = [{key: draw(values) for key, values in entry.search.items()} for _ in range(trials - 1)]
        candidates = [Experiment.of(problem, entry.name, entry.recipe, start | drawn) for drawn in [{}, *draws]]
        return cls(list({candidate.name: candidate for candidate in candidates}.values()), [*changes, *entry.search])

    @cached_property
    def name(self) -> str:
        return f"{self.candidates[0].name.rpartition('-')[0]}-{content_hash(self.candidates[0].name, self.keys)[:12]}"

    def _file(self, results: Location, candidate: Experiment) -> Location:
        return results / "searches" / self.name / f"{candidate.name.rpartition('-')[2]}.json"

    def stored(self, results: Location, candidate: Experiment) -> Trial | None:
        with suppress(OSError, ValueError):  # a missing or damaged trial is run again
            return Trial.model_validate_json(self._file(results, candidate).read())
        return None

    def waiting(self, results: Location) -> list[Experiment]:
        return [candidate for candidate in self.candidates if not self.stored(results, candidate)]

    def store(self, results: Location, candidate: Experiment, curve: list[tuple[int, float]], seconds: float) -> None:
        trial = Trial(settings=candidate.settings.model_dump(mode="json"), curve=curve, seconds=round(seconds, 1))
        self._file(results, candidate).write(trial.model_dump_json().encode() + b"\n")

    def winner(self, results: Location) -> Trial:
        trials = [trial for candidate in self.candidates if (trial := self.stored(results, candidate)) and trial.curve]
        if not trials:
            raise RayclsError(f"Every trial of the search {self.name} diverged.")
        return max(trials, key=lambda trial: trial.score)

    def write_winner(self, results: Location) -> Location:
        best, file = self.winner(results), results / "searches" / self.name / "winner.yaml"
        chosen = {key: best.settings[key] for key in self.keys}
        file.write(
            yaml.safe_dump({"settings": chosen, "validation": best.score, "trials": len(self.candidates)}).encode()
        )
        return file
