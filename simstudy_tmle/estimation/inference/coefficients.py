"""The textbook standard errors of a GLM, with the covariates held fixed: the model's own, HC0 to HC3, and CR1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.glm.linear_algebra import gram, inverse, solve
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.process.rows import Rows

LEVERAGE_POWERS = {"hc2": 1, "hc3": 2}
FITS_ITSELF = 1e-10  # 1 − leverage


class Combination:
    """A linear function of one GLM's coefficients. `gradient` has the axes (replicate, 1, column of its basis)."""

    def __init__(self, fit: Glm, gradient: Array) -> None:
        self.fit, self.matrix, self.mass = fit, fit.basis.matrix, fit.task.mass
        self.residual, self.weight, _, expected = fit.family.terms(fit.coefficients @ self.matrix, fit.response)
        self.information = weighted(self.mass, expected * np.ones(self.mass.shape))
        self.gram = gram(self.matrix, self.information)
        self.gradient = gradient * fit.varies[..., None]
        self.direction = solve(self.gram, self.gradient, fit.kept)
        self.along = self.direction @ self.matrix  # each row's part in the combination, for a unit of its score
        self.count = fit.task.count[:, 0, 0]
        self.df = self.count - fit.kept.sum(axis=(1, 2))

    def model_variance(self) -> Array:
        variance = np.vecdot(self.direction, self.gradient)[:, 0]
        if self.fit.family.name == "poisson" or (self.fit.family.name == "binomial" and self.fit.task.probability):
            return variance
        pearson = weighted(self.mass, (self.mass * self.residual * self.weight) ** 2 / self.information)
        return variance * pearson.sum(axis=(1, 2)) / np.where(self.df > 0, self.df, np.nan)

    def terms(self, kind: str) -> Array:
        """Each row's part in the error, enlarged as the kind of standard error asks."""
        terms = weighted(self.mass, self.along * self.weight * self.residual)
        if kind == "hc1":
            return terms * np.sqrt(self.count / np.where(self.df > 0, self.df, np.nan))[:, None, None]
        if kind not in LEVERAGE_POWERS:
            return terms
        solved = inverse(self.gram, self.fit.kept)[:, 0] @ self.matrix
        left = 1 - self.information * np.einsum("rcn,rcn->rn", solved, self.matrix)[:, None]
        enlarged = terms / left ** (LEVERAGE_POWERS[kind] / 2)
        if (left > FITS_ITSELF).all():
            return enlarged
        # A row that fits itself has no residual. That is harmless only if it has no part in the combination.
        parts = np.abs(self.along * self.information)
        has_part = parts > 1e-8 * parts.max(axis=-1, keepdims=True)
        return np.where(left > FITS_ITSELF, enlarged, np.where(has_part, np.nan, 0.0))


def set_error(estimate: Estimate, combinations: Sequence[Combination], analysis: Analysis, rows: Rows) -> None:
    """Give an estimate, which is a sum of combinations, its standard error and its degrees of freedom."""
    design = design_of(analysis, rows.layout)
    if analysis.se == "model":
        estimate.se = np.sqrt(total(each.model_variance() for each in combinations))
    else:
        terms = total(each.terms(str(analysis.se)) for each in combinations)
        estimate.se = np.sqrt(np.maximum(design.squares(design.totals(terms, rows), rows), 0.0))
    if not design.has_few_units:
        df = total(each.df for each in combinations)
        estimate.df = np.where(df > 0, df, np.nan)
