"""Differences in means within classes of the propensity (Rosenbaum and Rubin, 1984)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, quantiles
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.comparisons import Comparison, observed, target_arms
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import register
from simstudy_tmle.estimation.settings import INFERENCE, SPLITTING
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.settings import Quantity

SUBCLASSES = Quantity("subclasses", 5, "The number of classes of the propensity", 1, 1000, whole=True)
ROUNDING = 1e-12  # equal covariates may give propensities that differ by this, and they stay in one class


class Stratification(Comparison):
    name = "stratification"
    title = "stratification on the propensity"
    other_names = {"subclassification": ""}
    settings = (*INFERENCE, *SPLITTING, SUBCLASSES)

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "pooled"

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        issues, count = Issues(), analysis[SUBCLASSES]
        (treated, outcome), propensity = observed(nuisances, issues), self.propensity(nuisances, analysis, issues)
        is_target = np.isin(treated, target_arms(analysis.estimand, nuisances.layout))
        cuts = quantiles(np.where(is_target, propensity, np.nan), np.arange(1, count) / count) - ROUNDING
        classes = np.stack([np.searchsorted(*pair, side="right") for pair in zip(cuts, propensity, strict=True)])

        def by_cell(values: Array) -> Array:
            """Sums with the axes (replicate, class, arm)."""
            cells = (np.arange(len(classes))[:, None] * count + classes) * 2 + treated
            return np.bincount(cells.ravel(), values.ravel(), len(classes) * count * 2).reshape(-1, count, 2)

        sizes, shares = by_cell(np.ones(outcome.shape)), by_cell(is_target * 1.0).sum(axis=-1)
        has_both = (sizes > 0).all(axis=-1)
        issues.warn((shares > 0) & ~has_both, "a subclass has only one arm, and is left out")
        issues.fail(~(has_both & (shares > 0)).any(axis=-1), "no subclass has both arms")
        shares = shares * has_both / (shares * has_both).sum(axis=-1, keepdims=True)

        means = by_cell(outcome) / np.maximum(sizes, 1)
        squares, df = np.maximum(by_cell(outcome**2) - sizes * means**2, 0.0), np.maximum(sizes - 1, 0)
        pooled = squares.sum(axis=1, keepdims=True) / df.sum(axis=1, keepdims=True)  # for a cell of one row
        variances = np.where(df > 0, squares / np.maximum(df, 1), pooled) / np.maximum(sizes, 1)
        value = np.vecdot(shares, means[..., 1] - means[..., 0])
        return Estimate(value, issues, np.sqrt(np.vecdot(shares**2, variances.sum(axis=-1))))


register(Stratification())
