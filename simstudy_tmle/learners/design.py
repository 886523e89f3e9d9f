"""Formulas to design matrices, for a block of data sets at once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, both, masked
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.formula import Factor, Formula
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.learners import two_doubles
from simstudy_tmle.learners.splines import cubic_spline, natural_spline, quantile_knots
from simstudy_tmle.process.rows import Rows

# Past this ratio of mean to spread, rounding a square or a product to double precision costs visible digits.
FAR_FROM_ZERO = 1e4


@dataclass(eq=False)
class Design:
    """`matrix` has the axes (replicate, fold, column, row). It starts with a column of ones, and the other columns
    have had `centre` taken off. Rows that are not at risk hold zeros; `invalid` flags those at risk that had to.
    """

    matrix: Array
    centre: Array
    invalid: Array | None

    @cached_property
    def features(self) -> Array:
        """The columns as the user wrote them, with the axes (replicate, fold, row, column)."""
        return np.swapaxes(self.matrix[..., 1:, :] + self.centre[..., 1:, None], -1, -2)


class Encoder:
    """A formula with what it learns from a sample's rows at risk: levels, knots and scales."""

    def __init__(self, formula: Formula, step: int, sample: Rows) -> None:
        self.formula, self.step = formula, step
        expanded = (factor for factor in formula.factors if factor.expansion != "value")
        self.state = {factor: self._learn(factor, sample) for factor in expanded}
        self.levels = {factor: state for factor, state in self.state.items() if factor.expansion == "factor"}

    def design(self, rows: Rows) -> Design:
        if self.state:
            return rows.with_fold(None).cached(self, self.formula.columns, lambda: self._build(rows))
        key = ("design", self.formula.text, self.step)
        return rows.cached(key, self.formula.columns, lambda: self._build(rows), lasting=True)

    def values(self, factor: Factor, rows: Rows) -> Array:
        values = evaluate(factor.tree, rows)
        return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), rows.shape))

    def _learn(self, factor: Factor, sample: Rows) -> Any:
        at_risk, values = sample.at_risk(self.step), self.values(factor, sample)
        if at_risk is not None or not np.isfinite(values.sum()):
            values = np.where(np.isfinite(values) & (True if at_risk is None else at_risk), values, np.nan)
        if factor.expansion == "ns":
            return quantile_knots(values, factor.size)
        if factor.expansion == "bs":
            return quantile_knots(values, factor.size - 2)
        if factor.expansion == "factor":
            # Falling order: of a full set of indicators the last is aliased, so the lowest level seen is the reference.
            levels = np.unique(values[~np.isnan(values)])[::-1]
            enforce("levels of a factor", len(levels))
            return levels
        centre = np.nanmean(values, axis=-1, keepdims=True)
        spread = np.nanstd(values, axis=-1, keepdims=True)
        spread = np.where(spread > 0, spread, 1.0)
        powers = _powers((values - centre) / spread, factor.size)
        return centre, spread, [np.nanmean(power, axis=-1, keepdims=True) for power in powers]

    def _expand(self, factor: Factor, rows: Any) -> list[Any]:
        values, state = evaluate(factor.tree, rows), self.state.get(factor, ())
        if factor.expansion == "value":
            return [values]
        if factor.expansion == "ns":
            return natural_spline(values, state)
        if factor.expansion == "bs":
            return cubic_spline(values, state)
        if factor.expansion == "factor":
            return [(values == level) + 0.0 * values for level in state]
        centre, spread, means = state
        return [
            power - mean for power, mean in zip(_powers((values - centre) / spread, factor.size), means, strict=True)
        ]

    def _columns(self, rows: Any) -> Iterator[Any]:
        expanded = {factor: self._expand(factor, rows) for factor in self.formula.factors}
        for term in self.formula.terms:
            for parts in product(*(expanded[factor] for factor in term)):
                yield reduce(np.multiply, parts)

    @cached_property
    def terms(self) -> Array:
        """For each feature, the place of its term in the formula."""
        widths = [
            math.prod(len(self.levels[factor]) if factor in self.levels else factor.size for factor in term)
            for term in self.formula.terms
        ]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def indicators(self) -> Array:
        """Which features involve a factor's level, and so may be empty in a data set that lacks it."""
        return np.array([any(factor in self.levels for factor in term) for term in self.formula.terms])[self.terms]

    @cached_property
    def names(self) -> list[str]:
        """Of the features, such as `x`, `a:x`, `factor(k)[2]` and `ns(x, 3)[1]`."""

        def of_factor(factor: Factor) -> list[str]:
            if factor.expansion == "value":
                return [str(factor)]
            return [f"{factor}[{each:g}]" for each in self.levels.get(factor, range(1, factor.size + 1))]

        return [":".join(parts) for term in self.formula.terms for parts in product(*map(of_factor, term))]

    def _build(self, rows: Rows) -> Design:
        at_risk = rows.at_risk(self.step)
        design = _centred(list(self._columns(rows)), rows.shape, at_risk)
        computed = any(len(term) > 1 or not _is_column(term[0], rows) for term in self.formula.terms)
        if computed:
            spread = np.abs(design.matrix[..., :32]).max(axis=-1)
            far = (np.abs(design.centre) > FAR_FROM_ZERO * spread) & (spread > 0)
            if far.any():
                return self._precise(rows, design, far.any(axis=-1))
        return design

    def _precise(self, rows: Rows, design: Design, chosen: Array) -> Design:
        """Compute again with twice the digits, and add what rounding had lost once the centres are off."""
        expanded = {
            factor: [two_doubles.evaluate(factor.tree, rows)]
            if factor.expansion == "value"
            else [(column, 0.0) for column in self._expand(factor, rows)]
            for factor in self.formula.factors
        }
        matrix, at_risk = design.matrix.copy(), rows.at_risk(self.step)
        products = (parts for term in self.formula.terms for parts in product(*(expanded[factor] for factor in term)))
        for index, parts in enumerate(products, 1):
            high, low = reduce(two_doubles.multiply, parts)
            precise = (high - design.centre[..., index, None]) + low
            usable = both(at_risk, chosen[..., None] & np.isfinite(precise))
            np.copyto(matrix[..., index, :], precise, where=True if usable is None else usable)
        return Design(matrix, design.centre, design.invalid)


