"""Running others' code: what it raises or warns of stays with its replicate, and its random numbers repeat."""

from __future__ import annotations

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

import numpy as np

from simstudy_tmle.core.errors import RunError
from simstudy_tmle.core.issues import Issues

# Set by `replay`, which wants the traceback and not a failed row.
RAISING: ContextVar[bool] = ContextVar("raising", default=False)

# The seed of the call in progress. Unlike the global generators, no other thread can move it.
SEED: ContextVar[int] = ContextVar("seed", default=0)

# What this process is in the middle of, innermost last, for the progress line.
AT_WORK: list[str] = []

MACHINE_TROUBLE = (MemoryError, OSError, ImportError)
WITHHELD = "its words may quote the data file, so only `replay` shows them"


class Replicate(Protocol):
    replicate: int

    def seed(self, purpose: str) -> int: ...


def stop_on_machine_trouble(error: BaseException, where: str) -> None:
    """A failed row is kept for good, so an error that a repair of the machine would end stops the run."""
    if isinstance(error, RunError):
        raise error
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, MACHINE_TROUBLE) or "bad_alloc" in str(cause):
            remedy = "free some memory or use fewer jobs" if isinstance(cause, MemoryError) else "mend that"
            raise RunError(
                f"{where} raised {type(cause).__name__}: {cause}. This is trouble of the machine and no result, so "
                f"{remedy}, and the same command goes on"
            ) from error
        cause = cause.__cause__


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators, and put back the user's states afterwards."""
    states = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    outer = SEED.set(seed)
    try:
        yield
    finally:
        SEED.reset(outer)
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])


@contextmanager
def guarded(
    issues: Issues,
    index: int,
    label: str,
    streams: Replicate,
    is_private: bool,
    call: object = "",
    is_ours: bool = False,
) -> Iterator[None]:
    """`index` is the replicate's place in its block. `streams` seed it, by the label and by which `call` this is.

    Our own code uses no global generator, and is spared the seeding. Others' words are left out where the rows are
    private, since they often quote a cell.
    """
    withholds = is_private and not is_ours and not RAISING.get()
    where = f"the {label}, in replicate {streams.replicate},"
    seeding = nullcontext() if is_ours else _seeded(streams.seed(f"{label} {call}"))
    AT_WORK.append(where.rstrip(","))
    with warnings.catch_warnings(record=True, action="always") as caught, seeding:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"It was in {AT_WORK[-1]}.")
            raise
        except (Exception, SystemExit) as error:
            if RAISING.get():
                raise
            stop_on_machine_trouble(error, where)
            issues.fail(index, f"the {label} raised {type(error).__name__}: {WITHHELD if withholds else error}")
        finally:
            AT_WORK.pop()
    for warning in caught:
        if not issubclass(warning.category, DeprecationWarning | FutureWarning | ResourceWarning):
            first_line = str(warning.message).strip().partition("\n")[0]
            issues.warn(index, f"the {label} warned: {WITHHELD if withholds else first_line[:150]}")
