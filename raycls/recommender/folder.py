"""A saved model: data files named after their content, and `model.json`, which lists them.

Replacing `model.json` is the one step that switches a folder from the old model to the new one.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import safetensors.numpy
from pyarrow.fs import FileType
from pydantic import BaseModel, Field, ValidationError

from raycls.config import VERSION
from raycls.data.dataset import binary_matrix
from raycls.data.ids import IdMap, as_text
from raycls.errors import RayclsError
from raycls.models.arrays import from_arrays, to_arrays
from raycls.models.registry import MODELS
from raycls.models.retrieval import Retriever
from raycls.recommender.findings import Findings
from raycls.recommender.profiles import Profiles
from raycls.recommender.requests import Ledger
from raycls.storage import Location, Place, from_parquet, to_parquet

FORMAT_VERSION = 1
MANIFEST = "model.json"
RETIRED_RETRIEVERS = ("raycls.models.rerank.social_rerank",)
"""The modules of retrievers that saved models hold, and that no model makes any more."""
MATRICES = ("liked", "seen", "friends")
DATA_FILE = r"^(scorer|audience|users|items)-[0-9a-f]{16}\.(safetensors|parquet)$"


class Manifest(BaseModel):
    kind: Literal["raycls-model"]
    format: int
    raycls: str
    scorer: str
    min_rating: float | None
    files: dict[str, Annotated[str, Field(pattern=DATA_FILE)]]
    findings: Findings


def check_destination(place: Place) -> None:
    """Refuse a place that holds anything but a model, or that cannot be written."""
    folder = Location.of(place)
    is_file = folder.filesystem.get_file_info(folder.path).type not in (FileType.Directory, FileType.NotFound)
    try:
        # Data files alone are what a first save leaves when it is killed.
        if is_file or not all(re.match(DATA_FILE, child.name) for child in folder.children()):
            read_manifest(folder)
    except RayclsError as error:
        raise RayclsError(f"{error} It is left as it is: choose a new or empty folder.") from None
    (folder if folder.exists() else folder.parent).check_writable()


def save_model(place: Place, retriever: Retriever, ledger: Ledger, findings: Findings) -> None:
    check_destination(place)
    folder = Location.of(place)
    pairs = {name: np.stack(getattr(ledger.profiles, name).nonzero()).astype(np.int32) for name in MATRICES}
    contents = {
        "scorer.safetensors": safetensors.numpy.save(to_arrays(retriever)),
        "audience.safetensors": safetensors.numpy.save(pairs | {"is_trained": ledger.profiles.is_trained}),
        "users.parquet": to_parquet(pa.table({"id": ledger.users.ids})),
        "items.parquet": to_parquet(pa.table({"id": ledger.items.ids})),
    }
    files = {part: _file_name(part, content) for part, content in contents.items()}
    manifest = Manifest(
        kind="raycls-model",
        format=FORMAT_VERSION,
        raycls=VERSION,
        scorer=_scorer_name(type(retriever)),
        min_rating=ledger.min_rating,
        files=files,
        findings=findings,
    )
    former = _files_in_use(folder)
    try:
        for part, content in contents.items():
            (folder / files[part]).write(content)
        (folder / MANIFEST).write(manifest.model_dump_json(indent=1).encode() + b"\n")
    finally:
        for name in former.union(files.values()) - _files_in_use(folder):
            (folder / name).delete()


def load_model(place: Place) -> tuple[Retriever, Ledger, Findings]:
    folder = Location.of(place)
    manifest = read_manifest(folder)
    if (retriever_class := _find_retriever(manifest)) is None:
        raise RayclsError(
            f"{folder} needs the scorer {manifest.scorer!r}, which this raycls does not have. "
            "If it is yours, import its module first: with --import MODULE, or in Python."
        )

    def read(part: str) -> bytes:
        content = (folder / manifest.files[part]).read()
        if _file_name(part, content) != manifest.files[part]:
            raise ValueError(f"{manifest.files[part]} does not match its checksum")
        return content

    try:
        retriever = from_arrays(retriever_class, safetensors.numpy.load(read("scorer.safetensors")))
        users, items = (IdMap(as_text(from_parquet(read(f"{name}.parquet"))["id"])) for name in ("users", "items"))
        history = safetensors.numpy.load(read("audience.safetensors"))
        liked, seen, friends = (
            binary_matrix(history[name][0], history[name][1], (len(users), width))
            for name, width in zip(MATRICES, (len(items), len(items), len(history["is_trained"])), strict=True)
        )
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise RayclsError(f"{folder} is damaged: {error}") from None
    return retriever, Ledger(users, items, Profiles(liked, seen, friends), manifest.min_rating), manifest.findings


def _find_retriever(manifest: Manifest) -> type[Retriever] | None:
    """Import only raycls's own modules, the likeliest first. Importing what a folder names would let it run code."""
    likeliest = MODELS.get(manifest.findings.chosen.model, MODELS["popular"])
    for place in (likeliest, *MODELS.values(), *RETIRED_RETRIEVERS):
        import_module(place.partition(":")[0])
        if found := [known for known in _subclasses(Retriever) if _scorer_name(known) == manifest.scorer]:
            return found[0]
    return None


def read_manifest(folder: Location) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read())
    except (OSError, ValueError):
        fields = None
    if not isinstance(fields, dict) or fields.get("kind") != "raycls-model":
        raise RayclsError(f"{folder} is not a raycls model: it has no {MANIFEST} written by `raycls fit`.")
    if isinstance(fields.get("format"), int) and fields["format"] > FORMAT_VERSION:
        raise RayclsError(f"{folder} was written by a newer raycls (format {fields['format']}). Upgrade to use it.")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise RayclsError(f"{folder} is damaged: {MANIFEST} has a bad {error.errors()[0]['loc'][0]!r}.") from None


def _files_in_use(folder: Location) -> set[str]:
    return set(read_manifest(folder).files.values()) if (folder / MANIFEST).exists() else set()


def _file_name(part: str, content: bytes) -> str:
    return part.replace(".", f"-{hashlib.sha256(content).hexdigest()[:16]}.")


def _scorer_name(retriever: type[Retriever]) -> str:
    """Built-in scorers go without their module, so that they can move without breaking saved models."""
    return (
        retriever.__name__
        if retriever.__module__.startswith("raycls.")
        else f"{retriever.__module__}:{retriever.__qualname__}"
    )


def _subclasses(retriever: Any) -> Iterator[type[Retriever]]:
    """The newest first, as a notebook may have defined one several times."""
    for subclass in reversed(retriever.__subclasses__()):
        yield subclass
        yield from _subclasses(subclass)
