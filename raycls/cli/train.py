"""`raycls train`."""

from typing import TYPE_CHECKING

import click

from raycls.cli.options import data_options, single_option

if TYPE_CHECKING:
    from raycls.data.sources import OwnFiles


@click.command()
@click.argument("model")
@data_options
@click.option("--recipe", type=click.Choice(["tuned", "paper"]), default="tuned", show_default=True)
@click.option("--split", metavar="NAME", help="published, random, cold-start, temporal, leave-last-out or given.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change one of the model's settings.")
@click.option("--workers", default=1, show_default=True, help="Two or more start Ray Train.")
@single_option("--out", metavar="DIR", help="Store the run here, with checkpoints on the way.")
@click.option("--json", "as_json", is_flag=True, help="Print the run's record instead of a table.")
def train(
    model: str,
    source: "str | OwnFiles",
    recipe: str,
    split: str | None,
    seed: int,
    assignments: tuple[str, ...],
    workers: int,
    out: str | None,
    as_json: bool,
) -> None:
    """One evaluated run of MODEL: select on validation, refit, test.

    MODEL is a built-in model such as clsrec, lightgcn or social-rerank, or your own module:Class.
    """
    from raycls.api import run_experiment
    from raycls.config import parse_assignments
    from raycls.data.sources import load_dataset
    from raycls.experiments.problem import Problem
    from raycls.experiments.run import Experiment
    from raycls.models.registry import resolve_settings
    from raycls.report.tables import render

    changes = parse_assignments(assignments)
    resolve_settings(model, recipe, changes)  # before any data is read or downloaded
    experiment = Experiment.of(Problem.of(load_dataset(source), split, seed=seed), model, recipe, changes)
    run = run_experiment(experiment, workers, out)
    click.echo(run.record.model_dump_json(indent=1) if as_json else render([run]))
    if out is None:
        click.echo("The run was not stored. To keep it for `raycls table`, pass --out DIR.", err=True)
