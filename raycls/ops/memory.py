"""How glibc treats the large tensors that every step makes and frees. Elsewhere these do nothing."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Reuse large blocks. By default they are unmapped, and each step pays page faults for its tensors."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_MAX, 0)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def releasing_memory(work: Iterable[T], every: int = 16) -> Iterator[T]:
    """Hand kept blocks back now and then. Those that small allocations have cut into cannot be reused, and pile up."""
    for number, piece in enumerate(work):
        if _GLIBC and number % every == 0:
            _GLIBC.malloc_trim(0)
        yield piece
