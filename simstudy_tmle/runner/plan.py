"""What is missing from a study, and how it is cut into tasks of a second or so."""

from __future__ import annotations

import re
import time
from collections import deque
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimation.inference.designs import SamplingDesign, design_of
from simstudy_tmle.estimation.registry import method_of
from simstudy_tmle.estimation.settings import REPEATS, RESAMPLES
from simstudy_tmle.learners.registry import is_batched
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.sizes import block_size
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.process.sampling import example_rows
from simstudy_tmle.runner.store.fingerprints import series_fingerprint
from simstudy_tmle.runner.store.parts import Parts

# Seconds of work in a task: short at first, and longer as a run goes on, so that it leaves fewer files.
SHORTEST_TASK, LONGEST_TASK = 0.5, 3.0
MOST_ROWS_IN_TASK = 200_000
BYTES_FOR_A_SECOND = 50_000_000  # sending them takes about a fifth of that second
OVERHEAD_ROWS = 300  # a replicate costs about as much as this many more rows would


def refits(cell: Cell, analysis: Analysis) -> int:
    """How many times a replicate's analysis is repeated on resampled rows."""
    leaves_out = (analysis.se == "jackknife" or cell.empirical_influence) and method_of(analysis).refits
    left_out = _unit_count(cell.process, cell.n, design_of(analysis, cell.process.layout)) if leaves_out else 0
    return left_out + analysis[RESAMPLES] * (analysis.se == "bootstrap")


@lru_cache(maxsize=256)
def _unit_count(process: Process, n: int, design: SamplingDesign) -> int:
    return int(design.unit_count(example_rows(process, n))[0]) if design.has_few_units else n


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"a shard is I/K with I from 1 to K, such as 2/10, not '{text}'")
        return cls(int(match[1]), int(match[2]))

    def replicates(self, total: int) -> range:
        return range(1 + total * (self.index - 1) // self.count, 1 + total * self.index // self.count)


@dataclass(frozen=True, eq=False)
class BlockTask:
    """Some replicates of some analyses of a cell. `deaths` counts the workers that it has been lost with."""

    cell: Cell
    analyses: tuple[Analysis, ...]
    replicates: range
    deaths: int = 0

    @property
    def rows(self) -> int:
        """Analyses that differ only in their labels are computed once, and each gets the rows."""
        labelled = sum(map(set(self.analyses).__contains__, self.cell.analyses))
        return len(self.replicates) * labelled

    @property
    def label(self) -> str:
        first, last = self.replicates[0], self.replicates[-1]
        replicates = f"replicate {first}" if first == last else f"replicates {first} to {last}"
        return f"{replicates} of {self.cell.label}"

    @property
    def effort(self) -> int:
        return (
            len(self.replicates)
            * len({(each.scenario, each.estimator) for each in self.analyses})
            * (self.cell.n + OVERHEAD_ROWS)
        )

    @property
    def kind(self) -> tuple[int, tuple[Analysis, ...]]:
        return id(self.cell), self.analyses

    @property
    def block(self) -> int:
        return block_size(self.cell.n, len(self.cell.process.variables), self.cell.process.layout, self.analyses)

    @property
    def is_batched(self) -> bool:
        """Whether a whole block is known to take a fraction of a second."""
        cell, models = self.cell, [model for analysis in self.analyses for model in analysis.models]
        integrates = cell.decomposition and (len(cell.process.layout.steps) > 1 or cell.decomposition.size > 2**16)
        simple = all(model.known or is_batched(model) for model in models)
        repeated = any(
            refits(cell, each) or not method_of(each).is_batched or each[REPEATS] > 5 for each in self.analyses
        )
        return simple and not integrates and not repeated

    def after_death(self) -> list[BlockTask]:
        """Smaller tasks to try again with; none once one replicate of one analysis has killed two workers."""
        if len(self.replicates) > 1:
            step = -(-len(self.replicates) // 16)
            return [
                replace(self, replicates=self.replicates[at : at + step]) for at in range(0, len(self.replicates), step)
            ]
        if len(self.analyses) > 1:
            return [replace(self, analyses=(analysis,)) for analysis in self.analyses]
        return [] if self.deaths else [replace(self, deaths=1)]


def missing_work(study: Study, parts: Parts, shard: Shard) -> list[BlockTask]:
    """The analyses that lack the same replicates go together, so that they share data and fits."""
    work = []
    for cell, count in study.sized_cells:
        wanted = shard.replicates(count)
        gaps = {analysis: parts.missing(series_fingerprint(cell, analysis), wanted) for analysis in cell.analyses}
        edges = sorted({edge for ranges in gaps.values() for gap in ranges for edge in (gap.start, gap.stop)})
        for start, stop in pairwise(edges):
            if lacking := tuple(analysis for analysis, ranges in gaps.items() if any(start in gap for gap in ranges)):
                work.append(BlockTask(cell, lacking, range(start, stop)))
    return work


@dataclass
class Queue:
    """Hands out tasks, sized by how long the earlier ones took."""

    work: deque[BlockTask]
    retries: deque[BlockTask] = field(default_factory=deque)
    seconds_per_replicate: dict[object, float] = field(default_factory=dict)
    seconds_per_effort: float = 0.0
    started: float = field(default_factory=time.monotonic)

    def __bool__(self) -> bool:
        return bool(self.work or self.retries)

    def record(self, task: BlockTask, seconds: float) -> None:
        self.seconds_per_replicate[task.kind] = max(seconds, 1e-6) / len(task.replicates)
        self.seconds_per_effort = seconds / task.effort

    def seconds_left(self) -> float:
        known = self.seconds_per_replicate
        return sum(
            known[each.kind] * len(each.replicates) if each.kind in known else self.seconds_per_effort * each.effort
            for each in self.work
        )

    def next(self, workers: int) -> BlockTask:
        if self.retries:
            return self.retries.popleft()
        whole = self.work.popleft()
        size = self._size(whole, workers)
        if size < len(whole.replicates):
            self.work.appendleft(replace(whole, replicates=whole.replicates[size:]))
        return replace(whole, replicates=whole.replicates[:size])

    def _size(self, whole: BlockTask, workers: int) -> int:
        cost, block = self.seconds_per_replicate.get(whole.kind), whole.block
        if cost is None and not whole.is_batched:
            return 1
        if cost is None and not self.seconds_per_effort:
            return block
        cost = cost or self.seconds_per_effort * whole.effort / len(whole.replicates)
        seconds = min(max((time.monotonic() - self.started) / 20, SHORTEST_TASK), LONGEST_TASK)
        seconds = max(seconds, min(cost * (block + 0.5), LONGEST_TASK))  # a part of a block costs more a replicate
        if workers > 1 and len(self.work) < 50:  # towards the end, so that the workers finish together
            seconds = max(min(seconds, (self.seconds_left() + cost * len(whole.replicates)) / (2 * workers)), 0.1)
        if workers > 1 and (scheme := whole.cell.process.scheme):  # a data file's columns travel with every task
            seconds = max(seconds, workers * scheme.bytes_of_data / BYTES_FOR_A_SECOND)
        size = min(int(seconds / cost), MOST_ROWS_IN_TASK * len(whole.replicates) // whole.rows)
        return max(size // block * block if size > block else size, 1)
