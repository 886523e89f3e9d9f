"""The sample mean, variance and quantile of one variable, from at most one sort."""

from __future__ import annotations

from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.model.study import Estimand
from simstudy_tmle.process.rows import Rows


def influence_function(estimand: Estimand, x: Array, value: Any, mean: Any, sparsity: Any) -> Array:
    """At a law with this value of the estimand, this mean, and one over this density at the quantile."""
    if estimand.kind == "quantile":
        return (estimand.probability - (x <= value)) * sparsity
    return x - value if estimand.kind == "mean" else (x - mean) ** 2 - value


def _interpolated(ordered: Array, position: float) -> Array:
    below = min(int(position), ordered.shape[-1] - 1)
    low, high = ordered[..., below : below + 1], ordered[..., min(below + 1, ordered.shape[-1] - 1), None]
    return low + (position - below) * (high - low)


class PlugIn:
    """The variance divides by n, and a quantile interpolates as R's and NumPy's defaults do.

    For a quantile, `x` is sorted, so values for each row are in that order.
    """

    def __init__(self, rows: Rows, estimand: Estimand) -> None:
        self.estimand, name, self.n = estimand, str(estimand.variable), rows.shape[2]
        self.x, self.q = np.broadcast_to(rows[name], rows.shape), estimand.probability or 0.0
        self.mean = row_mean(self.x)
        if estimand.kind == "quantile":
            self.x = rows.cached(("sorted", name), (), lambda: np.sort(self.x, axis=-1))
            self.estimate = _interpolated(self.x, self.q * (self.n - 1))
        else:
            self.estimate = self.mean if estimand.kind == "mean" else row_mean((self.x - self.mean) ** 2)

    @cached_property
    def sparsity(self) -> Any:
        """One over the density at the quantile: a difference of quantiles, with Hall and Sheather's bandwidth."""
        if self.estimand.kind != "quantile":
            return None
        normal = NormalDist()
        z = normal.inv_cdf(self.q)
        width = (normal.inv_cdf(0.975) ** 2 * 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1) / self.n) ** (1 / 3)
        low, high = max(self.q - width, 0.0) * (self.n - 1), min(self.q + width, 1.0) * (self.n - 1)
        return (_interpolated(self.x, high) - _interpolated(self.x, low)) * (self.n + 1) / (high - low)

    @cached_property
    def influence(self) -> Array:
        return influence_function(self.estimand, self.x, self.estimate, self.mean, self.sparsity)

    def empirical_influence(self) -> Array:
        """(n − 1)(ψ̂ − ψ̂ without row j), in closed form."""
        n = self.n
        if self.estimand.kind == "mean":
            return self.influence
        if self.estimand.kind == "variance":
            return (self.x - self.mean) ** 2 * (n / (n - 1)) - self.estimate
        # Without one row, the quantile lies between two of three neighbouring order statistics.
        below, fraction = divmod(self.q * (n - 2), 1)
        first, second, third = (self.x[..., min(int(below) + step, n - 1), None] for step in range(3))
        pairs = ((second, third), (first, third), (first, second))
        values = np.concatenate([self.estimate - low - fraction * (high - low) for low, high in pairs], axis=-1)
        return np.repeat((n - 1) * values, [int(below) + 1, 1, n - int(below) - 2], axis=-1)
