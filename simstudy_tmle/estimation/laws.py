"""The fitted or true law of one treatment or censoring indicator, given its past."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.learners.base import Fit, Fixed, Sensitivities, Task, own_fold
from simstudy_tmle.learners.glm.multinomial import MultinomialLogit
from simstudy_tmle.model.layout import CONTINUOUS
from simstudy_tmle.model.study import Bounds
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


class Law(ABC):
    """`column` is the treatment; None for censoring, where the value of interest is always 0."""

    is_density = False

    def __init__(self, column: str | None, fits: Sequence[Fit]) -> None:
        self.column, self.fits = column, fits
        self.issues = Issues(*(fit.issues for fit in fits))
        self.is_fixed = all(isinstance(fit, Fixed) for fit in fits)

    def value(self, rows: Rows) -> Any:
        return rows[self.column] if self.column else 0.0

    @abstractmethod
    def probability(self, rows: Rows) -> Array:
        """Of the value that the rows hold."""

    def limits(self, rows: Rows, bounds: Bounds) -> tuple[Any, Any]:
        return (0.0, None) if self.is_fixed and not bounds.on_fixed else (bounds.low, None)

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
        if bounds.high is None or not self.column:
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
        if isinstance(self.fits[0], MultinomialLogit) or self.is_fixed:
            others = [fit(rows) for fit in self.fits] if self.is_fixed else list(self.fits[0](rows))
            chances = [np.maximum(1 - sum(others), 0.0), *others]
        else:
            scores = [np.clip(fit(rows), 1e-12, 1.0) for fit in self.fits]
            chances = [score / sum(scores) for score in scores]
        value = self.value(rows)
        return (
            total((value == level) * chance for level, chance in enumerate(chances))
            if np.ndim(value)
            else chances[int(value)]
        )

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
    fits = [Fixed(function) for function in oracle.treatment(index)]
    if step.levels == 2:
        return Binary(step.treatment, fits[0])
    return (TrueDensity if step.levels == CONTINUOUS else Categorical)(step.treatment, fits)


def true_laws(oracle: Oracle, horizon: int) -> list[list[Law]]:
    return [
        [true_law(oracle, index, role) for role in step.mechanisms]
        for index, step in enumerate(oracle.layout.steps[:horizon])
    ]
