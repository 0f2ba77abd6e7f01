"""Data and runs small enough to train many times over."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch

from raycls.data.dataset import Dataset, TrainingData, binary_matrix, friend_matrix
from raycls.data.sampling import shard_interactions
from raycls.data.synthetic import planted_communities
from raycls.experiments.run import Experiment, Problem
from raycls.models.base import CPU, GradientModel
from raycls.models.registry import MODELS, resolve_settings
from raycls.ops.process_group import Team
from raycls.training.batches import make_sampler
from raycls.training.loop import fit
from raycls.training.runtime import Runtime
from raycls.training.trainer import Trainer

TRAINED = [name for name, kind in MODELS.items() if issubclass(kind, GradientModel)]
SOCIAL = [name for name, kind in MODELS.items() if kind.social]
ON_CPU = Runtime(device=CPU)
SMALL = {"dim": 16, "steps_per_epoch": 3, "shared_negatives": 64, "max_epochs": 4, "validate_every": 2}


def small(model, **changes):
    return (SMALL if model in TRAINED else {}) | changes


@cache
def communities(seed=0):
    return planted_communities(users=150, items=400, communities=5, seed=seed)


@cache
def problem(seed=0):
    return Problem.of(communities(), seed=seed)


def experiment(model, recipe="tuned", on=None, **changes):
    return Experiment.of(on or problem(), model, recipe, small(model, **changes))


def dataset(pairs, links=(), test=None):
    """From lists of id pairs."""
    return Dataset.from_ids(
        "own",
        pd.DataFrame(pairs, columns=["user", "item"]).astype(str),
        pd.DataFrame(links, columns=["user", "friend"]).astype(str),
        test_pairs=test and pd.DataFrame(test, columns=["user", "item"]).astype(str),
        default_split="given" if test else "random",
    )


def awkward_data():
    """30 users × 40 items. User 0 has no items and user 1 no friends; item 0 has no user, and many have just one."""
    rng = np.random.default_rng(0)
    held = rng.random((30, 40)) < np.linspace(0.02, 0.4, 40)
    held[0], held[:, 0] = False, False
    linked = np.triu(rng.random((30, 30)) < 0.15, 1)
    linked[1], linked[:, 1] = False, False
    return TrainingData(binary_matrix(*held.nonzero(), held.shape), friend_matrix(np.argwhere(linked), 30))


def fitted(model, data, recipe="tuned", passes=2, seed=0, runtime=ON_CPU, **changes):
    settings = resolve_settings(model, recipe=recipe, changes=small(model, **changes))
    return fit(MODELS[model], settings, data, passes, seed, runtime).scorer


def all_scores(model, data, *arguments, **keywords):
    return fitted(model, data, *arguments, **keywords).scores(np.arange(data.interactions.shape[0])).cpu()


def trainer_and_batches(model, recipe="tuned", device=CPU, **changes):
    data, settings = awkward_data(), resolve_settings(model, recipe=recipe, changes=small(model, **changes))
    trainer = Trainer(MODELS[model], data, settings, 0, Team(), device)
    shards = dict(enumerate(shard_interactions(data.interactions)))
    (table,) = make_sampler(data.interactions, settings, 0).epochs(shards, [1])
    return trainer, list(trainer.batcher.batches(1, *(column.to_numpy() for column in table.columns)))


def outcome(run):
    """All of a run but its timings and its machine."""
    varying = {"seconds_per_epoch": True, "hardware": True, "curve": {"__all__": {"seconds"}}}
    return run.record.model_dump(exclude=varying), run.users.to_dict("list")


def assert_same_values_and_gradients(fast, plain, inputs):
    """Two sequences of tensors agree, and so do the gradients of a random weighting of them."""
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(tensor.shape, generator=generator) for tensor in plain]

    def gradients(outputs):
        total = sum((tensor * weight).sum() for tensor, weight in zip(outputs, weights, strict=True))
        return torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)

    torch.testing.assert_close(list(fast), list(plain), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(gradients(fast), gradients(plain), rtol=1e-3, atol=2e-5)


class Interrupted(Exception):
    pass


def stopping_at(phase, epoch, runtime=ON_CPU):
    """A runtime that checkpoints every epoch, and is interrupted after this one."""

    def stop(progress):
        if (progress.phase, progress.epoch) == (phase, epoch):
            raise Interrupted

    return replace(runtime, on_epoch=stop, checkpoint_seconds=0)
