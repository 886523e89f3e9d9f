"""A spline in some fitted functions, with orthonormal columns in each fold's training rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, expit
from simstudy_tmle.learners.splines import natural_spline, quantile_knots
from simstudy_tmle.process.rows import Rows

RIDGE, NEWTON_STEPS = 0.5, 7
ALIASED = 1e-8  # the share of a column's sum of squares under which the earlier ones explain it


class SplineBasis:
    """The columns are a constant, each function, and then their bends, so the first few make a simpler model.

    `training` holds each function's values, and `train` is 1 on the training rows, with the axes (replicate, fold,
    row). Beyond the range of the training rows a function is held constant, so nothing is extrapolated.
    """

    def __init__(
        self, functions: Sequence[Callable[[Rows], Array]], training: Sequence[Array], train: Array, df: int
    ) -> None:
        self.functions, self.train = functions, train
        self.knots = [quantile_knots(np.where(train > 0, values, np.nan), df) for values in training]
        self.sizes = (1, 1 + len(functions), 1 + df * len(functions))
        columns = self._columns(training)
        self.transform = np.zeros((*columns.shape[:3], columns.shape[2])) + np.eye(columns.shape[2])
        self.is_used = np.zeros(columns.shape[:3], bool)
        for index in range(columns.shape[2]):
            self._orthonormalise(columns, index)
        self.training = columns

    def _columns(self, values: Sequence[Array]) -> Array:
        """With the axes (replicate, fold, column, row)."""
        pairs = zip(values, self.knots, strict=True)
        splines = [natural_spline(np.clip(each, knots[0], knots[-1]), knots) for each, knots in pairs]
        lines, bends = [spline[0] for spline in splines], [bend for spline in splines for bend in spline[1:]]
        return np.stack([np.ones(lines[0].shape), *lines, *bends], axis=2)

    def _orthonormalise(self, columns: Array, index: int) -> None:
        column, weights = columns[:, :, index], self.transform[:, :, index]
        size = np.vecdot(self.train * column, column)
        for earlier in range(index):
            slope = np.vecdot(self.train * column, columns[:, :, earlier])[..., None]
            column -= slope * columns[:, :, earlier]
            weights -= slope * self.transform[:, :, earlier]
        left = np.vecdot(self.train * column, column)
        self.is_used[:, :, index] = left > ALIASED * size
        scale = (self.is_used[:, :, index] / np.sqrt(np.maximum(left, 1e-300)))[..., None]
        column *= scale
        weights *= scale

    def combined(self, coefficients: Array, rows: Rows, chosen: Array) -> Array:
        """A combination of the columns at some rows. `coefficients` has the axes (chosen replicate, fold, column)."""
        columns = rows.cached(self, None, lambda: self._columns([function(rows) for function in self.functions]))
        weights = coefficients[:, :, None] @ self.transform[chosen]
        values = (weights @ columns[chosen])[:, :, 0]
        return values if rows.fold is None else np.take_along_axis(values, rows.fold[chosen], axis=1)

    def logistic(self, response: Array, size: int) -> tuple[Array, Array]:
        """The coefficients and BIC of a logistic regression on the first `size` columns.

        A slight ridge penalty keeps it from separating.
        """
        columns, train = self.training[:, :, :size], self.train
        count = np.maximum(train.sum(axis=-1), 2)
        penalty = np.eye(size) * RIDGE / count[..., None, None]
        coefficients = np.zeros(self.training.shape[:3])
        used = coefficients[:, :, :size]
        for _ in range(NEWTON_STEPS):
            fitted = expit((used[:, :, None] @ columns)[:, :, 0])
            score = columns @ (train * (response - fitted))[..., None] - penalty @ used[..., None]
            information = (columns * (train * fitted * (1 - fitted))[:, :, None]) @ np.swapaxes(columns, 2, 3)
            used += np.linalg.solve(np.nan_to_num(information) + penalty, score)[..., 0]
        link = (used[:, :, None] @ columns)[:, :, 0]
        deviance = 2 * np.vecdot(train, np.logaddexp(0, link) - response * link)
        return coefficients, deviance + np.log(count) * self.is_used[:, :, :size].sum(axis=-1)
