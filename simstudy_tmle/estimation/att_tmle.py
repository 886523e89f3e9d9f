"""TMLE of the effect among the treated, which updates the outcome and the propensity in turn."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation import sequential
from simstudy_tmle.estimation.fluctuation import SMALLEST_BOUND, Scale, Targeted, logistic_epsilon
from simstudy_tmle.estimation.influence import Functions, MeanFit, next_value
from simstudy_tmle.estimation.laws import Binary
from simstudy_tmle.estimation.methods import checked_weights, plug_in
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.model.study import Analysis, Mean
from simstudy_tmle.process.rows import Rows

MOST_ROUNDS = 50
TOLERANCE = 1e-9  # of the propensity's score, in standard deviations of the outcome


class _Where(Fit):
    """The new fit in the replicates that are still moving, and the old one in the others."""

    def __init__(self, moving: Array, new: Fit, old: Fit) -> None:
        self.moving, self.new, self.old, self.issues = moving, new, old, Issues()

    def predict(self, rows: Rows) -> Array:
        return np.where(self.moving, self.new(rows), self.old(rows))


def att_tmle(nuisances: Nuisances, analysis: Analysis, means: tuple[Mean, ...]) -> list[MeanFit]:
    rows, issues = nuisances.rows, Issues(*map(nuisances.support, means))
    weights = [checked_weights(nuisances, analysis, mean, issues) for mean in means]
    initial = [sequential.untargeted(nuisances, analysis, mean)[0] for mean in means]
    linear = analysis.fluctuation == "linear"
    scales = [None if linear else sequential.scale_of(nuisances, analysis, mean, issues) for mean in means]
    law, outcome = weights[0].laws[0][0], next_value(rows, 0, weights[0].policy, None)
    assert isinstance(law, Binary)
    treated, unit = law.value(rows), Scale((np.zeros(1), np.ones(1)), SMALLEST_BOUND)
    propensity, outcomes, moving = law.fit, list(initial), np.ones((rows.shape[0], 1, 1), bool)
    for round_ in range(MOST_ROUNDS):
        for arm, (each, scale) in enumerate(zip(weights, scales, strict=True)):
            clever = None if analysis.fluctuation == "weight" else partial(each.clever, index=0)
            fit = Targeted(outcomes[arm], scale and Scale(scale.limits, 0.0 if round_ else scale.bound), clever)
            fit.solve(outcomes[arm](each.policy.path(rows)), outcome, each.observed(rows, 0) * moving)
            issues.rest_on(fit.issues)
            outcomes[arm] = _Where(moving, fit, outcomes[arm])
        effect = partial(_effect, list(outcomes), weights)
        average = row_mean(treated * effect(rows)) / row_mean(treated)
        score = row_mean((treated - np.clip(propensity(rows), 0, 1)) * (effect(rows) - average))
        moving = moving & (np.abs(score) > TOLERANCE * outcome.std(axis=-1, keepdims=True))
        if not moving.any() or round_ == MOST_ROUNDS - 1:
            break
        update = Targeted(propensity, unit, partial(effect, less=average))
        odds, used = unit.odds(propensity(rows)), moving * np.ones(rows.shape)
        update.epsilon = logistic_epsilon(treated, odds, used, update.direction(rows), issues)
        propensity = _Where(moving, update, propensity)
        updated = Binary(law.column, propensity, law.in_range)
        updated.is_fixed = law.is_fixed
        weights = [
            Weights([[updated, *each.laws[0][1:]]], each.policy, each.bounds, each.treated_share) for each in weights
        ]
    for each in weights:
        each.initial_laws = [[law, *each.laws[0][1:]]]
    issues.warn(moving, f"targeting for att did not converge in {MOST_ROUNDS} rounds")
    return [
        plug_in(nuisances, Functions.of(mean, [final], each), [first], issues)
        for mean, each, final, first in zip(means, weights, outcomes, initial, strict=True)
    ]


def _effect(outcomes: list[Fit], weights: list[Weights], rows: Rows, less: Any = 0.0) -> Array:
    treated, control = (fit(each.policy.path(rows)) for fit, each in zip(outcomes, weights, strict=True))
    return treated - control - less
