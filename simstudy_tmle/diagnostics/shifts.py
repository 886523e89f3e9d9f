"""What the fits of a shift give over a reference population.

Fitted weights need not vanish at the treatments that a policy never gives, so the population follows the treatment's
own law, without censoring. With r_t the true weight of a step, and W_t the fitted running weight times the true chance
of being uncensored,

    P_0 φ̂ + ψ̂ − ψ_0  =  Σ_t E[ (W_{t−1} r_t − W_t) δ_t ]
"""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked
from simstudy_tmle.diagnostics.gaps import Gap
from simstudy_tmle.diagnostics.integrals import Target
from simstudy_tmle.estimation.functional import Totals
from simstudy_tmle.estimation.mean_fit import MeanFit
from simstudy_tmle.model.layout import Layout, Regime
from simstudy_tmle.process.population import Piece


def unchanged(layout: Layout) -> Regime:
    """The regime that only takes away censoring."""
    return Regime((None,) * len(layout.steps))


def by_natural_law(fit: MeanFit, target: Target, piece: Piece) -> Totals:
    """The remainder, and the squared errors of the initial regressions and of each step's weight."""
    fitted, true = fit.functions, target.functions
    rows, weights = piece.under(unchanged(fitted.mean.layout))
    totals: Totals = {}

    def add(name: str, sums: Array) -> None:
        totals[name] = totals.get(name, 0.0) + sums

    earlier = fitted.targeted(rows, np.ones(rows.shape))
    uncensored: Any = 1.0
    for index in range(fitted.mean.horizon):
        mass, truth = masked(weights * np.ones(rows.shape), rows.at_risk(index)), true.regressions[index](rows)
        covered = piece.sums(mass, np.ones(rows.shape))
        ratio: Any = 1.0
        for law, true_law in zip(fitted.weights.initial_laws[index], true.weights.laws[index], strict=True):
            if true_law.column:
                ratio = 1 / true_law.probability(rows)
                gap = 1 / law.probability(rows) - ratio
            else:
                uncensored = uncensored * true_law.probability(rows)
                gap = law.probability(rows) - true_law.probability(rows)
            add("propensity", Gap(gap, piece, mass).squared())
            add("propensity mass", covered)
        for initial in fit.initial[index : index + 1]:
            add("outcome", Gap(initial(rows) - truth, piece, mass).squared())
            add("outcome mass", covered)
        later = fitted.weights.inverse(rows, index) * uncensored
        add("remainder", Gap(fitted.regressions[index](rows) - truth, piece, mass).times(earlier * ratio - later))
        earlier = later
    return totals
