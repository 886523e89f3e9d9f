"""The expectation of an expression given some columns: in closed form, by an exact sum, or by quadrature."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, weighted
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.process.integration import algebra, shapes, sobol
from simstudy_tmle.process.integration.points import (
    Evaluation,
    Points,
    dimensions,
    is_enumerable,
    product_points,
    product_size,
)
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.integration.wide import WideSets, widened
from simstudy_tmle.process.rows import Rows

GAUSS_ORDERS = (8, 11, 16, 23, 32, 45, 64, 91)
VALUES_AT_ONCE = 2**15
FEWEST_POINTS = 8


class Expectation:
    """E[target | the columns that `variables` does not define]."""

    def __init__(self, variables: Sequence[Variable], target: Node, keep_signed: bool = False) -> None:
        self.written, self.keep_signed = algebra.needed([*variables, Variable("", target)]), keep_signed

    @cached_property
    def variables(self) -> list[Variable]:
        """Simplified, with the target last."""
        return algebra.average_out(self.written, self.keep_signed)

    @cached_property
    def dimensions(self) -> dict[str, int | None]:
        """Twins share a uniform and not a level, so they cannot be summed over."""
        twins = algebra.twinned(self.written)
        return {key: None if key in twins else levels for key, levels in dimensions(self.variables).items()}

    @cached_property
    def given(self) -> list[str]:
        defined = {variable.name for variable in self.variables}
        return sorted({name for variable in self.variables for name in variable.parents} - defined)

    def with_signed_draws(self) -> Expectation | None:
        """The same with no draw of either sign averaged out, where that could hide that there is no mean."""
        if not shapes.may_lack_moments(self.written):
            return None
        whole = Expectation(self.written[:-1], self.written[-1].tree, keep_signed=True)
        return whole if len(whole.dimensions) > len(self.dimensions) else None

    def at(self, points: Points, given: Mapping[str, Any]) -> Array:
        """The weighted integrand, with the points along the last axis."""
        return _weighted_target(self.variables, points, given)

    def gauss_points(self, most: int, given: Mapping[str, Any], tolerance: float) -> Points | None:
        """For a smooth integrand, at most `most` Gauss nodes whose order no longer matters on `given`."""
        loose = [key for key, levels in self.dimensions.items() if not levels]
        if product_size(self.dimensions, GAUSS_ORDERS[0]) > most or not shapes.is_smooth(self.variables, loose):
            return None
        previous: tuple[Points, Array] | None = None
        for order in GAUSS_ORDERS:
            points = product_points(self.dimensions, order)
            integrand = self.at(points, given)
            value = integrand.sum(axis=-1)
            if previous and np.max(np.abs(value - previous[1])) <= tolerance * _spread(integrand, points):
                return previous[0]
            if product_size(self.dimensions, order) > most:
                break
            previous = points, value
        return None


def _weighted_target(variables: Sequence[Variable], points: Points, given: Mapping[str, Any]) -> Array:
    source, columns = Evaluation(points), dict(given)
    for variable in variables:
        columns[variable.name] = evaluate(variable.tree, columns, source)
    with np.errstate(all="ignore"):
        return weighted(np.asarray(source.weights()), columns[""])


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

    def __init__(
        self,
        expectation: Expectation,
        step: int,
        pilot: Rows | None,
        sobol_points: int | None = None,
        must_state_error: bool = False,
    ) -> None:
        """By default a long future gets fewer points, since their cost grows with it and their gain falls.

        With `must_state_error` there are no Gauss nodes, whose error nothing measures, and exact sums may be longer.
        """
        self.expectation, self.step = expectation, step
        self.sobol_points = sobol_points or (64, 32, 16, 8)[min(len(expectation.dimensions) // 6, 3)]
        self.few_points_do = False
        self.points: Points | None = None
        self.is_wide = False
        self.must_state_error = must_state_error
        if is_enumerable(expectation.dimensions, max(self.MOST_EXACT, 16 * self.sobol_points * must_state_error)):
            self.points = product_points(expectation.dimensions)
        elif pilot is not None:
            with np.errstate(all="ignore"):
                given = {name: values[:64] for name, values in self._flat(pilot)[0].items()}
                self._choose_points(given)
                if given and not (self.points or self.is_wide or sobol_points or must_state_error):
                    self.few_points_do = self._is_tame(given)

    def _is_tame(self, given: Mapping[str, Array]) -> bool:
        """Whether the fewest points leave an error that is small beside the target's own noise about its mean."""
        count, rng, written = len(next(iter(given.values()))), np.random.default_rng(0), self.expectation.written
        read = {name for variable in written for name in variable.parents}
        if count < 32 or not read <= {*given, *(variable.name for variable in written)}:
            return False
        shifts = rng.integers(2**32, size=(count, len(self._digits), 2, 1), dtype=np.uint32)
        first, second = self._by_sobol(given, shifts, FEWEST_POINTS).T
        at_random = Points({key: rng.random((count, 16)) for key in dimensions(written)}, {}, 1.0)
        noise = np.std(_weighted_target(written, at_random, given), axis=-1).mean()
        return bool(np.std(first - second) / 2 < 0.025 * noise)

    def _choose_points(self, given: Mapping[str, Array]) -> None:
        """Try many points, wide ones too, on a few rows. Gauss nodes must agree with them."""
        expectation, few = self.expectation, {name: values[:8] for name, values in given.items()}
        count = 512 if len(expectation.dimensions) <= 4 else 32
        at = WideSets(expectation.dimensions, 8, np.random.default_rng(0)).take(count)
        values = expectation.at(at.points, {name: column[..., None] for name, column in few.items()})
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (1, *at.weights.shape)))
        if not values.size:
            return
        sets = _weighted_mean(values, at.weights)
        sizes = np.nan_to_num(at.weights * np.abs(values - sets.mean(axis=-1)[:, None, None]), posinf=0.0)
        far = sizes.sum(where=at.depth > 7 + np.log(len(expectation.dimensions)))  # one plain point in a thousand
        self.is_wide = bool(far > 0.05 * sizes.sum())
        if self.is_wide or self.must_state_error:
            return
        gauss = expectation.gauss_points(self.MOST_EXACT // 2, given, 1e-4)
        if gauss:
            gaps = np.abs(expectation.at(gauss, few).sum(axis=-1) - sets.mean(axis=-1))
            if np.all(gaps <= 6 * error_of_sets(sets) + 2e-4 * sizes.mean() + 1e-12 * np.abs(sets).max()):
                self.points = gauss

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
        count, width = int(at_risk.sum()), 1 if self.points else 2
        points = len(self.points.weights) if self.points else self._points_in_half(rows)
        stride = max(VALUES_AT_ONCE // (width * points), 1)
        shifts = np.empty(count) if self.points else self._shifts(rows)[at_risk]
        values = np.empty((count, width))
        for start in range(0, count, stride):
            part = slice(start, start + stride)
            columns = {name: column[part] for name, column in given.items()}
            if self.points:
                values[part] = expectation.at(self.points, columns).sum(axis=-1, keepdims=True)
            else:
                values[part] = self._by_sobol(columns, shifts[part], points)
        result = np.zeros((*at_risk.shape, width))
        result[at_risk] = values
        return result.transpose(0, 2, 1)

    def _points_in_half(self, rows: Rows) -> int:
        """A small data set gets fewer: their error matters beside the interaction, which is then √n times larger."""
        is_data_set = rows.streams[0].replicate > 0
        if not (self.few_points_do and is_data_set):
            return self.sobol_points
        wanted = 2 ** math.ceil(math.log2(math.sqrt(rows.shape[2]) / 4))
        return min(max(wanted, FEWEST_POINTS), self.sobol_points)

    def _flat(self, rows: Rows) -> tuple[dict[str, Array], Array]:
        at_risk = rows.at_risk(self.step)
        chosen = np.broadcast_to(True if at_risk is None else at_risk, rows.shape)[:, 0]
        columns = {name: np.broadcast_to(rows[name], rows.shape)[:, 0][chosen] for name in self.expectation.given}
        return {name: values[:, None] for name, values in columns.items()}, chosen

    def _shifts(self, rows: Rows) -> Array:
        """A point of a population gets the same ones however that is cut into pieces. A word holds two."""
        size = (rows.shape[2], words := len(self._digits), 2, 1)
        generators = (stream.generator(f"inner {self.step}", words) for stream in rows.streams)
        return np.stack([generator.integers(2**32, size=size, dtype=np.uint32) for generator in generators])

    @cached_property
    def _digits(self) -> Array:
        """With the axes (draw, point). Wide points need one more draw."""
        directions = sobol.directions(len(self.expectation.dimensions) + self.is_wide)
        return sobol.digits(sobol.scrambled(directions, np.random.default_rng(0)), 0, self.sobol_points)

    def _by_sobol(self, given: Mapping[str, Array], shifts: Array, points: int) -> Array:
        """The two values of each row. `shifts` has the axes (row, draw, half, 1)."""
        keys, count = list(self.expectation.dimensions), len(shifts)
        uniforms = [sobol.uniforms(shifts[:, index] ^ digits[:points]) for index, digits in enumerate(self._digits)]
        if not self.is_wide:
            flat = {key: each.reshape(count, -1) for key, each in zip(keys, uniforms, strict=True)}
            return self.expectation.at(Points(flat, {}, 1 / points), given).reshape(count, 2, -1).sum(axis=-1)
        spare = np.stack(uniforms).reshape(len(uniforms), 2 * count, -1)
        at = widened(keys, spare[:-1], spare)
        values = self.expectation.at(at.points, {name: np.repeat(column, 2, axis=0) for name, column in given.items()})
        return _weighted_mean(values, at.weights).reshape(count, 2)


def _weighted_mean(values: Array, weights: Array) -> Array:
    """Over the last axis. A value that is invalid far out in a tail is left out."""
    is_left_out = ~np.isfinite(values) & (weights < 1e-3)
    weights = np.where(is_left_out, 0.0, weights)
    return (weights * np.where(is_left_out, 0.0, values)).sum(axis=-1) / weights.sum(axis=-1)
