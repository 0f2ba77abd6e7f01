"""How glibc treats the large tensors that every step makes and frees. Elsewhere these do nothing."""

import ctypes
import itertools
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_calls: "itertools.count[int] | None" = None


def keep_freed_memory() -> None:
    """Reuse large blocks. By default they are unmapped, and each step pays page faults for its tensors.

    It changes the whole process for good, so only the commands and Ray's workers call it.
    """
    global _calls
    if _LIBC and hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_MMAP_MAX, 0)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _calls = itertools.count()


def release_kept_memory(every: int = 16) -> None:
    """Hand kept blocks back now and then. Those that small allocations have cut into cannot be reused, and pile up."""
    if _LIBC and _calls and next(_calls) % every == 0:
        _LIBC.malloc_trim(0)
