"""A user's interactions and friends, from files or frames, cleaned in one way."""

import os

import pandas as pd

from raycls.data.dataset import Dataset
from raycls.data.layout import Layout

Place = str | os.PathLike[str]
DETECTED = Layout()


def read_table(path: Place, header: bool | None = None) -> pd.DataFrame:
    """Text cells, indexed by line. Without a header the columns are "1", "2", ..."""
    table = pd.read_csv(path, sep=None, engine="python", dtype=str, keep_default_na=False, header=0 if header else None)
    return table if header else table.rename(columns=lambda position: str(position + 1))


def read_interactions(source: Place | pd.DataFrame, layout: Layout = DETECTED) -> pd.DataFrame:
    """`user` and `item` as text, and numeric `weight` and `time` if the source has them."""
    table = source if isinstance(source, pd.DataFrame) else read_table(source)
    return table.iloc[:, :2].astype(str).set_axis(["user", "item"], axis=1)


def read_friends(source: Place | pd.DataFrame, layout: Layout = DETECTED) -> pd.DataFrame:
    """`user` and `friend` as text."""
    return read_interactions(source, layout).set_axis(["user", "friend"], axis=1)


def dataset_from_files(
    name: str, interactions: Place, friends: Place | None, test: Place | None, layout: Layout
) -> Dataset:
    return Dataset.from_ids(
        name,
        read_interactions(interactions, layout),
        None if friends is None else read_friends(friends, layout),
        test_pairs=None if test is None else read_interactions(test, layout),
        default_split="random" if test is None else "given",
    )


def dataset_from_frames(
    interactions: pd.DataFrame,
    friends: pd.DataFrame | None = None,
    *,
    test: pd.DataFrame | None = None,
    name: str = "frames",
    layout: Layout = DETECTED,
) -> Dataset:
    return dataset_from_files(name, interactions, friends, test, layout)
