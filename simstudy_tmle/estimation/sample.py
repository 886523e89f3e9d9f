"""A block of data sets with its folds and fits."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import cross_fitting_folds

# From the setting `folds` and the number of a repeat, to fold numbers and their count.
Splitter = Callable[[Any, int], tuple[Array, int]]


class Sample:
    def __init__(self, rows: Rows, oracle: Oracle | None = None, splitter: Splitter | None = None) -> None:
        self.rows, self.oracle = rows, oracle
        self.split = cache(splitter or (lambda folds, repeat: (cross_fitting_folds(rows, folds, repeat), folds)))
        self._nuisances: dict[tuple[Any, int], Nuisances] = {}

    def nuisances(self, folds: int | str, repeat: int = 0) -> Nuisances:
        if (folds, repeat) not in self._nuisances:
            fold, count = (None, 1) if folds == 1 else self.split(folds, repeat)
            self._nuisances[folds, repeat] = Nuisances(self.rows, fold, count, self.oracle)
        return self._nuisances[folds, repeat]

    def resample(self, replicate: int, chosen: Array) -> Sample:
        """A block of resamples of one data set. Rows keep their folds, and learners their seeds."""

        def splitter(folds: Any, repeat: int) -> tuple[Array, int]:
            fold, count = self.split(folds, repeat)
            return fold[replicate, 0][chosen][:, None], count

        return Sample(self.rows.take(replicate, chosen), self.oracle, splitter)
