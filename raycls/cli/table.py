"""`raycls table`."""

import logging

import click

from raycls.errors import RayclsError

logger = logging.getLogger(__name__)


@click.command()
@click.argument("directory", metavar="[DIR]", required=False)
@click.option(
    "--format", type=click.Choice(["text", "md", "csv", "latex", "html"]), default="text", help="html adds the plots."
)
@click.option("--cold", type=click.IntRange(min=0), metavar="N", help="Most training items of a cold user [20].")
@click.option("--published", is_flag=True, help="Show the paper's figures too.")
@click.option("--against", metavar="MODEL", help="Compare with this model's default run, not with the best baseline.")
@click.option("--plot", metavar="FILE", help="Also save accuracy by history length, as .png, .svg or .pdf.")
def table(
    directory: str | None, format: str, cold: int | None, published: bool, against: str | None, plot: str | None
) -> None:
    """Print tables of the runs stored in DIR, a path or URI [$RAYCLS_RESULTS, or results]."""
    from raycls.config import COLD_LIMIT
    from raycls.escaping import printable
    from raycls.experiments.records import load_runs
    from raycls.report.published import published_notes
    from raycls.report.setups import benchmarks
    from raycls.report.tables import render
    from raycls.storage import Location, results_folder

    results = results_folder(directory)
    runs, problems = load_runs(results)
    for problem in problems:
        logger.warning("Left out: %s", printable(problem))
    if not runs:
        raise RayclsError(f"No readable run in {results / 'runs'}. Name the folder that `raycls sweep --out` wrote.")

    # click drops the bold again unless the output is a terminal.
    report = render(runs, format, COLD_LIMIT if cold is None else cold, published, against=against, styled=True)
    if published and format == "csv":  # which has no place for notes
        everything = benchmarks(runs)
        for note in dict.fromkeys(note for one in everything for note in published_notes(one, everything)):
            logger.info(note)
    if plot is not None:
        from raycls.report.plots import history_image

        file = Location.of(plot)
        file.write(history_image(benchmarks(runs), file.name.rpartition(".")[2].lower()))
    click.echo(report, nl=False)
