"""Where a data set comes from: a name, or a user's own files."""

from pathlib import PurePath

from raycls.data.dataset import Dataset
from raycls.data.files import dataset_from_files
from raycls.data.layout import Layout
from raycls.data.named import NAMED, load_named


class OwnFiles(Layout):
    """A user's files. Sweep files use the same keys."""

    interactions: str
    friends: str | None = None
    test: str | None = None
    """Laid out like `interactions`. With it, the default split is `given`."""
    name: str | None = None
    """What tables call the data; by default the interactions file's stem."""

    @property
    def dataset_name(self) -> str:
        name = self.name or PurePath(self.interactions.removesuffix(".gz")).stem
        return f"own-{name}" if name in NAMED else name


def load_dataset(source: str | OwnFiles) -> Dataset:
    if isinstance(source, str):
        return load_named(source)
    return dataset_from_files(source.dataset_name, source.interactions, source.friends, source.test, source)
