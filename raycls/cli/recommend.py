"""`raycls recommend`."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from raycls.cli.options import OWN_FILE_OPTIONS
from raycls.errors import RayclsError


def layout_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for key, (flag, metavar, text) in reversed(OWN_FILE_OPTIONS.items()):
        if key.endswith(("column", "format")):
            click.option(flag, key, metavar=metavar, help=text)(command)
    return command


@click.command()
@click.argument("folder", metavar="MODEL_DIR")
@click.option("--user", "users", metavar="ID", multiple=True, help="Only this user; may be repeated.")
@click.option("-n", type=click.IntRange(min=1), metavar="N", default=10, help="Items in a list [10].")
@click.option("--out", metavar="FILE", help="A .csv, .csv.gz or .parquet file, in place of standard output.")
@click.option("--exclude", metavar="FILE", help="Items that nobody gets, one id a line.")
@click.option("--exact-ids", is_flag=True, help="In CSV, leave ids such as =1+1 unmarked. Not for spreadsheets.")
@click.option("--import", "modules", metavar="MODULE", multiple=True, help="The module of your own scorer.")
@click.option("--interactions", metavar="FILE", help="The items of people who joined after training.")
@click.option("--friends", metavar="FILE", help="Their friendships.")
@layout_options
def recommend(
    folder: str,
    users: tuple[str, ...],
    n: int,
    out: str | None,
    exclude: str | None,
    exact_ids: bool,
    modules: tuple[str, ...],
    interactions: str | None,
    friends: str | None,
    **layout: str | None,
) -> None:
    """List unseen items as user,rank,item,score,source.

    By default for every known user, or with --interactions or --friends for the newcomers in those files.
    """
    from raycls.experiments.api import load
    from raycls.ops.memory import keep_freed_memory
    from raycls.recommender.exclusions import read_exclusions
    from raycls.recommender.output import write_csv, write_file
    from raycls.storage import Location

    if out and str(Location.of(out)) in (str(Location.of(path)) for path in (exclude, interactions, friends) if path):
        raise RayclsError(f"--out would overwrite {out}, which is also an input.")
    for module in modules:
        try:
            import_module(module)
        except (ImportError, ValueError) as error:
            raise RayclsError(f"Cannot import {module!r}: {error}. Is its folder on PYTHONPATH?") from None
    model = load(folder)
    keep_freed_memory()
    blocks = model.stream(
        users or None,
        n,
        exclude=() if exclude is None else read_exclusions(exclude, model.audience.items),
        interactions=interactions,
        friends=friends,
        **{key: value for key, value in layout.items() if value is not None},
    )
    if out is None:
        write_csv(blocks, sys.stdout.buffer, exact_ids)
    else:
        write_file(blocks, Location.of(out), exact_ids)