def _is_column(factor: Factor, rows: Rows) -> bool:
    return isinstance(factor.tree, Name) and factor.tree.name not in rows.layout.recipes


def _powers(values: Any, degree: int) -> list[Any]:
    """Hermite polynomials, which are close to orthogonal on a standardised variable."""
    powers = [1.0, values]
    for order in range(1, degree):
        powers.append((values * powers[-1] - math.sqrt(order) * powers[-2]) / math.sqrt(order + 1))
    return powers[1:]


def _centred(columns: list[Any], shape: tuple[int, ...], at_risk: Array | None) -> Design:
    *batch, n = np.broadcast_shapes(shape, *(np.shape(column) for column in columns))
    matrix: Array = np.empty((*batch, 1 + len(columns), n))
    centre = np.zeros(matrix.shape[:-1])

    def fill(usable: Array | None) -> None:
        count = None if usable is None else np.maximum(usable.sum(axis=-1), 1)
        for index, column in enumerate(columns, 1):
            values = np.atleast_1d(masked(column, usable))
            centre[..., index] = values.sum(axis=-1) / (values.shape[-1] if count is None else count)
            np.subtract(values, centre[..., index, None], out=matrix[..., index, :])
        if usable is not None:
            matrix[..., 1:, :] *= usable[..., None, :]

    matrix[..., 0, :] = 1.0
    fill(at_risk)
    invalid = None
    if not np.isfinite(centre).all():
        finite = np.broadcast_to(reduce(np.logical_and, map(np.isfinite, columns)), (*batch, n))
        invalid = both(at_risk, ~finite)
        fill(both(at_risk, finite))
    return Design(matrix, centre, invalid)
