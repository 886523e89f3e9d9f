"""What every learner is given, and what it gives back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.language.nodes import show
from simstudy_tmle.learners.design import Design, Encoder
from simstudy_tmle.learners.glm.linear_algebra import Split
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows

Sensitivities = Sequence[tuple[Rows, Array]]


@dataclass(eq=False)
class Task:
    """One regression for each replicate and fold: `train` is 1 on a fit's training rows and 0 elsewhere.

    `label` names the model in messages and seeds it. `probability` says that the response lies in [0, 1] by nature,
    and `limits` is the range to which the binomial family scales any other. `split` is given if the
    training sets are the same rows less one fold each.

    `weights` are case weights that broadcast to `train`, and are not negative. Their scale does not matter, and a row
    of weight 0 leaves the training set.
    """

    rows: Rows
    step: int
    response: Array
    train: Array
    label: str
    probability: bool
    limits: tuple[Array, Array] | None = None
    split: Split | None = None
    fits: dict[Model, Fit] = field(default_factory=dict)
    weights: Array | None = None

    def __post_init__(self) -> None:
        if self.weights is not None:
            self.train, self.split = self.train * (self.weights > 0), None

    @cached_property
    def mass(self) -> Array:
        """Each row's weight in each fit: 0 outside its training rows, and 1 on average in them."""
        if self.weights is None:
            return self.train
        mass = weighted(self.train, self.weights)
        return mass * (self.count / np.maximum(mass.sum(axis=-1, keepdims=True), 1e-300))

    @cached_property
    def count(self) -> Array:
        return self.train.sum(axis=-1, keepdims=True)

    @cached_property
    def average(self) -> Array:
        return np.vecdot(self.mass, self.response)[..., None] / np.maximum(self.count, 1)

    @cached_property
    def constant(self) -> Array:
        """The response where it is the same in all of a fit's training rows, and NaN elsewhere."""
        responses = np.broadcast_to(self.response, self.train.shape)
        first = np.take_along_axis(responses, self.train.argmax(axis=-1, keepdims=True), axis=-1)
        suspect = np.abs(self.average - first) <= 1e-9 * np.abs(first)
        if suspect.any():
            suspect &= ~((responses != first) & (self.train > 0)).any(axis=-1, keepdims=True)
        return np.where(self.count == 0, 0.0, np.where(suspect, first, np.nan))


class Fit(ABC):
    """A function of rows, with one member for each replicate and fold."""

    issues: Issues
    uses: frozenset[str] | None = None

    def __call__(self, rows: Rows) -> Array:
        return rows.cached(self, self.uses, lambda: self.predict(rows))

    @abstractmethod
    def predict(self, rows: Rows) -> Array: ...

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        """For the sandwich: how the sum of `weight * fit(rows)` moves, through the fitted coefficients, with each
        training row's response and with the logarithm of its weight. The rows have no `fold`.

        A fixed function does not move.
        """
        return 0.0, 0.0


class Fixed(Fit):
    """A function that is not fitted."""

    def __init__(self, function: Callable[[Rows], Any]) -> None:
        self.function, self.issues = function, Issues()

    def __call__(self, rows: Rows) -> Array:
        return self.predict(rows)

    def predict(self, rows: Rows) -> Array:
        values = self.function(rows)
        return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), rows.shape))


def own_fold(values: Array, rows: Rows) -> Array:
    """From every member's values, or one for each member, those of the member that did not see each row."""
    if rows.fold is None or values.shape[1] == 1:
        return values
    replicates, folds, width = values.shape

    def positions() -> Array:
        assert rows.fold is not None
        first = np.arange(replicates)[:, None, None] * folds + rows.fold
        return first * width + np.arange(width)

    return values.ravel()[rows.cached(("own fold", values.shape), (), positions)]


class FormulaFit(Fit):
    """A fit on a formula's columns."""

    def __init__(self, model: Model, task: Task) -> None:
        assert model.formula
        self.model, self.task, self.formula = model, task, model.formula
        self.issues, self.uses = Issues(), model.formula.columns
        formula, rows = self.formula, task.rows
        self.encoder = rows.cached(
            ("encoder", formula.text, task.step), self.uses, lambda: Encoder(formula, task.step, rows)
        )
        at_risk = rows.at_risk(task.step)
        empty = task.count == 0 if at_risk is None else (task.count == 0) & at_risk.any(axis=-1, keepdims=True)
        self.issues.fail(empty, f"the {task.label} has no rows to be fitted on")

    def design(self, rows: Rows) -> Design:
        design = self.encoder.design(rows)
        if design.invalid is not None:
            message = f"a term of the {self.task.label} ({self.formula.text}) is not a finite number in some rows"
            self.issues.fail(np.broadcast_to(design.invalid.any(axis=(1, 2)), len(self.task.train)), message)
        return design

    def predict(self, rows: Rows) -> Array:
        self._note_new_levels(rows)
        predictions = self.predict_from(self.design(rows), rows)
        if not np.isnan(self.task.constant).all():
            constant = own_fold(self.task.constant, rows)
            return np.where(np.isnan(constant), predictions, constant)
        return predictions

    @abstractmethod
    def predict_from(self, design: Design, rows: Rows) -> Array: ...

    @cached_property
    def _levels_seen(self) -> dict[object, Array]:
        """For each factor, whether each fit has seen each level."""
        task = self.task
        return {
            factor: task.train @ np.swapaxes(self.encoder.values(factor, task.rows) == levels[:, None], 1, 2) > 0
            for factor, levels in self.encoder.levels.items()
        }

    def _note_new_levels(self, rows: Rows) -> None:
        for factor, levels in self.encoder.levels.items():
            values = self.encoder.values(factor, rows)
            seen = self._levels_seen[factor] @ (values[:, :1] == levels[:, None]).astype(float)
            new, at_risk = (own_fold(seen, rows) == 0) & ~np.isnan(values), rows.at_risk(self.task.step)
            message = f"a level of {show(factor.tree)} is not in the training rows of the {self.task.label}"
            self.issues.warn(
                new if at_risk is None else new & at_risk, f"{message}, and is predicted as the reference level"
            )
