"""What a worker does with a task. It needs no disk: a job goes in, and the bytes of its parts come out."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy_tmle.core.guard import stop_on_machine_trouble
from simstudy_tmle.core.memory import keep_freed_memory, released
from simstudy_tmle.diagnostics.reference import Reference
from simstudy_tmle.estimation.inference.intervals import Columns
from simstudy_tmle.runner.block import compute_block, concatenate
from simstudy_tmle.runner.plan import BlockTask
from simstudy_tmle.runner.store.parts import encode

# Caches and warning filters belong to the process, so the threads of one Dask worker take turns.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    """For each analysis, its part, and its first failure or else the first reason for empty terms."""

    parts: list[bytes]
    failures: list[str | None]
    seconds: float

    @classmethod
    def of(cls, analyses: Sequence[Columns], seconds: float = 0.0) -> Outcome:
        return cls([encode(columns) for columns in analyses], [_first_trouble(each) for each in analyses], seconds)


def _first_trouble(columns: Columns) -> str | None:
    for row in np.flatnonzero(columns["status"] == "failed")[:1]:
        return f"replicate {columns['replicate'][row]} failed: {columns['message'][row]}"
    for replicate, note in zip(columns["replicate"], columns.get("terms_note", ()), strict=False):
        if isinstance(note, str):
            return f"replicate {replicate} has no error terms, since on the population {note}"
    return None


def _block(task: BlockTask, reference: Reference) -> list[Columns]:
    try:
        return compute_block(task.cell, reference, task.analyses, task.replicates)
    except MemoryError as error:
        stop_on_machine_trouble(error, task.label)
        raise


def compute(task: BlockTask, reference: Reference) -> Outcome:
    keep_freed_memory()
    start, size = time.perf_counter(), task.block
    blocks = []
    for first in range(0, len(task.replicates), size):
        with released():
            blocks.append(_block(replace(task, replicates=task.replicates[first : first + size]), reference))
    joined = [concatenate(parts) for parts in zip(*blocks, strict=True)]
    return Outcome.of(joined, time.perf_counter() - start)


def compute_packed(job: bytes) -> Outcome:
    with _ONE_AT_A_TIME:
        task, reference = pickle.loads(job)
        with threadpool_limits(1):
            return compute(task, reference)
