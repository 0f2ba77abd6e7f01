"""A user's interactions and friends, from files or frames, cleaned in one way."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raycls.data import cells, columns, notes
from raycls.data.columns import Role
from raycls.data.dataset import Dataset
from raycls.data.layout import DETECTED, Layout
from raycls.data.named import NAMED
from raycls.data.tables import Place, Table, frame_table, open_lists, open_table
from raycls.errors import RayclsError

log = logging.getLogger(__name__)

Source: TypeAlias = Place | pd.DataFrame
Lines = dict[str, np.ndarray]
"""The lines of the rows that were dropped or only partly read, by reason."""


def read_interactions(source: Source, layout: Layout = DETECTED) -> pd.DataFrame:
    """`user` and `item` as text, and numeric `weight` and `time` if the source has them, indexed by line."""
    return _interactions(source, layout, {})


def read_friends(source: Source, layout: Layout = DETECTED) -> pd.DataFrame:
    """`user` and `friend` as text, indexed by line, without distrust."""
    return _friends(source, layout, {})


def own_dataset(
    name: str,
    interactions: Source,
    friends: Source | None = None,
    test: Source | None = None,
    layout: Layout = DETECTED,
) -> Dataset:
    lines: Lines = {}
    events = _interactions(interactions, layout, lines)
    if events.empty:
        dropped = "".join(f" {notes.describe(reason, len(found))}." for reason, found in lines.items())
        raise RayclsError(f"{_label(interactions, 'interactions')} has no usable interaction.{dropped}")
    links = test_pairs = None
    if friends is not None:
        links = _friends(friends, layout, lines)
        between_two = links[links["user"] != links["friend"]]
        matching = [(ids, events["user"]) for _, ids in between_two.items()]
        _require_matching_ids(matching, _label(friends, "friends"), _label(interactions, "interactions"))
    if test is not None:
        test_pairs = _interactions(test, layout, lines, notes.TEST_PREFIX)
        matching = [(test_pairs[kind], events[kind]) for kind in ("user", "item")]
        _require_matching_ids(matching, _label(test, "test"), _label(interactions, "interactions"))
        is_repeat = test_pairs.duplicated(["user", "item"])
        test_pairs = test_pairs[~_note(lines, notes.TEST_PREFIX + "repeated_interactions", is_repeat)]
    split = "random" if test is None else "given"
    return Dataset.from_ids(own_name(name), events, links, lines=lines, test_pairs=test_pairs, default_split=split)


def own_name(name: str) -> str:
    """Shipped settings and published figures go by the named data sets' names, so own data never has one."""
    return f"own-{name}" if name.casefold() in NAMED else name


def _interactions(source: Source, layout: Layout, lines: Lines, prefix: str = "") -> pd.DataFrame:
    if layout.format == "lists" and not isinstance(source, pd.DataFrame):
        table = open_lists(source)
    else:
        table = _open(source, "test" if prefix else "interactions", columns.INTERACTION_ROLES, layout)
    rows, table, found = _with_ids(table, columns.INTERACTION_ROLES, layout, lines, prefix)
    if rows.empty:
        return rows
    if columns.TIME in found:
        rows["time"] = cells.as_times(table, found[columns.TIME], layout.time_format)
        _note(lines, prefix + "missing_times", rows["time"].isna())
    if columns.RATING in found:
        rows["weight"] = cells.as_numbers(table, found[columns.RATING], columns.RATING.flag)
        if layout.min_rating is not None:
            return rows[~_note(lines, prefix + "below_min_rating", ~(rows["weight"] >= layout.min_rating))]
        _note(lines, prefix + "missing_ratings", rows["weight"].isna())
    elif layout.min_rating is not None and not prefix:  # a test file may well list the liked items alone
        raise RayclsError(f"--min-rating needs ratings, and none were found in {table.source}. See --rating-column.")
    return rows


