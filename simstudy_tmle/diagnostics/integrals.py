"""What a block's fits give over a reference population.

Under a regime's own law, with δ_t = Q̂_t − Q_t and ρ_t the true over the fitted running probability,

    P_0 φ̂ + ψ̂ − ψ_0  =  Σ_t E[ (ρ_{t−1} − ρ_t) δ_t ],     ρ_0 = 1,

so only a product of two errors is left to integrate. Nothing here knows which method made the fits.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked
from simstudy_tmle.diagnostics.gaps import Gap, gap_of
from simstudy_tmle.estimation.influence import Functions, MeanFit, next_value
from simstudy_tmle.estimation.laws import Binary, Law
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.process.population import Piece, Population
from simstudy_tmle.process.rows import Rows

VALUES_AT_ONCE = 2**17
FEWEST_POINTS = 512


@dataclass(frozen=True)
class Target:
    """The truth that a fit is compared with."""

    functions: Functions
    value: float
    treated_share: float

    def share_ratio(self, fit: MeanFit) -> Any:
        """P_0 of the weight that `att` puts on each row; 1 for other estimands."""
        fitted = fit.functions.weights.treated_share
        return 1.0 if fitted is None else self.treated_share / fitted


Totals = dict[str, Array]
Integrand = Callable[[MeanFit, Target, Piece], Totals]


def integrate(
    targets: Mapping[MeanFit, Target], population: Population, integrands: Sequence[Integrand]
) -> dict[MeanFit, Totals]:
    """Each integral with the axes (replicate, set): the mean over folds, weighted by their sizes.

    The pieces are the outer loop, so that fits which scenarios share predict each piece once, in cache.
    """
    shares = {fit: _fold_shares(fit.rows) for fit in targets}
    members = max(share.size for share in shares.values())
    totals: dict[MeanFit, Totals] = {fit: {} for fit in targets}
    for kept in population.pieces(max(2 ** int(np.log2(VALUES_AT_ONCE / members)), FEWEST_POINTS)):
        piece = kept.fresh()
        for fit, target in targets.items():
            for name, sums in (item for integrand in integrands for item in integrand(fit, target, piece).items()):
                total = totals[fit].setdefault(name, np.zeros((fit.rows.shape[0], population.sets)))
                total[:, piece.sets] += (shares[fit] * sums).sum(axis=1)
        piece.rows.scratch.clear()  # now, so that the next piece gets the same, cached, memory
    return totals


def _fold_shares(rows: Rows) -> Array:
    if rows.fold is None:
        return np.ones((rows.shape[0], 1, 1))
    return (rows.fold == np.arange(rows.fold.max() + 1)[:, None]).mean(axis=-1, keepdims=True)


def _stops(functions: Functions, piece: Piece) -> list[tuple[int, Rows, Rows, Any]]:
    """Each step, with the rows that reach it, a branch of the regime there, and the mass of each point."""
    mean, policy = functions.mean, functions.policy

    def compute() -> list[tuple[int, Rows, Rows, Any]]:
        rows, weights = piece.under(mean.regime)
        return [
            (index, policy.path(rows), branch, masked(weights * chance, rows.at_risk(index)))
            for index in range(mean.horizon)
            for branch, chance in policy.branches(rows, index)
        ]

    return piece.rows.cached(("stops", mean), (), compute)


def _true_probability(true: Functions, view: Rows, index: int) -> Array:
    def compute() -> Array:
        among_all = Weights(true.weights.laws, true.policy, true.weights.bounds)
        return np.broadcast_to(among_all.product(view, index), view.shape)

    return view.cached(("true probability", true.mean.regime, index), None, compute, lasting=True)


def _ratio(fitted: Functions, true: Functions, view: Rows, index: int) -> Any:
    """ρ_t. Among the treated, ρ_0 is the true propensity over the sample's treated share."""
    if index >= 0:
        return _true_probability(true, view, index) * fitted.weights.inverse(view, index)
    if not fitted.mean.among_treated:
        return 1.0
    law = true.weights.laws[0][0]
    assert isinstance(law, Binary)
    return law.one(view) / fitted.weights.treated_share


def _fall_in_ratio(fitted: Functions, true: Functions, before: Rows, branch: Rows, index: int) -> Array:
    def compute() -> Array:
        earlier, later = _ratio(fitted, true, before, index - 1), _ratio(fitted, true, branch, index)
        return earlier - later if np.ndim(earlier) else np.subtract(earlier, later, out=later)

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


def by_records(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    """P_0 φ_0 is 0, so the records need only give the mean of φ̂ − φ_0."""
    (rows, weight), functions = piece.under(None), fit.functions
    key = ("true influence", functions.mean, target.value)
    true = rows.cached(key, None, lambda: target.functions.influence(rows.fresh(), target.value), lasting=True)
    values = functions.influence(rows, fit.estimate) - true - target.share_ratio(fit) * (target.value - fit.estimate)
    weights = np.broadcast_to(weight, rows.shape)
    totals = {"remainder": piece.sums(weights, values)}
    if fit.correction:
        follows = functions.policy.followed(rows, 0)
        totals["correction"] = piece.sums(
            weights, fit.correction(rows, follows, next_value(rows, 0, functions.policy, None))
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
        for law, truth in zip(fitted.weights.initial_laws[index], true.weights.laws[index], strict=True):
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
