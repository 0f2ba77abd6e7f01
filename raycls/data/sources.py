"""Where a data set comes from: a name, or a user's own files."""

import os
import re
from pathlib import PurePath

from pydantic import field_validator

from raycls.data.dataset import Dataset
from raycls.data.files import own_dataset, own_name
from raycls.data.layout import Layout
from raycls.data.named import load_named


class OwnFiles(Layout):
    """A user's files. Sweep files use the same keys."""

    interactions: str
    friends: str | None = None
    test: str | None = None
    """Laid out like `interactions`. With it, the default split is `given`."""
    name: str | None = None
    """What tables call the data; by default the interactions file's stem."""

    @field_validator("interactions", "friends", "test", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        if path == "":
            raise ValueError("the path is empty")
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @property
    def dataset_name(self) -> str:
        unpacked = re.sub(r"\.(gz|bz2|zst)$", "", self.interactions)
        return own_name(self.name or PurePath(unpacked).stem or "data")


def load_dataset(source: str | OwnFiles) -> Dataset:
    if isinstance(source, str):
        return load_named(source)
    return own_dataset(source.dataset_name, source.interactions, source.friends, source.test, source)
