"""A block of data sets with its folds and fits."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.estimation.inference.designs import SamplingDesign, design_of
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import CROSS_FIT
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows

# From a design, the setting `folds` and the number of a repeat, to fold numbers and their count.
Splitter = Callable[[SamplingDesign, Any, int], tuple[Array, int]]


class Sample:
    """`left_out` keeps the empirical influence of each estimate that has needed it."""

    def __init__(self, rows: Rows, oracle: Oracle | None = None, splitter: Splitter | None = None) -> None:
        self.rows, self.oracle = rows, oracle
        self.split = cache(splitter or (lambda design, folds, repeat: (design.folds(rows, folds, repeat), folds)))
        self.left_out: dict[object, tuple[Array, Rows]] = {}
        self._nuisances = Memo()

    def nuisances(self, analysis: Analysis, repeat: int = 0) -> Nuisances:
        if analysis.folds == 1:
            return self._nuisances(None, lambda: Nuisances(self.rows, self.oracle))
        way = design_of(analysis, self.rows.layout), analysis.folds, repeat
        models = analysis[CROSS_FIT]
        return self._nuisances((way, models), lambda: Nuisances(self.rows, self.oracle, *self.split(*way), models))

    def fresh(self) -> Sample:
        """The same rows and folds, with no fits."""
        return Sample(self.rows.fresh(), self.oracle, self.split)

    def resample(self, replicate: int, chosen: Array) -> Sample:
        """A block of resamples of one data set. Rows keep their folds, and learners their seeds."""

        def splitter(design: SamplingDesign, folds: Any, repeat: int) -> tuple[Array, int]:
            fold, count = self.split(design, folds, repeat)
            return fold[replicate, 0][chosen][:, None], count

        return Sample(self.rows.take(replicate, chosen), self.oracle, splitter)
