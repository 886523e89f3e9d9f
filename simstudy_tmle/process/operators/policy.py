"""A regime applied to observed rows: where it predicts, and how well each row follows it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, total, weighted
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.model.layout import Layout, Regime, Step
from simstudy_tmle.process.rows import STRIDE, Rows

Function = Callable[[Rows], Array]
Branch = tuple[Rows, Any]


def check_treatment(regime: Regime, step: Step, values: Array, is_private: bool) -> None:
    wrong = values[~np.isin(values, np.arange(step.levels))] if step.levels else values[~np.isfinite(values)]
    if wrong.size:
        takes = f"the values 0 to {step.levels - 1}" if step.levels else "finite values"
        given = "other values" if is_private else f"{wrong.flat[0]:g}"
        raise InputError(f"the regime '{regime.name}' gives {given}, but '{step.treatment}' takes {takes}")


class Policy(ABC):
    """One that is `stochastic` acts on the current treatment only, and leaves the earlier ones as observed."""

    def __init__(self, regime: Regime, layout: Layout) -> None:
        self.regime, self.layout, self.stochastic = regime, layout, regime.stochastic

    def path(self, rows: Rows) -> Rows:
        """The rows on which weights and residuals are evaluated. For followers they are the observed ones."""
        return rows

    @abstractmethod
    def branches(self, rows: Rows, index: int) -> list[Branch]:
        """The treatments that the regime may give at a step, as views with their probabilities."""

    def average(self, function: Function, rows: Rows, index: int) -> Array:
        branches = self.branches(rows, index)
        if len(branches) == 1:
            return function(branches[0][0])
        return total(weighted(np.asarray(probability), function(branch)) for branch, probability in branches)

    def at_path(self, function: Function, rows: Rows, index: int) -> Array:
        return function(self.path(rows))

    def density(self, rows: Rows, index: int) -> Any:
        """What the density of a continuous treatment is taken relative to."""
        return 1.0

    def agreement(self, rows: Rows, index: int) -> Any:
        """The regime's probability of the rows' treatments up to a step. Densities are left to the weights."""
        if index < 0:
            return 1.0
        return rows.cached(("agreement", self.regime, index), None, lambda: self._agreement(rows, index), lasting=True)

    def followed(self, rows: Rows, index: int) -> Array:
        """The agreement of the rows whose outcome of a step is seen, and 0 for the others."""
        return np.broadcast_to(masked(self.agreement(rows, index), rows.uncensored(index)), rows.shape)

    def _agreement(self, rows: Rows, index: int) -> Any:
        for stop in range(STRIDE, index, STRIDE):
            self.agreement(rows, stop)
        return self.agreement(rows, index - 1) * self.chance(rows, index)

    def chance(self, rows: Rows, index: int) -> Any:
        """The regime's probability of the rows' treatment at one step, unless that is left to the weights."""
        return 1.0
