"""Frozen settings that refuse unknown keys, and the hash that names what they decide."""

import hashlib
import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from raycls.errors import RayclsError, unknown

VERSION = "0.4.0"
COLD_LIMIT = 20
"""A cold user has at most this many training items."""
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring = 2, 80


class Settings(BaseModel):
    """Base of all settings. Document each field with a docstring under it."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str = "setting") -> Self:
        """Validate what a user wrote; `kind` is what the message calls a key."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown(kind, str(key), cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ")
            shown = "" if problem["type"] == "missing" else f" (got {_SHORT.repr(problem['input'])})"
            raise RayclsError(f"Bad {kind} {place!r}: {reason}{shown}." if place else f"{reason}.") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | None]:
    """Turn `KEY=VALUE` texts into a mapping. The settings convert each value to its declared type."""
    values: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise RayclsError(f"Write a setting as KEY=VALUE, not {assignment!r}.")
        values[key] = None if value == "null" else value
    return values


def content_hash(*parts: Any) -> str:
    """A short hash of arrays and JSON values that is the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        own = hashlib.sha256()
        if isinstance(part, np.ndarray):
            for piece in np.array_split(part.ravel(), 1 + part.size // 2**20):  # a whole copy would be large
                own.update(piece.astype("<f8" if part.dtype.kind == "f" else "<i8").data)
        else:
            own.update(json.dumps(part, sort_keys=True).encode())
        digest.update(own.digest())
    return digest.hexdigest()[:16]
