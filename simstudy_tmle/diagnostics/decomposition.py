"""Each replicate's error in four terms.

ψ̂ − ψ_0  =  P_n φ_0  +  (P_n − P_0)(φ̂ − φ_0)  +  (ψ̂ − ψ_0 + P_0 φ̂)  +  (−P_n φ̂)
            linear_term   interaction               remainder            plugin_bias
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.diagnostics import integrals
from simstudy_tmle.diagnostics.reference import oracle_of, quadrature_of, records_of, true_influence
from simstudy_tmle.estimation import plain
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.influence import MeanFit, true_functions
from simstudy_tmle.model.study import Cell, Estimand
from simstudy_tmle.process import contrasts
from simstudy_tmle.process.integration.integrate import error_of_sets
from simstudy_tmle.process.quantiles import quantile_law
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.truth import Truth

Case = tuple[Estimand, Truth, Estimate]

ERROR_POINTS = 8192  # for the nuisance errors, when the population is a sample


def decompose(cell: Cell, rows: Rows, cases: Sequence[Case]) -> None:
    """Add the terms to each estimate's columns."""
    targets: dict[MeanFit, integrals.Target] = {}
    for estimand, truth, estimate in cases:
        if estimate.plug_in:
            estimate.columns |= _plain(cell, estimand, truth, estimate.plug_in)
        for fit, mean, value in zip(estimate.fits, estimand.means, truth.means, strict=False):
            functions = true_functions(oracle_of(cell.process), mean, truth.treated_share)
            targets.setdefault(fit, integrals.Target(functions, value, truth.treated_share))
    if not targets:
        return
    totals = _integrate(cell, targets)
    for estimand, truth, estimate in (case for case in cases if case[2].fits):
        true = true_influence(cell.process, estimand, truth.means, truth.treated_share, rows)
        columns = _causal(estimand, truth, estimate, true, targets, totals)
        unusable = {
            i: text
            for fit in estimate.fits
            for i, text in {**fit.functions.weights.issues.failed(), **fit.issues.failed()}.items()
        }
        for index in np.flatnonzero(~np.isfinite(columns["interaction"])).tolist():
            unusable.setdefault(index, "a weight or a true function is not finite")
        for index, message in unusable.items():
            estimate.issues.warn(index, f"no decomposition: {message}")
        blank = np.isin(np.arange(rows.shape[0]), list(unusable))
        estimate.columns |= {name: np.where(blank, np.nan, values) for name, values in columns.items()}


def _integrate(cell: Cell, targets: dict[MeanFit, integrals.Target]) -> dict[MeanFit, integrals.Totals]:
    assert cell.decomposition
    regimes = tuple(dict.fromkeys(mean.regime for estimand in cell.estimands for mean in estimand.means))
    size = cell.decomposition.size
    if cell.decomposition.population == "quadrature":
        points = quadrature_of(cell.process, regimes, size, cell.seed)
        return integrals.integrate(targets, points, [integrals.by_quadrature, integrals.nuisance_errors])
    errors = integrals.integrate(
        targets, quadrature_of(cell.process, regimes, ERROR_POINTS, cell.seed), [integrals.nuisance_errors]
    )
    totals = integrals.integrate(targets, records_of(cell.process, size, cell.seed), [integrals.by_records])
    return {fit: totals[fit] | errors[fit] for fit in targets}


def _terms(error: Array, linear: Array, sample_mean: Array, population_sets: Array) -> dict[str, Array]:
    """From P_n φ_0, P_n φ̂, and P_0 φ̂ on each of the population's sets."""
    population_mean = population_sets.mean(axis=-1)
    return {
        "linear_term": linear,
        "interaction": sample_mean - linear - population_mean,
        "remainder": error + population_mean,
        "plugin_bias": -sample_mean,
        "reference_error": error_of_sets(population_sets),
    }


def _causal(
    estimand: Estimand,
    truth: Truth,
    estimate: Estimate,
    true: Array,
    targets: dict[MeanFit, integrals.Target],
    totals: dict[MeanFit, integrals.Totals],
) -> dict[str, Array]:
    fits, means = estimate.fits, [fit.estimate for fit in estimate.fits]
    slopes = contrasts.gradient(estimand.kind, means)

    def contrast(values: Sequence[Any]) -> Array:
        return contrasts.linear(slopes, values)[:, 0]

    # φ̂ is centred at the estimate. Only a plugin's differs from that of the fits.
    recentred = (contrasts.combine(estimand.kind, means).ravel() - estimate.value)[:, None]
    sets = [
        totals[fit]["remainder"][:, None] + targets[fit].share_ratio(fit) * (value - fit.estimate)
        for fit, value in zip(fits, truth.means, strict=True)
    ]
    sample_mean = contrast([row_mean(fit.influence) for fit in fits]) + recentred
    columns = _terms(
        estimate.value - truth.value, true.mean(axis=(1, 2)), sample_mean.ravel(), contrast(sets) + recentred
    )
    columns["linear_term_error"] = np.linalg.norm(true[:, 0] - true[:, -1], axis=-1) / (2 * true.shape[-1])
    for name in (name for name in ("outcome", "propensity") if name in totals[fits[0]]):
        squares, mass = (sum(totals[fit][key].sum(axis=-1) for fit in fits) for key in (name, f"{name} mass"))
        columns[f"{name}_error"] = np.sqrt(squares / mass)
    if fits[0].correction:
        left = [
            row_mean(fit.influence - fit.variance_terms) - row_mean(totals[fit]["correction"][:, None]) for fit in fits
        ]
        columns["remainder_left"] = columns["remainder"] + contrast(left).ravel()
    return columns


def plain_true_influence(estimand: Estimand, truth: Truth, x: Array) -> Array:
    q = estimand.probability
    sparsity = np.sqrt(truth.variance / (q * (1 - q))) if q else None
    return plain.influence_function(estimand, x, truth.value, truth.means[0] if truth.means else None, sparsity)


def _plain(cell: Cell, estimand: Estimand, truth: Truth, plug_in: plain.PlugIn) -> dict[str, Array]:
    """P_0 φ̂ has a closed form, so no population is needed."""
    value = plug_in.estimate[:, 0]
    if estimand.kind == "quantile":
        below = quantile_law(cell.process, str(estimand.variable), cell.seed).cdf(value[:, 0])
        sets = (plug_in.q - below) * plug_in.sparsity[:, 0]
    else:
        sets = truth.value - value + (estimand.kind == "variance") * (truth.means[0] - plug_in.mean[:, 0]) ** 2
    linear = row_mean(plain_true_influence(estimand, truth, plug_in.x)).ravel()
    return _terms(value.ravel() - truth.value, linear, row_mean(plug_in.influence).ravel(), sets)