def _friends(source: Source, layout: Layout, lines: Lines) -> pd.DataFrame:
    table = _open(source, "friends", columns.FRIEND_ROLES, layout)
    rows, table, found = _with_ids(table, columns.FRIEND_ROLES, layout, lines, "friend_")
    if columns.TRUST not in found:
        if layout.trust_column is None:
            _refuse_unexplained_negatives(table, set(found.values()))
        return rows
    trust = cells.as_numbers(table, found[columns.TRUST], columns.TRUST.flag)
    pairs = pd.MultiIndex.from_frame(rows)
    hostile = pairs[(trust < 0).to_numpy()]
    # A link is undirected, so trust in return would make a friend of someone distrusted.
    return rows[~_note(lines, "distrust_links", (trust == 0) | pairs.isin(hostile) | pairs.isin(hostile.swaplevel()))]


def _refuse_unexplained_negatives(table: Table, used: set[int]) -> None:
    for position in table.cells.columns.difference(list(used)):
        is_negative = cells.as_text(table.cells[position]).str.fullmatch(r"-[0-9.,]+")
        if is_negative.any():
            raise table.error(
                is_negative.idxmax(),
                f"column {position + 1} is negative, which may mean distrust."
                f" Pass --trust-column {position + 1} if it does, or --trust-column none.",
            )


def _label(source: Source, kind: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"The {kind} frame"


def _open(source: Source, kind: str, roles: Sequence[Role], layout: Layout) -> Table:
    if isinstance(source, str | os.PathLike):
        return open_table(source, lambda row: columns.is_header(row, roles, layout))
    return frame_table(source, _label(source, kind))


def _with_ids(
    table: Table, roles: Sequence[Role], layout: Layout, lines: Lines, prefix: str
) -> tuple[pd.DataFrame, Table, dict[Role, int]]:
    """The two id columns of the rows that have both, the table of those rows, and each role's position."""
    id_roles = [role for role in roles if role.required]
    if table.cells.empty:
        return pd.DataFrame({role.name: [] for role in id_roles}, dtype="string[pyarrow]"), table, {}
    found = columns.find_columns(table, roles, layout)
    used = {role.name: table.headings[n] if table.headings else n + 1 for role, n in found.items()}
    log.info("%s: columns %s", table.source, used)
    ids = pd.DataFrame({role.name: cells.as_ids(table, found[role]) for role in id_roles})
    is_dropped = _note(lines, prefix + "empty_ids", (ids == "").any(axis=1))
    if table.headings:  # as when exports are joined end to end
        is_header = (ids == [table.headings[found[role]] for role in id_roles]).all(axis=1)
        is_dropped = is_dropped | _note(lines, prefix + "repeated_headers", is_header)
    return ids[~is_dropped].copy(), replace(table, cells=table.cells[~is_dropped]), found


def _note(lines: Lines, reason: str, is_affected: pd.Series) -> np.ndarray:
    """Record and log the marked rows, and hand back the marks."""
    marks = is_affected.to_numpy(bool)
    if marks.any():
        lines[reason] = is_affected.index[marks].to_numpy()
        log.warning("Note: %s", notes.describe(reason, marks.sum(), lines[reason][: notes.SHOWN_LINES + 1].tolist()))
    return marks


def _require_matching_ids(matching: list[tuple[pd.Series, pd.Series]], source: str, interactions: str) -> None:
    """`matching` has each id column of `source`, with the interactions' column that it refers to."""

    def examples(ids: pd.Series) -> str:
        return ", ".join(repr(text[:40]) for text in ids.drop_duplicates().head(3))

    strangers = [
        (ids, known) for ids, known in matching if not pc.any(pc.is_in(pa.array(ids), pa.array(known))).as_py()
    ]
    # One gap makes pandas write a whole column as 12.0, while the other column still matches.
    as_floats = [pair for pair in strangers if any(ids.str.endswith(".0").all() for ids in pair)]
    if as_floats or len(strangers) == len(matching):
        ids, known = (as_floats or strangers)[0]
        problem = "has no usable row" if ids.empty else f"has ids that match no {known.name}, such as {examples(ids)}"
        raise RayclsError(f"{source} {problem}. {interactions} has {known.name}s such as {examples(known)}.")
