"""When a block's arrays are freed, and whether their memory stays with the process for the next block.

The allocator and the collector are tuned only in a process that is ours: the command's, or a local worker's.
"""

import ctypes
import gc
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# The options of glibc's mallopt.
TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

_is_ours = _is_frozen = False
_held: list[Any] = []


def own_this_process() -> None:
    global _is_ours
    _is_ours = True


def keep_freed_memory() -> None:
    """Memory that goes back to the system must be faulted in again by the next block: a third of its time."""
    if _is_ours and _LIBC:
        _LIBC.mallopt(MMAP_THRESHOLD, 2**25)
        _LIBC.mallopt(TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(TOP_PAD, 2**26)
    else:
        _pass_a_large_array()
        if _LIBC and threading.current_thread() is threading.main_thread():  # a Dask worker's never see the run end
            _hold_heap()


@cache
def _pass_a_large_array() -> None:
    """Once it has seen one this large come and go, glibc keeps twice as much of its own accord."""
    bytes(2**25 - 2**16)


def _hold_heap() -> None:
    """In a user's session, keep an array that is never written above a block's memory, until the run ends.

    glibc gives back only the top of its heap.
    """
    import numpy as np

    _held[:] = [max([*_held, np.empty(2**24, np.uint8)], key=lambda array: array.ctypes.data)]


def return_freed_memory() -> None:
    _held.clear()
    if _is_ours and _LIBC:
        _LIBC.mallopt(TRIM_THRESHOLD, 2**26)  # the most that glibc would have chosen itself
        _LIBC.mallopt(TOP_PAD, 2**17)
        _LIBC.malloc_trim(0)


@contextmanager
def released() -> Iterator[None]:
    """Free a block's arrays when it ends. Fits and their caches refer to each other, so they wait for the collector,
    which counts objects and not bytes. Paused, it leaves them all young, and collecting those is quick.
    """
    global _is_frozen
    pauses, before = _is_ours and gc.isenabled(), gc.get_stats()
    if pauses and not _is_frozen:
        gc.freeze()  # the imports, which the first collection would search in vain
        _is_frozen = True
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if _held:
            _hold_heap()
        # Each collection in the meantime has aged the block's objects by a generation.
        aged = [age + 1 for age, stats in enumerate(gc.get_stats()) if stats != before[age]]
        gc.collect(min(max(aged, default=0), 2))
        if pauses:
            gc.enable()
