"""What a block's fits give over a reference population.

Under a regime's own law, with δ_t = Q̂_t − Q_t and ρ_t the true over the fitted running probability,

    P_0 φ̂ + ψ̂ − ψ_0  =  Σ_t E[ (ρ_{t−1} − ρ_t) δ_t ],     ρ_0 = 1,

so only a product of two errors is left to integrate. Nothing here knows which method made the fits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, total
from simstudy_tmle.diagnostics.gaps import Gap, gap_of
from simstudy_tmle.estimation.functional import Totals
from simstudy_tmle.estimation.influence import Functions, next_value
from simstudy_tmle.estimation.mean_fit import MeanFit
from simstudy_tmle.estimation.weighting.laws import Binary, Law
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.process.population import Piece
from simstudy_tmle.process.rows import Rows


@dataclass(frozen=True)
class Target:
    """The truth that a fit is compared with."""

    functions: Functions
    value: float

    def share_ratio(self, fit: MeanFit) -> Any:
        """P_0 of the weight that the fit puts on each row of the target population."""
        true, fitted = self.functions.subgroup, fit.functions.subgroup
        return true.share / fitted.share if true and fitted else 1.0


def _stops(functions: Functions, piece: Piece) -> list[tuple[int, Rows, Rows, Any]]:
    """Each step, with the rows that reach it, a branch of the regime there, and the mass of each point."""
    mean, policy = functions.mean, functions.policy

    def compute() -> list[tuple[int, Rows, Rows, Any]]:
        rows, weights = piece.under(mean.regime)
        return [
            (index, policy.path(rows), branch, masked(weights * chance, rows.enrolled().at_risk(index)))
            for index in range(mean.horizon)
            for branch, chance in policy.branches(rows, index)
        ]

    return piece.rows.cached(("stops", mean.regime, mean.horizon), (), compute)


def _true_probability(true: Functions, view: Rows, index: int) -> Array:
    def compute() -> Array:
        among_all = Weights(true.weights.laws, true.policy, true.weights.bounds)
        return np.broadcast_to(among_all.product(view, index), view.shape)

    return view.cached(("true probability", true.mean.regime, index), None, compute, lasting=True)


def _ratio(fitted: Functions, true: Functions, view: Rows, index: int) -> Any:
    """ρ_t. In a subgroup, ρ_0 is the true probability of being in it over its share of the sample."""
    if index >= 0:
        return _true_probability(true, view, index) * fitted.weights.inverse(view, index)
    if not fitted.subgroup:
        return 1.0
    chances = (
        members * math.prod(law.probability(case) for law in true.weights.tilted)
        for case, members in fitted.subgroup.cases(view)
    )
    return total(chances) / fitted.subgroup.share


def _fall_in_ratio(fitted: Functions, true: Functions, before: Rows, branch: Rows, index: int) -> Array:
    def compute() -> Array:
        earlier, later = _ratio(fitted, true, before, index - 1), _ratio(fitted, true, branch, index)
        if np.ndim(earlier):
            return earlier - later
        return np.subtract(earlier, later, out=later)

    return branch.cached((fitted.weights, "fall", index), None, compute)


def by_quadrature(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    fitted, true = fit.functions, target.functions
    totals: Totals = {"remainder": np.zeros(1)}
    for index, before, branch, mass in _stops(fitted, piece):
        gap = gap_of(fitted.regressions[index], true.regressions[index], branch, piece, mass, (true.mean, index))
        totals["remainder"] = totals["remainder"] + gap.times(_fall_in_ratio(fitted, true, before, branch, index))
        if fit.correction:
            correction = fit.correction(branch, _true_probability(true, branch, 0), true.regressions[0](branch))
            totals["correction"] = Gap(correction, piece, mass).times(np.ones(branch.shape))
    return totals


def over_target(fit: MeanFit, target: Target, function: Callable[[Rows], Array], piece: Piece) -> Array:
    """The sums of a function of the first step under the regime, over the fit's target population."""
    fitted = fit.functions
    return total(
        Gap(function(branch), piece, mass).times(_ratio(fitted, target.functions, before, -1) * np.ones(branch.shape))
        for index, before, branch, mass in _stops(fitted, piece)
        if index == 0
    )


def by_records(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    """P_0 φ_0 is 0, so the records need only give the mean of φ̂ − φ_0."""
    (rows, weight), functions = piece.under(None), fit.functions
    key = ("true influence on records", functions.mean, target.value)
    true = rows.cached(key, None, lambda: target.functions.influence(rows.fresh(), target.value), lasting=True)
    values = functions.influence(rows, fit.estimate) - true - target.share_ratio(fit) * (target.value - fit.estimate)
    weights = np.broadcast_to(weight, rows.shape)
    totals = {"remainder": piece.sums(weights, values)}
    if fit.correction:
        follows = functions.policy.followed(rows, 0)
        totals["correction"] = piece.sums(
            weights, fit.correction(rows, follows, next_value(rows, functions.mean, 0, None))
        )
    return totals


def nuisance_errors(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    """Squared errors of the initial fits under the regime's law, each with the mass that it was summed over."""
    fitted, true = fit.functions, target.functions
    totals: Totals = {}
    for index, _, branch, mass in _stops(fitted, piece):
        covered = mass * branch.shape[2] / piece.count if not np.ndim(mass) else piece.sums(mass, np.ones(branch.shape))
        squares = [
            ("outcome", gap_of(initial, true.regressions[index], branch, piece, mass, (true.mean, index)).squared())
            for initial in fit.initial[index : index + 1]
        ]
        for law, truth in zip(fitted.weights.initial_laws[index], true.weights.laws[index], strict=False):
            squares.append(("propensity", _law_error(law, truth, fitted, branch, piece, mass)))
        for name, sums in squares:
            totals[name], totals[f"{name} mass"] = (
                totals.get(name, 0.0) + sums,
                totals.get(f"{name} mass", 0.0) + covered,
            )
    return totals


def _law_error(law: Law, truth: Law, fitted: Functions, rows: Rows, piece: Piece, mass: Any) -> Array:
    def compute() -> Array:
        if isinstance(law, Binary) and isinstance(truth, Binary):
            return Gap(law.one(rows) - truth.one(rows), piece, mass).squared()
        return Gap(law.probability(rows) - truth.probability(rows), piece, mass).squared()

    if fitted.mean.horizon == 1 and isinstance(law, Binary) and law.column and not fitted.policy.stochastic:
        return rows.cached((law, "error"), (), compute)  # the same in both arms
    return rows.cached((law, "error", fitted.mean), None, compute)
