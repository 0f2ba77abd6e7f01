"""Several workers give what one does. Three processes are started once, and run every case."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from raycls.data.dataset import TrainingData, row_counts
from raycls.evaluation.metrics import evaluate
from raycls.experiments.records import load_runs
from raycls.models.registry import RECIPES
from raycls.ops import topk as ranking
from raycls.ops.process_group import Team
from raycls.storage import Location
from tests.tiny import ON_CPU, TRAINED, Interrupted, all_scores, awkward_data, experiment, problem, stopping_at

SIZES = (3, 2)  # three divide neither the 16 columns nor the 16 shards evenly
CASES = {f"{model} {recipe}": (model, recipe, {}) for model, recipe in product(TRAINED, RECIPES)} | {
    "fewer users in a step than workers": ("clsrec", "tuned", {"steps_per_epoch": 60, "passes": 1, "gate": False}),
    "weighted rows": ("lightgcn", "tuned", {"user_balance": 0.5, "popular_negatives": 0.25}),
    "hidden edges": ("clsrec", "tuned", {"hide_edges": True, "layer_zero": False, "weight_decay": 0.1}),
}
RESUMED = ("clsrec", "sociallgn")  # one divides the columns, the other does not


@dataclass
class Witness:
    """Scores that tie often, and a note of whom they were asked for."""

    asked: list = field(default_factory=list)

    def scores(self, users):
        self.asked.extend(users.tolist())
        return torch.tensor(np.outer(users + 1, np.arange(problem().split.train.shape[1])) % 7).float()


def witnessed_evaluation(team):
    """With the split's sides swapped, which gives enough users for three blocks."""
    witness, split = Witness(), problem().split
    return evaluate(witness, TrainingData(split.test, problem().friends), split.train, team), witness.asked


def trained_scores(case, runtime):
    model, recipe, changes = CASES[case]
    return all_scores(model, awkward_data(), recipe, runtime=runtime, **changes)


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    ranking.BLOCK_SCORES = 1  # so that there are blocks to divide
    for size in (size for size in SIZES if rank < size):
        dist.init_process_group("gloo", f"file://{folder}/meeting-{size}", timedelta(seconds=120), size, rank)
        runtime = replace(ON_CPU, team=Team.of_process_group())
        users, asked = witnessed_evaluation(runtime.team)
        found = {case: trained_scores(case, runtime).numpy() for case in CASES}
        np.savez(folder / f"{size}-{rank}.npz", users=users.to_numpy(), asked=asked, **found)
        if size == 2:
            experiment("clsrec").run_into(Location.of(folder / "whole"), runtime)
            for model in RESUMED:
                with suppress(Interrupted):
                    experiment(model).run_into(Location.of(folder / model), stopping_at("train", 1, runtime))
        dist.barrier()
        dist.destroy_process_group()


def start_workers(_, folder):
    """Forked from one fresh process, the workers share its seconds of importing."""
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports torch's compiler
    torch.multiprocessing.start_processes(work, (folder,), nprocs=max(SIZES), start_method="fork")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    torch.multiprocessing.spawn(start_workers, (folder,))
    return folder


def by_worker(folder, size, key):
    return [dict(np.load(folder / f"{size}-{rank}.npz"))[key] for rank in range(size)]


def assert_same_run(run, alone):
    assert run.record.epochs == alone.record.epochs
    for look, expected in zip(run.record.curve, alone.record.curve, strict=True):
        assert look.loss == pytest.approx(expected.loss, rel=1e-4)
        assert look.validation == pytest.approx(expected.validation, abs=1e-3)
    pd.testing.assert_frame_equal(run.users.iloc[:, :4], alone.users.iloc[:, :4])
    assert run.record.metrics["all"] == pytest.approx(alone.record.metrics["all"], abs=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_workers_train_the_same_model_as_one(folder, case):
    alone = trained_scores(case, ON_CPU).numpy()
    for size in SIZES:
        for scores in by_worker(folder, size, case):
            np.testing.assert_allclose(scores, alone, atol=2e-4 * np.abs(alone).max())


@pytest.mark.parametrize("size", SIZES)
def test_each_user_is_ranked_by_one_worker_and_all_get_the_whole_table(folder, size):
    asked = by_worker(folder, size, "asked")
    assert all(len(users) for users in asked)
    assert np.array_equal(np.concatenate(asked), np.flatnonzero(row_counts(problem().split.train)))
    for users in by_worker(folder, size, "users"):
        assert np.array_equal(users, witnessed_evaluation(Team())[0].to_numpy())


def test_two_workers_select_refit_and_store_one_run(folder):
    (run,), problems = load_runs(Location.of(folder / "whole"))
    assert (run.record.hardware["workers"], problems) == (2, [])
    assert_same_run(run, experiment("clsrec").run(ON_CPU))


@pytest.mark.parametrize("model", RESUMED)
def test_one_worker_resumes_from_the_checkpoint_of_two(folder, model):
    trained = []
    run = experiment(model).run_into(Location.of(folder / model), replace(ON_CPU, on_epoch=trained.append))
    assert (trained[0].phase, trained[0].epoch) == ("train", 2)
    assert_same_run(run, experiment(model).run(ON_CPU))
