"""The true quantiles, density and distribution function of one variable."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.evaluate import evaluate, simulate
from simstudy_tmle.language.nodes import Draw, Name, Number
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.points import Evaluation, SobolSets, dimensions
from simstudy_tmle.process.streams import Streams

SETS, POINTS = 16, 2**16


class ClosedLaw:
    """A variable that is one draw with constant arguments."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw

    def quantile(self, q: float) -> float:
        return float(self.draw.distribution.quantile(q, *(evaluate(arg, {}) for arg in self.draw.args)))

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
    """Any other variable, from its sorted values on Sobol sets."""

    def __init__(self, name: str, values: Array) -> None:
        self.name, self.values = name, np.sort(values, axis=-1)

    def quantile(self, q: float) -> float:
        return float(self.quantiles(q).mean())

    def quantiles(self, q: float) -> Array:
        return np.array([np.interp(q * POINTS - 0.5, np.arange(POINTS), values) for values in self.values])

    def density(self, q: float) -> float:
        width = 0.05 * min(q, 1 - q)
        near = self.values[0, int((q - width) * POINTS) : int((q + width) * POINTS) + 3]
        if (np.diff(near) == 0).mean() > 0.05:
            raise InputError(f"'{self.name}' is discrete at its {q:g} quantile, so that has no influence function")
        return 2 * width / (self.quantile(q + width) - self.quantile(q - width))

    def cdf(self, x: Array) -> Array:
        return np.stack([np.searchsorted(values, x, side="right") / POINTS for values in self.values], axis=-1)


@lru_cache(maxsize=8)
def quantile_law(process: Process, name: str, seed: int) -> ClosedLaw | SampledLaw:
    index = [variable.name for variable in process.variables].index(name)
    variables = algebra.needed(list(process.variables[: index + 1]))
    tree = variables[-1].tree
    if isinstance(tree, Draw) and tree.distribution.cdf and all(isinstance(arg, Number) for arg in tree.args):
        law = ClosedLaw(tree)
        if law.quantile(0.25) < law.quantile(0.75):
            return law
    sobol = SobolSets(dimensions(variables), SETS, Streams(seed, 0, 0).generator("truth"))
    parts = [simulate(variables, Evaluation(points), (SETS * 1024,))[name] for points in sobol.batches(POINTS, 1024)]
    return SampledLaw(name, np.concatenate([part.reshape(SETS, -1) for part in parts], axis=1))
