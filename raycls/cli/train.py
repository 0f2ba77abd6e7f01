"""`raycls train`."""

from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from raycls.cli.options import data_options
from raycls.errors import RayclsError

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
@click.option("--out", metavar="DIR", help="Store the run here, with checkpoints on the way.")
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

    MODEL is clsrec, clsrec-ridge, bpr, diffnet, lightgcn, sociallgn, popular, social-ridge, social-rerank, or your own
    module:Class.
    """
    from raycls.config import parse_assignments
    from raycls.data.sources import load_dataset
    from raycls.experiments.plan import Job, Plan
    from raycls.experiments.records import is_finished, load_run, run_folder
    from raycls.experiments.run import Experiment, Problem
    from raycls.experiments.sweep_file import Resources
    from raycls.models.registry import resolve_settings
    from raycls.report.tables import render
    from raycls.storage import results_folder
    from raycls.training.runtime import Runtime, log_progress

    changes = parse_assignments(assignments)
    resolve_settings(model, recipe=recipe, changes=changes)  # before any data is read or downloaded
    experiment = Experiment.of(Problem.of(load_dataset(source), split, seed=seed), model, recipe, changes)
    experiment.check_workers(workers)
    with TemporaryDirectory(prefix="raycls-") as temporary:
        results = results_folder(out or temporary)
        if is_finished(results, experiment.name):
            click.echo(f"This run is already in {results}.", err=True)
        elif workers == 1:
            results.check_writable()
            experiment.run_into(results, Runtime(on_epoch=log_progress))
        else:
            results.check_writable()
            from raycls.cluster.sweep import run_plan

            if run_plan(Plan([], [Job(experiment, workers)]), Resources(), results):
                raise RayclsError("The run failed.")
        run = load_run(run_folder(results, experiment.name))
    click.echo(run.record.model_dump_json(indent=1) if as_json else render([run]))
