"""Which models and settings are worth trying on a data set, and how each does on validation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from raycls.errors import RayclsError
from raycls.experiments.run import Experiment, Problem
from raycls.models.social.social_ridge import MAX_USERS
from raycls.recommender.findings import Candidate
from raycls.training.runtime import Runtime

log = logging.getLogger(__name__)

TRAINED_PAIRS = range(1_000, 150_000)
"""Where training is tried beside social ridge. Less is too little to learn from, and more takes hours on a CPU."""
SHORT_TRAINING = {"max_epochs": 120, "patience": 3}
FULL_SEARCH_USERS = 10_000
"""Social ridge's solve is cubic in the users, so above this it gets a shorter search."""
RIDGE_STARTS: list[dict[str, Any]] = [
    {"ridge": 3, "user_power": 0, "item_power": 0.2, "popularity_power": -0.15, "keep_self": True, "min_audience": 1},
    {"ridge": 10, "user_power": 0.3, "item_power": 0, "popularity_power": 0, "keep_self": False, "min_audience": 3},
]
"""One that suits long histories, and one that suits short histories over a long tail of items."""
FRIEND_WEIGHTS = [{"friend_weight": 0.1}, {"friend_weight": 0.3}, {"friend_weight": 0.03, "history_power": 1}]


@dataclass(frozen=True)
class Trial:
    experiment: Experiment
    epochs: int
    validation: float | None

    @property
    def uses_friends(self) -> bool:
        weight = getattr(self.experiment.settings, "friend_weight", 1)
        return bool(self.experiment.kind.social and self.experiment.problem.friends.nnz and weight)

    @property
    def candidate(self) -> Candidate:
        experiment = self.experiment
        return Candidate(
            model=experiment.model,
            variant=experiment.variant,
            settings=experiment.settings.model_dump(mode="json"),
            epochs=self.epochs,
            validation=self.validation,
        )


def validate(experiment: Experiment, runtime: Runtime) -> Trial:
    if epochs := getattr(experiment.settings, "epochs", None):
        return Trial(experiment, epochs, None)
    log.info("Trying %s %s", experiment.model, experiment.variant)
    best = experiment.select(runtime).best
    return Trial(experiment, best.epoch, best.validation)


@dataclass(frozen=True)
class Search:
    problem: Problem
    runtime: Runtime
    trials: list[Trial] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def run(self) -> list[Trial]:
        """Best first. A tie goes to the simpler model, which was tried earlier."""
        users, pairs = self.problem.split.fit.shape[0], self.problem.split.fit.nnz
        self._score("popular", {})
        if users <= MAX_USERS:
            self._search_ridge(is_full=users <= FULL_SEARCH_USERS)
        if users > MAX_USERS or pairs in TRAINED_PAIRS:
            self._score("lightgcn", SHORT_TRAINING)
            if self.problem.friends.nnz:
                self._score("clsrec", SHORT_TRAINING)
        return sorted(self.trials, key=lambda trial: -(trial.validation or 0))

    def _search_ridge(self, is_full: bool) -> None:
        """Friends come last, so that they have to beat the best that can be done without them."""
        starts = [start | {"friend_weight": 0, "history_power": 0} for start in RIDGE_STARTS]
        score, best = max(((self._score("social-ridge", start), start) for start in starts), key=lambda pair: pair[0])
        for step in (3, 1 / 3) if is_full else ():
            start = best
            for _ in range(3):
                further = best | {"ridge": round(best["ridge"] * step, 2)}
                if (further_score := self._score("social-ridge", further)) <= score:
                    break
                score, best = further_score, further
            if best is not start:
                break
        if self.problem.friends.nnz:
            for weights in FRIEND_WEIGHTS[: None if is_full else 1]:
                self._score("social-ridge", best | weights)

    def _score(self, model: str, changes: Mapping[str, Any]) -> float:
        # Social ridge is a good model without friends too, and "none" is how an experiment is told that this is meant.
        is_alone = model == "social-ridge" and not self.problem.friends.nnz
        problem = replace(self.problem, friend_graph="none") if is_alone else self.problem
        try:
            trial = validate(Experiment.of(problem, model, changes=changes), self.runtime)
        except RayclsError as error:
            self.failures.append(f"{model}: {error}")
            return -1
        self.trials.append(trial)
        return trial.validation or 0
