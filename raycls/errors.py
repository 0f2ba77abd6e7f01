"""Errors that are shown to the user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class RayclsError(Exception):
    """Something the user can put right. The message names the cause."""


class DivergedError(RayclsError):
    """Training ran away to infinite or undefined numbers."""


class StoreError(RayclsError):
    """A disk or an object store did not give a file that may well be there, and whole."""


def unknown(kind: str, name: str, known: Iterable[str]) -> RayclsError:
    """The error for a name that is not among `known`, with the likeliest fix."""
    choices, name = list(known), name[:200]
    hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, choices, n=1))
    return RayclsError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or 'nothing'}.")
