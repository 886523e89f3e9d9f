"""The reduced regressions of `drtmle`, whose inputs are the fitted outcome and propensity."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fit, Task
from simstudy_tmle.model.study import Reduction
from simstudy_tmle.process.rows import Rows


def fit_reduction(reduction: Reduction, inputs: Rows, response: Array, among: Array, train: Array, label: str) -> Fit:
    """`among` is 1 on the rows that the regression is for, and `train` on each fold's training rows."""
    train = among if reduction.is_default else train * among
    task = Task(inputs.with_fold(None), 0, response, train, label, label == "reduced propensity")
    fit = fitting.fit(reduction.model, task)
    if reduction.is_default:
        return _Bounded(fit, task)
    if not task.probability:
        low, high = extremes(response, among > 0)
        beyond = np.maximum(low - fit(inputs), fit(inputs) - high) > high - low
        message = f"the {label} extrapolates far beyond its responses, which can inflate the standard error"
        fit.issues.warn(beyond & (high > low), message)
    return fit


class _Bounded(Fit):
    """A fit on all folds at once, which predicts nothing beyond its fitted values.

    The inputs cluster: a held-out fold's come from another fit than the training rows', and each update spreads a few
    rows far from the rest. A spline that extrapolates to those gives them enormous corrections, which the next update
    enlarges. One with a few coefficients needs no cross-fitting.
    """

    def __init__(self, fit: Fit, task: Task) -> None:
        self.fit, self.issues = fit, Issues(fit.issues)
        self.limits = extremes(fit(task.rows), task.train > 0)

    def predict(self, rows: Rows) -> Array:
        return np.clip(self.fit(rows.with_fold(None)), *self.limits)
