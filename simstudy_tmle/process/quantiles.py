"""The true quantiles, density and distribution function of one variable."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.evaluate import evaluate, simulate
from simstudy_tmle.language.nodes import Draw, Name, Number
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs import selection
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.points import Evaluation, dimensions
from simstudy_tmle.process.integration.wide import WideSets
from simstudy_tmle.process.streams import Streams

SETS, POINTS, BATCH = 16, 2**16, 1024


class ClosedLaw:
    """A variable that is one draw with constant arguments."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw

    def quantile(self, q: float) -> float:
        return float(self.draw.distribution.draw(q, [evaluate(arg, {}) for arg in self.draw.args]))

    def quantiles(self, q: float) -> Array:
        return np.array([self.quantile(q)])

    def density(self, q: float) -> float:
        return float(self._form("density", np.float64(self.quantile(q))))

    def cdf(self, x: Array) -> Array:
        """With one value for each set along a new last axis."""
        return self._form("cdf", x[..., None])

    def _form(self, which: str, x: object) -> Array:
        form = self.draw.distribution.closed_form(which, self.draw.args, Name("x"))
        assert form
        return evaluate(form, {"x": x})


class SampledLaw:
    """Any other variable, from its values and their weights on Sobol sets, both with the axes (set, point)."""

    def __init__(self, name: str, values: Array, weights: Array) -> None:
        order = np.argsort(
            values := np.where(weights > 0, values, np.inf), axis=-1
        )  # rows that count for nothing go last
        self.name, self.values = name, np.take_along_axis(values, order, axis=-1)
        self.weights = np.take_along_axis(weights, order, axis=-1) / weights.sum(axis=-1, keepdims=True)
        self.below = np.cumsum(self.weights, axis=-1)

    def quantile(self, q: float) -> float:
        return float(self.quantiles(q).mean())

    def quantiles(self, q: float) -> Array:
        middles = self.below - self.weights / 2
        return np.array([np.interp(q, *pair) for pair in zip(middles, self.values, strict=True)])

    def density(self, q: float) -> float:
        width = 0.05 * min(q, 1 - q)
        first, last = np.searchsorted(self.below[0], [q - width, q + width])
        near = self.values[0, max(first - 1, 0) : last + 2]
        if (np.diff(near) == 0).mean() > 0.05:
            raise InputError(f"'{self.name}' is discrete at its {q:g} quantile, so that has no influence function")
        return 2 * width / (self.quantile(q + width) - self.quantile(q - width))

    def cdf(self, x: Array) -> Array:
        shares = [
            np.append(0.0, below)[np.searchsorted(values, x, side="right")]
            for values, below in zip(self.values, self.below, strict=True)
        ]
        return np.stack(shares, axis=-1)


@lru_cache(maxsize=8)
def quantile_law(process: Process, name: str, seed: int) -> ClosedLaw | SampledLaw:
    index = [variable.name for variable in process.variables].index(name)
    variables = algebra.needed(list(process.variables[: index + 1]))
    tree, scheme = variables[-1].tree, process.scheme
    if scheme and (scheme.no_limit or any(variable.name in scheme.shared for variable in variables)):
        raise InputError("a true quantile needs rows that are independent in the limit, with no draw that all share")
    causes = selection.behind_keep(scheme.variables) if scheme else []
    if (
        not causes
        and isinstance(tree, Draw)
        and tree.distribution.closed_form("cdf", tree.args)
        and all(isinstance(arg, Number) for arg in tree.args)
    ):
        law = ClosedLaw(tree)
        if law.quantile(0.25) < law.quantile(0.75):
            return law
    sobol = WideSets(dimensions([*variables, *causes]), SETS, Streams(seed, 0, 0).generator("truth"))
    values, weights = [], []
    for _ in range(POINTS // BATCH):
        at = sobol.take(BATCH)
        masses = at.weights * (selection.is_kept(causes, Evaluation(at.points), at.weights.shape) if causes else 1)
        common = masses > 1  # an invalid value is an error, except far out in a tail
        drawn = simulate(variables, Evaluation(at.points), common.shape, counts=common.copy)[name]
        values.append(np.where(np.isfinite(drawn), drawn, 0.0))
        weights.append(np.where(np.isfinite(drawn), masses, 0.0))
    return SampledLaw(name, np.concatenate(values, axis=1), np.concatenate(weights, axis=1))
