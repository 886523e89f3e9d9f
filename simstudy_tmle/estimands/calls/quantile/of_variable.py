"""A quantile of a fully observed variable, from one sort. It interpolates as R's and NumPy's defaults do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimands.descriptive import Summary
from simstudy_tmle.estimation.functional import Approach, Fitted, Totals, TruePart
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.quantiles import quantile_law
from simstudy_tmle.process.rows import Rows


def bandwidth(probability: float, n: Any) -> Any:
    """Hall and Sheather's, on the scale of probabilities, for a density from a difference of quantiles."""
    normal = NormalDist()
    z = normal.inv_cdf(probability)
    return (normal.inv_cdf(0.975) ** 2 * 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1) / n) ** (1 / 3)


@dataclass(frozen=True, eq=False)
class VariableQuantile(Summary):
    probability: float = 0.5
    is_smooth = False

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        rows = nuisances.across
        ordered = rows.cached(("sorted", self.tree), (), lambda: np.sort(self.values(rows), axis=-1))
        estimate = _interpolated(ordered, self.probability * (rows.shape[2] - 1))
        return _SampleQuantile(nuisances, estimate, Issues(), self, ordered)

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        law, p = quantile_law(process, self.variable, seed), self.probability
        density = law.density(p)
        return law.quantiles(p), TruePart(law.quantile(p), density, variance=p * (1 - p) / density**2)

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        return (self.probability - (self.values(rows) <= truth.value)) / truth.scale

    def population_mean(
        self, fit: _SampleQuantile, oracle: Oracle, truth: TruePart, totals: Totals, seed: int
    ) -> Array:
        below = quantile_law(oracle.process, self.variable, seed).cdf(fit.estimate[..., 0])
        return (self.probability - below) * fit.sparsity


@dataclass(eq=False)
class _SampleQuantile(Fitted):
    of: VariableQuantile
    ordered: Array

    @cached_property
    def sparsity(self) -> Array:
        """One over the density at the quantile."""
        p, n = self.of.probability, self.ordered.shape[2]
        width = bandwidth(p, n)
        low, high = max(p - width, 0.0) * (n - 1), min(p + width, 1.0) * (n - 1)
        return (_interpolated(self.ordered, high) - _interpolated(self.ordered, low)) * (n + 1) / (high - low)

    @cached_property
    def influence(self) -> Array:
        return (self.of.probability - (self.of.values(self.rows) <= self.estimate)) * self.sparsity

    def closed_error(self) -> Array:
        p = self.of.probability
        return self.sparsity.ravel() * np.sqrt(p * (1 - p) / self.ordered.shape[2])

    def leave_one_out(self) -> tuple[Array, Rows]:
        """Without one row, the quantile lies between two of three neighbouring order statistics."""
        n = self.ordered.shape[2]
        below, fraction = divmod(self.of.probability * (n - 2), 1)
        first, second, third = (self.ordered[..., min(int(below) + step, n - 1)] for step in range(3))
        pairs = ((second, third), (first, third), (first, second))
        values = np.concatenate([self.estimate[..., 0] - low - fraction * (high - low) for low, high in pairs], axis=-1)
        influence = np.repeat((n - 1) * values, [int(below) + 1, 1, n - int(below) - 2], axis=-1)
        return influence, self.nuisances.across.setting({self.of.variable: self.ordered}, "sorted")


def _interpolated(ordered: Array, position: float) -> Array:
    last = ordered.shape[-1] - 1
    below = min(int(position), last)
    low, high = ordered[..., below, None], ordered[..., min(below + 1, last), None]
    return low + (position - below) * (high - low)
