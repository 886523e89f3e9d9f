"""A block of data sets with its folds and fits, and what an analysis of it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from simstudy_tmle.arrays import Array
from simstudy_tmle.estimators.influence import MeanFit
from simstudy_tmle.estimators.nuisances import Nuisances
from simstudy_tmle.estimators.plain import PlugIn
from simstudy_tmle.learners.issues import Issues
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


@dataclass(eq=False)
class Estimate:
    """One estimand in each replicate of a block. `value` and `se` are on the log scale for a ratio.

    `fits` or `plug_in` is what the diagnostics look into. `leave_one_out` keeps the empirical influence once it is
    known, and `columns` holds further result columns.
    """

    value: Array
    issues: Issues
    se: Array | None = None
    fits: Sequence[MeanFit] = ()
    plug_in: PlugIn | None = None
    leave_one_out: Array | None = None
    columns: dict[str, Array] = field(default_factory=dict)

    def usable(self) -> Array:
        """The values, with NaN for the replicates that failed."""
        values = np.where(np.isfinite(self.value), self.value, np.nan)
        values[list(self.issues.failed())] = np.nan
        return values


def standard_error(influence: Array) -> Array:
    """From the variance with divisor n."""
    n = influence.shape[-1]
    centred = influence - influence.mean(axis=-1, keepdims=True)
    return np.sqrt(np.vecdot(centred, centred)).ravel() / n
