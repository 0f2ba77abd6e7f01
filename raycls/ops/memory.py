"""How much memory a fit may take, and how glibc treats the large tensors that every step makes and frees."""

import ctypes
import itertools
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raycls.errors import RayclsError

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


def memory_limit() -> int:
    """Return the bytes that this process may use: the least of the machine's, its container's and `ulimit`'s."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limit for limit in limits if limit > 0)


@contextmanager
def within_memory(needed: int, fix: str) -> Iterator[None]:
    """Refuse work that needs more bytes than there are: at once if that is known, or else when an allocation fails."""
    limit = memory_limit()
    advice = f"the limit for this process is {limit / 1e9:.1f} GB. {fix}"
    if needed > limit:
        raise RayclsError(f"The model needs at least {needed / 1e9:.1f} GB of memory, and {advice}")
    try:
        yield
    except (MemoryError, RuntimeError) as error:  # torch's allocators raise the second
        if "CUDA out of memory" in str(error):
            raise RayclsError(f"The model ran out of the GPU's memory. {fix}") from None
        if isinstance(error, MemoryError) or "allocate memory" in str(error) or "bad_alloc" in str(error):
            raise RayclsError(f"The model ran out of memory: {advice}") from None
        raise


def release_freed_memory() -> None:
    """Hand back what Arrow and glibc have kept of freed blocks, before larger arrays that could not reuse it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    release_kept_memory(every=1)
