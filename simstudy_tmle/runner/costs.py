"""How long a study will take, from timing a little of it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from simstudy_tmle.core.memory import return_freed_memory
from simstudy_tmle.diagnostics.reference import Reference
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.runner.plan import BlockTask, refits
from simstudy_tmle.runner.work import compute

SECONDS_OF_TIMING = 5.0


def expected_seconds(study: Study, references: Sequence[Reference]) -> float:
    """Cells are timed from the smallest while time allows, and the others scaled by n."""
    total, per_effort, deadline = 0.0, 0.0, time.monotonic() + SECONDS_OF_TIMING
    for cell, reference in sorted(zip(study.cells, references, strict=True), key=lambda pair: pair[0].n):
        effort = BlockTask(cell, cell.analyses, range(1)).effort * (
            1 + max(refits(cell, each) for each in cell.analyses)
        )
        if not per_effort or time.monotonic() < deadline:
            per_effort = _replicate_seconds(cell, reference) / effort
        total += per_effort * effort * study.replicates
    return_freed_memory()
    return total


def _replicate_seconds(cell: Cell, reference: Reference) -> float:
    """Refits are not made: each costs what the estimate alone does."""
    bare = replace(cell, empirical_influence=None)
    resampling = ("bootstrap", "jackknife")
    analyses = tuple(replace(each, se=None) if each.se in resampling else each for each in cell.analyses)
    seconds = _timed(bare, reference, analyses)
    for analysis in (analysis for analysis in cell.analyses if refits(cell, analysis)):
        seconds += refits(cell, analysis) * _timed(
            replace(bare, decomposition=None), reference, (replace(analysis, se=None),)
        )
    return seconds


def _timed(cell: Cell, reference: Reference, analyses: tuple[Analysis, ...]) -> float:
    """The first replicate also pays for imports and populations, and a few cost more each than a whole block."""
    task = BlockTask(cell, analyses, range(1, 2))
    if (seconds := compute(task, reference).seconds) > SECONDS_OF_TIMING:
        return seconds
    count = 0
    while (larger := max(min(task.block, int(1 / seconds)), 1)) > 2 * count:
        count = larger
        seconds = compute(replace(task, replicates=range(1, count + 1)), reference).seconds / count
    return seconds
