"""The gap between a fitted regression and the true one on a piece of a population, and its sums by set."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, weighted
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.learners.by_arm import ByArm
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.process.population import Piece
from simstudy_tmle.process.rows import Rows


class Gap:
    """`mass`, the weight of each point, is a number where all have the same."""

    def __init__(self, values: Array, piece: Piece, mass: Any) -> None:
        self.values, self.piece, self.mass = values, piece, mass

    def times(self, factor: Array) -> Array:
        if not np.ndim(self.mass):
            return self.mass * self.piece.sums(factor, self.values)
        factor = weighted(self.mass, factor)
        return self.piece.sums(factor, masked(self.values, None if np.isfinite(self.values.sum()) else factor != 0))

    def squared(self) -> Array:
        return self.times(self.values)


class LinearGap:
    """The gap of a least-squares fit, which is never written out point by point.

    With the truth split into its projection b'X and a rest e, the gap is (β − b)'X − e: a combination of a few columns
    that all replicates share. So its sums are small matrix products.
    """

    def __init__(self, fit: Glm, true: Array, rows: Rows, piece: Piece, mass: float, key: Any) -> None:
        design, sets = fit.design(rows), piece.count

        def split() -> tuple[Array, Array, Array]:
            matrix, truth = design.matrix[0, 0], true[0, 0]
            projection = np.linalg.lstsq(matrix.T, truth)[0]
            columns = np.vstack([matrix, projection @ matrix - truth]).T.reshape(sets, -1, len(matrix) + 1)
            return projection, np.ascontiguousarray(columns), np.swapaxes(columns, 1, 2) @ columns

        projection, self.columns, self.grams = rows.cached(("split", design, key), None, split, lasting=True)
        gaps = fit.in_design(fit.coefficients, design) - projection
        self.shape, self.mass = (*gaps.shape[:2], sets), mass
        self.coefficients = np.concatenate([gaps, np.ones_like(gaps[..., :1])], axis=-1).reshape(-1, gaps.shape[2] + 1)

    def _by_set(self, products: Array) -> Array:
        return self.mass * np.vecdot(products, self.coefficients).T.reshape(self.shape)

    def times(self, factor: Array) -> Array:
        by_set = np.broadcast_to(factor, (*self.shape[:2], factor.shape[2])).reshape(
            len(self.coefficients), self.shape[2], -1
        )
        return self._by_set(np.swapaxes(by_set, 0, 1) @ self.columns)

    def squared(self) -> Array:
        return np.maximum(self._by_set(self.coefficients @ self.grams), 0.0)


def gap_of(fit: Fit, true: Fit, rows: Rows, piece: Piece, mass: Any, key: Any) -> Gap | LinearGap:
    """`key` names the true function."""
    if isinstance(fit, ByArm) and len(arms := fit.arms(rows)) == 1:
        fit = arms[0][0]

    def make() -> Gap | LinearGap:
        is_linear = isinstance(fit, Glm) and fit.is_plain_least_squares and rows.fold is None
        if is_linear and not np.ndim(mass) and np.isfinite(true(rows).sum()):
            assert isinstance(fit, Glm)
            return LinearGap(fit, true(rows), rows, piece, mass, key)
        return Gap(fit(rows) - true(rows), piece, mass)

    return rows.cached((fit, "gap", key), None, make)
