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

from simstudy_tmle.arrays import Array, masked, weighted
from simstudy_tmle.estimators.influence import Functions, MeanFit, next_value
from simstudy_tmle.estimators.laws import Binary, Law
from simstudy_tmle.estimators.weights import Weights
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.process.population import Piece, Population
from simstudy_tmle.process.rows import Rows

VALUES_AT_ONCE = 2**16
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
    for piece in population.pieces(max(2 ** int(np.log2(VALUES_AT_ONCE / members)), FEWEST_POINTS)):
        piece = piece.fresh()
        for fit, target in targets.items():
            for name, sums in (item for integrand in integrands for item in integrand(fit, target, piece).items()):
                total = totals[fit].setdefault(name, np.zeros((fit.rows.shape[0], population.sets)))
                total[:, piece.sets] += (shares[fit] * sums).sum(axis=1)
    return totals


def _fold_shares(rows: Rows) -> Array:
    if rows.fold is None:
        return np.ones((rows.shape[0], 1, 1))
    return (rows.fold == np.arange(rows.fold.max() + 1)[:, None]).mean(axis=-1, keepdims=True)


def _mass(rows: Rows, weights: Any, index: int, chance: Any) -> Any:
    return masked(weights * chance, rows.at_risk(index))


def _gap(fit: Fit, true: Fit, rows: Rows, index: int, mean: object) -> Array:
    return rows.cached((fit, "gap", index, mean), None, lambda: fit(rows) - true(rows))


def _sums(piece: Piece, weights: Array, values: Array) -> Array:
    sums = piece.sums(weights, values)
    return sums if np.isfinite(sums).all() else piece.sums(weights, masked(values, weights != 0))


def by_quadrature(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    fitted, true, mean = fit.functions, target.functions, fit.functions.mean
    rows, weights = piece.under(mean.regime)

    def ratio(view: Rows, index: int) -> Any:
        if index >= 0:
            return probability(view, index) * fitted.weights.inverse(view, index)
        if not mean.among_treated:
            return 1.0
        law = true.weights.laws[0][0]
        assert isinstance(law, Binary)
        return law.one(view) / fitted.weights.treated_share

    def probability(view: Rows, index: int) -> Array:
        def compute() -> Array:
            among_all = Weights(true.weights.laws, true.policy, true.weights.bounds)
            return np.broadcast_to(among_all.product(view, index), view.shape)

        return view.cached(("true probability", mean.regime, index), None, compute, lasting=True)

    totals: Totals = {"remainder": np.zeros(1)}
    for index, (regression, truth) in enumerate(zip(fitted.regressions, true.regressions, strict=True)):
        for branch, chance in fitted.policy.branches(rows, index):
            mass = _mass(rows, weights, index, chance)

            def difference(branch: Rows = branch, index: int = index, mass: Any = mass) -> Array:
                change = ratio(fitted.policy.path(rows), index - 1) - ratio(branch, index)
                return weighted(mass, change) if np.ndim(mass) else change

            factor = branch.cached((fitted.weights, "difference", index), None, difference)
            sums = _sums(piece, factor, _gap(regression, truth, branch, index, mean))
            totals["remainder"] = totals["remainder"] + (sums if np.ndim(mass) else sums * mass)
    if fit.correction:
        path = fitted.policy.path(rows)
        correction = fit.correction(path, probability(path, 0), true.regressions[0](path))
        totals["correction"] = _sums(piece, np.broadcast_to(weights, rows.shape), correction)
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
        follows = np.broadcast_to(masked(functions.policy.agreement(rows, 0), rows.uncensored(0)), rows.shape)
        totals["correction"] = piece.sums(
            weights, fit.correction(rows, follows, next_value(rows, 0, functions.policy, None))
        )
    return totals


def nuisance_errors(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    """Squared errors of the initial fits under the regime's law, each with the mass that it was summed over."""
    fitted, true, mean = fit.functions, target.functions, fit.functions.mean
    rows, weights = piece.under(mean.regime)
    totals: Totals = {}

    def add(name: str, key: Any, view: Rows, mass: Any, gap: Callable[[], Array]) -> None:
        def squares() -> tuple[Array, Array]:
            values, masses = gap(), np.broadcast_to(mass, view.shape)
            sums = _sums(piece, weighted(mass, values), values) if np.ndim(mass) else mass * piece.sums(values, values)
            return sums, piece.sums(masses, np.ones(view.shape))

        shared = mean.horizon == 1 and isinstance(key, Binary) and bool(key.column) and not fitted.policy.stochastic
        sums, covered = view.cached((name, key, None if shared else mean), () if shared else None, squares)
        totals[name], totals[f"{name} mass"] = totals.get(name, 0.0) + sums, totals.get(f"{name} mass", 0.0) + covered

    for index in range(mean.horizon):
        for branch, chance in fitted.policy.branches(rows, index):
            mass = _mass(rows, weights, index, chance)
            for initial in fit.initial[index : index + 1]:
                add(
                    "outcome",
                    initial,
                    branch,
                    mass,
                    lambda: _gap(initial, true.regressions[index], branch, index, mean),
                )  # noqa: B023
            for law, truth in zip(fitted.weights.initial_laws[index], true.weights.laws[index], strict=True):
                add("propensity", law, branch, mass, lambda: _law_gap(law, truth, branch))  # noqa: B023
    return totals


def _law_gap(law: Law, truth: Law, rows: Rows) -> Array:
    if isinstance(law, Binary) and isinstance(truth, Binary):
        return law.one(rows) - truth.one(rows)
    return law.probability(rows) - truth.probability(rows)
