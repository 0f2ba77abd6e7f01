"""How glibc treats the large tensors that every step makes and frees. Elsewhere these do nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Reuse large blocks. By default they are unmapped, and each step pays page faults for its tensors."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_MAX, 0)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Hand kept blocks back. Those that small allocations have cut into are too short to reuse, and pile up."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
