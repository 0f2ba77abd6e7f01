"""`raycls fit`."""

from typing import TYPE_CHECKING

import click

from raycls.cli.options import data_options

if TYPE_CHECKING:
    from raycls.data.sources import OwnFiles


@click.command()
@click.argument("model", required=False)
@data_options
@click.option("--out", metavar="MODEL_DIR", required=True, help="A new or empty folder, or a model to replace.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change a setting of MODEL.")
@click.option("--split", metavar="NAME", help="How to hold pairs out, such as random, temporal or cold-start.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Seeds split and training [0].")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def fit(
    model: str | None,
    source: "str | OwnFiles",
    out: str,
    assignments: tuple[str, ...],
    split: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Choose a model, say what friends add, and save it.

    Without MODEL, a few that suit the data's size are compared on validation. The best is refitted on all the data.
    """
    from raycls.config import parse_assignments
    from raycls.data.sources import load_dataset
    from raycls.experiments.fitting import fit_dataset, with_low_ratings
    from raycls.recommender.folder import check_destination

    check_destination(out)
    fitted = fit_dataset(load_dataset(source), model, parse_assignments(assignments), split, seed)
    if not isinstance(source, str):
        fitted = with_low_ratings(fitted, source.interactions, source)
    fitted.save(out)
    click.echo(fitted.findings.model_dump_json() if as_json else fitted.findings)
