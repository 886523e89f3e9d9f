"""When a block's arrays are freed, and whether their memory stays with the process for the next block."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's mallopt.
TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Memory that goes back to the system must be faulted in again by the next block: a third of its time."""
    if _LIBC:
        _LIBC.mallopt(MMAP_THRESHOLD, 2**25)
        _LIBC.mallopt(TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(TOP_PAD, 2**26)  # keeps the heaps of other threads, such as a Dask worker's


def return_freed_memory() -> None:
    if _LIBC:
        _LIBC.mallopt(TRIM_THRESHOLD, 2**26)  # the most that glibc would have chosen itself
        _LIBC.mallopt(TOP_PAD, 2**17)
        _LIBC.malloc_trim(0)


@contextmanager
def released() -> Iterator[None]:
    """Free a block's arrays when it ends. Fits and their caches refer to each other, so they wait for the collector,
    which counts objects and not bytes. Paused, it leaves them all young, and collecting those is quick.
    """
    was_enabled, before = gc.isenabled(), gc.get_stats()
    gc.disable()
    try:
        yield
    finally:
        # A block within this one, of resamples or repeats, has aged this one's objects by a generation.
        aged = [age + 1 for age, stats in enumerate(gc.get_stats()[:2]) if stats != before[age]]
        gc.collect(max(aged, default=0))
        if was_enabled:
            gc.enable()
