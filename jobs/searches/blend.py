"""Validation NDCG@10 of `clsrec-ridge` over its share and temperature. A sweep would train CLSRec for every point."""

from dataclasses import replace
from itertools import product

import click
import torch

from raycls.data.dataset import TrainingData
from raycls.data.named import load_named
from raycls.evaluation.metrics import evaluate
from raycls.experiments.records import SELECTION_METRIC
from raycls.experiments.run import Experiment, Problem
from raycls.models.social.clsrec_ridge import Blend
from raycls.training.loop import fit
from raycls.training.runtime import Runtime

SHARES, TEMPERATURES = (0.3, 0.5, 0.7), (1, 2, 4)


@click.command(help=__doc__)
@click.argument("dataset")
@click.option("--epochs", type=click.IntRange(1), default=60, show_default=True)
def main(dataset: str, epochs: int) -> None:
    problem = Problem.of(load_named(dataset))
    experiment = Experiment.of(problem, "clsrec-ridge", changes={"blend_temperature": 1})
    data = TrainingData(problem.split.fit, problem.friends)
    blend = fit(experiment.kind, experiment.settings, data, epochs, problem.seed, Runtime()).scorer
    assert isinstance(blend, Blend)
    for share, temperature in product(SHARES, TEMPERATURES):
        learnt = replace(blend.learnt, users=blend.learnt.users / temperature)
        users = evaluate(Blend(learnt, blend.ridge, torch.tensor(share)), data, problem.split.validation)
        click.echo(f"clsrec_share={share} blend_temperature={temperature}: {users[SELECTION_METRIC].mean():.4f}")


if __name__ == "__main__":
    main()
