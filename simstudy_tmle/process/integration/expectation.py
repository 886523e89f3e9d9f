"""The expectation of an expression given some columns: in closed form, by an exact sum, or by quadrature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, weighted
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import Node, draws
from simstudy_tmle.process.integration import algebra, sobol
from simstudy_tmle.process.integration.points import (
    Evaluation,
    Points,
    dimensions,
    is_enumerable,
    product_points,
    product_size,
)
from simstudy_tmle.process.rows import Rows

GAUSS_ORDERS = (8, 11, 16, 23, 32, 45, 64, 91)
VALUES_AT_ONCE = 2**15


class Expectation:
    """E[target | the columns that `variables` does not define]."""

    def __init__(self, variables: Sequence[Variable], target: Node) -> None:
        self.variables = algebra.average_out([*variables, Variable("", target)])
        self.dimensions = dimensions(self.variables)
        defined = {variable.name for variable in self.variables}
        self.given = sorted({name for variable in self.variables for name in variable.parents} - defined)

    def at(self, points: Points, given: Mapping[str, Any]) -> Array:
        """The weighted integrand, with the points along the last axis."""
        source, columns = Evaluation(points), dict(given)
        for variable in self.variables:
            columns[variable.name] = evaluate(variable.tree, columns, source)
        with np.errstate(all="ignore"):
            return weighted(np.asarray(source.weights()), columns[""])

    def exact_points(self, most: int, given: Mapping[str, Any], tolerance: float, lowest: int = 0) -> Points | None:
        """At most `most` points that sum exactly, or Gauss nodes whose order no longer matters on `given`."""
        if is_enumerable(self.dimensions, most):
            return product_points(self.dimensions)
        loose = [draw for variable in self.variables for draw in draws(variable.tree) if not self.dimensions[draw.key]]
        if any(draw.distribution.support != "continuous" for draw in loose):
            return None
        orders = [order for order in GAUSS_ORDERS if order >= lowest]
        if product_size(self.dimensions, orders[0]) > most or algebra.has_jumps(self.variables, {d.key for d in loose}):
            return None
        previous: tuple[Points, Array] | None = None
        for order in orders:
            points = product_points(self.dimensions, order)
            integrand = self.at(points, given)
            value = integrand.sum(axis=-1)
            if previous and np.max(np.abs(value - previous[1])) <= tolerance * _spread(integrand, points):
                return previous[0]
            if product_size(self.dimensions, order) > most:
                break
            previous = points, value
        return None


def _spread(integrand: Array, points: Points) -> float:
    """The scale against which an integration error is judged; it ignores a shift of the integrand."""
    deviations = integrand - integrand.sum(axis=-1, keepdims=True) * points.weights
    return float(np.abs(deviations).sum(axis=-1).mean() + 1e-6 * np.abs(integrand).sum(axis=-1).mean())


class Conditional:
    """An expectation as a function of the rows at risk at a step.

    Where nothing exact is within reach, each row gets two independently shifted Sobol sets. The result then has both
    along the fold axis: their errors are independent between rows, and their difference measures them.
    """

    MOST_EXACT = 1024

    def __init__(self, expectation: Expectation, step: int, pilot: Rows | None, sobol_points: int = 64) -> None:
        self.expectation, self.step, self.sobol_points = expectation, step, sobol_points
        if pilot is None or is_enumerable(expectation.dimensions, self.MOST_EXACT):
            enumerable = is_enumerable(expectation.dimensions, self.MOST_EXACT)
            self.points = product_points(expectation.dimensions) if enumerable else None
        else:
            given = {name: values[:64] for name, values in self._flat(pilot)[0].items()}
            self.points = expectation.exact_points(self.MOST_EXACT // 2, given, 1e-4)

    def __call__(self, rows: Rows) -> Array:
        halves = self.halves(rows)
        return halves if halves.shape[1] == 1 else halves.mean(axis=1, keepdims=True)

    def halves(self, rows: Rows) -> Array:
        return rows.cached(self, self.expectation.given, lambda: self._compute(rows), lasting=True)

    def _compute(self, rows: Rows) -> Array:
        expectation = self.expectation
        if not expectation.dimensions:
            assert self.points
            return np.broadcast_to(
                expectation.at(self.points, {name: rows[name] for name in expectation.given}), rows.shape
            )
        given, at_risk = self._flat(rows)
        shifts = None if self.points else self._shifts(rows)[at_risk]
        count, width = int(at_risk.sum()), 1 if self.points else 2
        stride = max(VALUES_AT_ONCE // (len(self.points.weights) if self.points else 2 * self.sobol_points), 1)
        values = np.empty((count, width))
        for start in range(0, count, stride):
            part = slice(start, start + stride)
            points = self.points or self._shifted(shifts[part])  # type: ignore[index]
            integrand = expectation.at(points, {name: column[part] for name, column in given.items()})
            values[part] = integrand.reshape(-1, width, integrand.shape[-1] // width).sum(axis=-1)
        result = np.zeros((*at_risk.shape, width))
        result[at_risk] = values
        return result.transpose(0, 2, 1)

    def _flat(self, rows: Rows) -> tuple[dict[str, Array], Array]:
        at_risk = rows.at_risk(self.step)
        chosen = np.broadcast_to(True if at_risk is None else at_risk, rows.shape)[:, 0]
        columns = {name: np.broadcast_to(rows[name], rows.shape)[:, 0][chosen] for name in self.expectation.given}
        return {name: values[:, None] for name, values in columns.items()}, chosen

    def _shifts(self, rows: Rows) -> Array:
        """A point of a population gets the same ones however that is cut into pieces. A word holds two."""
        size = (rows.shape[2], words := len(self.expectation.dimensions), 2, 1)
        generators = (stream.generator(f"inner {self.step}", words) for stream in rows.streams)
        return np.stack([generator.integers(2**32, size=size, dtype=np.uint32) for generator in generators])

    @cached_property
    def _digits(self) -> Array:
        vectors = sobol.scrambled(sobol.directions(len(self.expectation.dimensions)), np.random.default_rng(0))
        return sobol.digits(vectors, 0, self.sobol_points)

    def _shifted(self, shifts: Array) -> Points:
        uniforms = {
            key: sobol.uniforms((shifts[:, index] ^ digits).reshape(len(shifts), -1))
            for index, (key, digits) in enumerate(zip(self.expectation.dimensions, self._digits, strict=True))
        }
        return Points(uniforms, {}, 1 / self.sobol_points)
