"""Targeting within one arm of the treatment, such as among the treated.

The target population then depends on the propensity, so that is updated too, in turn with the outcome.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.fluctuation import SMALLEST_BOUND, Scale, Targeted, logistic_epsilon
from simstudy_tmle.estimation.influence import Functions, next_value
from simstudy_tmle.estimation.mean_fit import MeanFit, is_an_arm, substitution
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import BALANCE, TRIM, TRUNCATE
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.estimation.weighting.laws import Binary
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.language.nodes import names
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.process.rows import Rows

MOST_ROUNDS = 50
TOLERANCE = 1e-9  # of the propensity's score, in standard deviations of the outcome


class _Where(Fit):
    """The new fit in the replicates that are still moving, and the old one in the others."""

    def __init__(self, moving: Array, new: Fit, old: Fit) -> None:
        self.moving, self.new, self.old, self.issues = moving, new, old, Issues()

    def predict(self, rows: Rows) -> Array:
        return np.where(self.moving, self.new(rows), self.old(rows))


def is_in_arm(mean: Mean, analysis: Analysis) -> bool:
    """Whether this is an arm's mean in the rows that a condition on the treatment alone picks, with plain weights."""
    step = mean.layout.steps[0]
    is_adjusted = any(setting.name in analysis.settings for setting in (BALANCE, TRIM, TRUNCATE))
    return bool(mean.among and names(mean.among) == {step.treatment}) and is_an_arm(mean) and not is_adjusted


def target_in_arm(
    nuisances: Nuisances, analysis: Analysis, fluctuation: str, bound: float, arms: list[Mean]
) -> list[MeanFit]:
    rows, issues = nuisances.rows, Issues(*map(nuisances.support, arms))
    weights = [checked_weights(nuisances, analysis, mean, issues) for mean in arms]
    recursions = [Recursion(nuisances, analysis, mean) for mean in arms]
    initial = [recursion.untargeted()[0] for recursion in recursions]
    scales = [None if fluctuation == "linear" else recursion.scale(bound, issues) for recursion in recursions]
    law, subgroup, outcome = weights[0].laws[0][0], weights[0].subgroup, next_value(rows, arms[0], 0, None)
    assert isinstance(law, Binary) and subgroup
    treated, unit = law.value(rows), Scale((np.zeros(1), np.ones(1)), SMALLEST_BOUND)
    propensity, outcomes, moving = law.fit, list(initial), np.ones((rows.shape[0], 1, 1), bool)
    for round_ in range(MOST_ROUNDS):
        for arm, (each, scale) in enumerate(zip(weights, scales, strict=True)):
            clever = None if fluctuation == "weight" else partial(each.clever, index=0)
            fit = Targeted(outcomes[arm], scale and Scale(scale.limits, 0.0 if round_ else scale.bound), clever)
            fit.solve(outcomes[arm](each.policy.path(rows)), outcome, each.observed(rows, 0) * moving)
            issues.rest_on(fit.issues)
            outcomes[arm] = _Where(moving, fit, outcomes[arm])

        effect = partial(_effect, list(outcomes), weights)
        average = row_mean(subgroup.baseline(rows) * effect(rows))
        score = row_mean((treated - np.clip(propensity(rows), 0, 1)) * (effect(rows) - average))
        moving = moving & (np.abs(score) > TOLERANCE * outcome.std(axis=-1, keepdims=True))
        if not moving.any() or round_ == MOST_ROUNDS - 1:
            break

        update = Targeted(propensity, unit, partial(effect, less=average))
        odds, used = unit.odds(propensity(rows)), moving * np.ones(rows.shape)
        update.epsilon = logistic_epsilon(treated, odds, used, update.direction(rows), issues)
        propensity = _Where(moving, update, propensity)
        updated = Binary(law.column, propensity, law.in_range)
        updated.default_bounds = law.default_bounds
        weights = [Weights([[updated, *each.laws[0][1:]]], each.policy, each.bounds, subgroup) for each in weights]
        for each in weights:
            each.initial_laws = [[law, *each.laws[0][1:]]]
    issues.warn(moving, f"targeting within an arm did not converge in {MOST_ROUNDS} rounds")
    return [
        substitution(nuisances, Functions.of(mean, [final], each), [first], issues)
        for mean, each, final, first in zip(arms, weights, outcomes, initial, strict=True)
    ]


def _effect(outcomes: list[Fit], weights: list[Weights], rows: Rows, less: Any = 0.0) -> Array:
    treated, control = (fit(each.policy.path(rows)) for fit, each in zip(outcomes, weights, strict=True))
    return treated - control - less
