"""Fitting any model: in one call if it has a closed form, otherwise an epoch at a time."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from raycls.config import Settings
from raycls.data.dataset import TrainingData, row_counts
from raycls.data.sampling import SHARDS, shard_interactions
from raycls.errors import DivergedError
from raycls.evaluation.metrics import evaluate
from raycls.experiments.records import SELECTION_METRIC, CurvePoint
from raycls.models.base import ClosedFormModel, Context, GradientModel, GradientSettings, Model
from raycls.models.scorers import Scorer
from raycls.ops.memory import keep_freed_memory
from raycls.training.batches import make_sampler
from raycls.training.checkpoints import History, phase_file, read_checkpoint, write_checkpoint
from raycls.training.runtime import Progress, Runtime
from raycls.training.trainer import Trainer

MAX_VALIDATION_USERS = 10_000
"""Ranking costs users × items, so on larger data a fixed sample of users chooses the epoch."""


@dataclass(frozen=True)
class Fitted:
    scorer: Scorer
    seconds_per_epoch: float
    user_figures: dict[str, np.ndarray] = field(default_factory=dict)


def fit(kind: type[Model], settings: Settings, data: TrainingData, epochs: int, seed: int, runtime: Runtime) -> Fitted:
    """Train for exactly `epochs`, which a closed-form model ignores."""
    kind.check_size(*data.interactions.shape)
    keep_freed_memory()
    if issubclass(kind, ClosedFormModel):
        started = time.perf_counter()
        scorer = kind(data, settings, Context(seed, runtime.device)).fit()
        return Fitted(scorer, time.perf_counter() - started)
    trainer = make_trainer(kind, settings, data, seed, runtime)
    history = _train(trainer, "train", epochs, runtime)
    scorer, user_figures = trainer.snapshot()
    return Fitted(scorer, history.seconds / epochs, user_figures)


def select(
    kind: type[Model], settings: Settings, data: TrainingData, validation: sparse.csr_array, seed: int, runtime: Runtime
) -> History:
    """The validation curve, whose `best` says how long to train. A closed-form model has one point, at epoch 0."""
    validation = _sample_users(validation)

    def validate(scorer: Scorer) -> float:
        return float(evaluate(scorer, data, validation, runtime.team)[SELECTION_METRIC].mean())

    if issubclass(kind, ClosedFormModel):
        fitted = fit(kind, settings, data, 0, seed, runtime)
        look = CurvePoint(epoch=0, loss=None, seconds=fitted.seconds_per_epoch, validation=validate(fitted.scorer))
        return History(seconds=look.seconds, curve=[look])
    kind.check_size(*data.interactions.shape)
    keep_freed_memory()
    trainer = make_trainer(kind, settings, data, seed, runtime)
    return _train(trainer, "select", trainer.settings.max_epochs, runtime, validate)


def make_trainer(kind: type[Model], settings: Settings, data: TrainingData, seed: int, runtime: Runtime) -> Trainer:
    assert issubclass(kind, GradientModel)
    assert isinstance(settings, GradientSettings)
    return Trainer(kind, data, settings, seed, runtime.team, runtime.device)


def _sample_users(validation: sparse.csr_array) -> sparse.csr_array:
    users = np.random.default_rng(0).permutation(np.flatnonzero(row_counts(validation)))[:MAX_VALIDATION_USERS]
    is_kept = np.zeros(validation.shape[0], np.float32)
    is_kept[users] = 1
    return sparse.diags_array(is_kept).tocsr() @ validation


def _train(
    trainer: Trainer, phase: str, last_epoch: int, runtime: Runtime, validate: Callable[[Scorer], float] | None = None
) -> History:
    settings, team, interactions = trainer.settings, runtime.team, trainer.model.data.interactions
    checkpoint = runtime.checkpoints and phase_file(runtime.checkpoints, phase)
    history = History()
    if checkpoint:  # read by one worker for all, so that they agree even if the file is being replaced
        history, state = team.gather(read_checkpoint(checkpoint) if team.rank == 0 else (history, {}))[0]
        if history.epoch > last_epoch:  # left by a run that selected a later epoch, as can happen on a GPU
            history, state = History(), {}
        trainer.restore(state)
        del state
    if history.epoch == last_epoch or history.is_stale(settings.patience):
        return history

    sampler = make_sampler(interactions, settings, trainer.model.context.seed)
    shards = dict(list(enumerate(shard_interactions(interactions)))[team.share(SHARDS)])
    saved_at = started = time.perf_counter()
    with closing(runtime.feed(sampler, shards, range(history.epoch + 1, last_epoch + 1))) as feed:
        for table in feed:
            history.epoch += 1
            samples = np.concatenate(team.gather(np.stack([column.to_numpy() for column in table.columns])), axis=1)
            my_loss = trainer.train_epoch(history.epoch, *samples)
            losses, overdue = zip(
                *team.gather((my_loss, time.perf_counter() - saved_at >= runtime.checkpoint_seconds)), strict=True
            )
            history.seconds += time.perf_counter() - started
            if not math.isfinite(loss := sum(losses)):
                raise DivergedError(f"The loss stopped being finite in epoch {history.epoch}. Lower the learning rate.")

            look = None
            if validate and (history.epoch % settings.validate_every == 0 or history.epoch == last_epoch):
                score = validate(trainer.snapshot()[0])
                look = CurvePoint(epoch=history.epoch, loss=loss, seconds=history.seconds, validation=score)
                history.curve.append(look)
            is_over = history.epoch == last_epoch or history.is_stale(settings.patience)
            selection_is_over = bool(validate) and is_over
            if checkpoint and (overdue[0] or selection_is_over):
                state = {} if selection_is_over else trainer.state()  # the refit needs only the curve
                if team.rank == 0:
                    write_checkpoint(checkpoint, history, state)
                del state
                saved_at = time.perf_counter()
            runtime.on_epoch(Progress(phase, history.epoch, last_epoch, look))
            if is_over:
                break
            started = time.perf_counter()
    return history
