"""The fitted or true law of one treatment or censoring indicator, given its past."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.learners.base import Fit, Fixed, Sensitivities, Task, own_fold
from simstudy_tmle.learners.glm.multinomial import MultinomialLogit
from simstudy_tmle.model.layout import CONTINUOUS, IN_TRIAL
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows

LARGEST_DEFAULT_BOUND = 0.01


@dataclass(frozen=True)
class Bounds:
    """Bounds on the probabilities in a weight. With no `low`, each fitted law has its own default, and others none."""

    low: float | None = None
    high: float | None = None
    floor: float = 0.0


def default_bound(share: Any, n: int) -> Any:
    """It falls with n, as in Gruber and others (2022), and with the value's share, which spares a rare arm."""
    balanced = 5 / (math.sqrt(n) * math.log(max(n, 2)))
    return np.minimum(2 * share * balanced, LARGEST_DEFAULT_BOUND)


class Law(ABC):
    """`column` is the treatment, or `IN_TRIAL`. It is None for censoring, where the value of interest is always 0.

    `default_bounds` holds the least probability of each value, or one for all values.
    """

    is_density = False
    default_bounds: Sequence[Any] = (0.0,)

    def __init__(self, column: str | None, fits: Sequence[Fit]) -> None:
        self.column, self.fits = column, fits
        self.issues = Issues(*(fit.issues for fit in fits))

    def value(self, rows: Rows) -> Any:
        if self.column == IN_TRIAL:
            return rows.columns.get(IN_TRIAL, 1.0)
        return rows[self.column] if self.column else 0.0

    def bound_by_default(self, shares: Sequence[Any], n: int) -> None:
        self.default_bounds = [default_bound(share, n) for share in shares]

    @abstractmethod
    def probability(self, rows: Rows) -> Array:
        """Of the value that the rows hold."""

    def limits(self, rows: Rows, bounds: Bounds) -> tuple[Any, Any]:
        if bounds.low is not None:
            return bounds.low, None
        if len(self.default_bounds) == 1:
            return self.default_bounds[0], None
        value = self.value(rows)
        if not np.ndim(value):
            return self.default_bounds[int(value)], None
        return total((value == level) * bound for level, bound in enumerate(self.default_bounds)), None

    @abstractmethod
    def influence(self, sensitivities: Sensitivities) -> Any:
        """Each row's effect, through the fitted parameters, on the sum of `weight * log probability(rows)`."""


class Binary(Law):
    def __init__(self, column: str | None, fit: Fit, in_range: bool = True) -> None:
        super().__init__(column, [fit])
        self.fit, self.in_range = fit, in_range

    def one(self, rows: Rows) -> Array:
        return self.fit(rows) if self.in_range else np.clip(self.fit(rows), 0.0, 1.0)

    def probability(self, rows: Rows) -> Array:
        value, one = self.value(rows), self.one(rows)
        if np.ndim(value):
            return np.where(value == 1, one, 1.0 - one)
        return one if value else 1.0 - one

    def limits(self, rows: Rows, bounds: Bounds) -> tuple[Any, Any]:
        if bounds.low is None or bounds.high is None or self.column in (None, IN_TRIAL):
            return super().limits(rows, bounds)
        is_one = self.value(rows) == 1
        return np.where(is_one, bounds.low, 1 - bounds.high)[()], np.where(is_one, bounds.high, 1 - bounds.low)[()]

    def influence(self, sensitivities: Sensitivities) -> Any:
        slopes = [
            (rows, weighted(weight, (2 * self.value(rows) - 1) / self.probability(rows)))
            for rows, weight in sensitivities
        ]
        return self.fit.pull_back(slopes)[1]


class Categorical(Law):
    """From a multinomial logit, from the true probabilities of the levels from 1, or from one fit for each level."""

    def probability(self, rows: Rows) -> Array:
        chances, value = self._chances(rows), self.value(rows)
        if not np.ndim(value):
            return chances[int(value)]
        return total((value == level) * chance for level, chance in enumerate(chances))

    def _chances(self, rows: Rows) -> list[Array]:
        if isinstance(self.fits[0], MultinomialLogit):
            others = list(self.fits[0](rows))
        elif isinstance(self.fits[0], Fixed):
            others = [fit(rows) for fit in self.fits]
        else:
            scores = [np.clip(fit(rows), 1e-12, 1.0) for fit in self.fits]
            return [score / sum(scores) for score in scores]
        return [np.maximum(1 - total(others), 0.0), *others]

    def influence(self, sensitivities: Sensitivities) -> Any:
        if not isinstance(fit := self.fits[0], MultinomialLogit):
            return 0.0
        return fit.influence([(rows, self.value(rows), weight) for rows, weight in sensitivities])


class TrueDensity(Law):
    is_density = True

    def probability(self, rows: Rows) -> Array:
        return self.fits[0](rows)

    def influence(self, sensitivities: Sensitivities) -> Any:
        return 0.0


class NormalDensity(Law):
    """A normal density around a learner's mean. `rows` are those on which its residuals give the variance."""

    is_density = True

    def __init__(self, column: str, fit: Fit, task: Task, rows: Rows) -> None:
        super().__init__(column, [fit])
        self.fit = fit
        self.used = task.train if rows.fold is None else task.train.max(axis=1, keepdims=True)
        self.squares = self.used * (task.response - fit(rows)) ** 2
        self.count = self.used.sum(axis=-1, keepdims=True)
        self.variance = self.squares.sum(axis=-1, keepdims=True) / self.count
        self.issues.fail(~(self.variance > 0), f"the {task.label} leaves no variance for a density")

    def probability(self, rows: Rows) -> Array:
        variance = own_fold(self.variance, rows)
        return np.exp(-0.5 * (self.value(rows) - self.fit(rows)) ** 2 / variance) / np.sqrt(2 * np.pi * variance)

    def influence(self, sensitivities: Sensitivities) -> Any:
        slopes, by_variance = [], 0.0
        for rows, weight in sensitivities:
            slope = (self.value(rows) - self.fit(rows)) / self.variance
            slopes.append((rows, weighted(weight, slope)))
            by_variance += weighted(weight, slope**2 - 1 / self.variance).sum(axis=-1, keepdims=True) / 2
        return self.fit.pull_back(slopes)[1] + by_variance * (self.squares - self.used * self.variance) / self.count


def true_law(oracle: Oracle, index: int, role: str) -> Law:
    step = oracle.layout.steps[index]
    if role == "censoring":
        return Binary(None, Fixed(oracle.censoring(index)[0]))
    if role == "participation":
        return Binary(IN_TRIAL, Fixed(oracle.participation()[0]))
    fits = [Fixed(function) for function in oracle.treatment(index)]
    if step.levels == 2:
        return Binary(step.treatment, fits[0])
    return (TrueDensity if step.levels == CONTINUOUS else Categorical)(step.treatment, fits)
