"""One method's estimate of a regime's mean."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.functional import Fitted
from simstudy_tmle.estimation.inference.sandwich import Sandwich
from simstudy_tmle.estimation.influence import Functions
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.weighting.weights import Normalised, Weights
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.learners.base import Fit, Fixed
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import PREDEFINED, constant_regime
from simstudy_tmle.process.rows import Rows


@dataclass(eq=False)
class MeanFit(Fitted):
    """`functions` are the final nuisance functions, and `initial` holds the regressions before targeting.

    `terms`, if given, replaces the influence function in the standard error. `correction` is what was taken off it
    there: a function of rows, following and outcome. `columns` holds the method's own result columns.
    """

    functions: Functions
    initial: Sequence[Fit]
    scores: Any = 1.0  # the slope of the estimate in the mean weighted residuals; None if they are not part of it
    case_weights: Weights | None = None  # with which the regressions were fitted
    terms: Array | None = None
    correction: Callable[[Rows, Any, Any], Array] | None = None
    columns: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def influence(self) -> Array:
        return self.functions.influence(self.rows, self.estimate)

    @property
    def variance_terms(self) -> Array:
        return self.influence if self.terms is None else self.terms

    @cached_property
    def sandwich_terms(self) -> Array:
        return Sandwich(self.nuisances, self.functions, self.scores, self.case_weights).terms(self.estimate)

    @property
    def has_terms(self) -> bool:
        """Not where rows were dropped by a fit, which changes the target."""
        return not (self.functions.subgroup and self.functions.subgroup.kept)

    @property
    def influence_issues(self) -> Issues:
        return self.functions.weights.issues


def substitution(nuisances: Nuisances, functions: Functions, initial: Sequence[Fit], issues: Issues) -> MeanFit:
    """The mean of the first regression under the regime, over the target rows."""
    estimate = row_mean(functions.targeted(nuisances.rows, functions.start(nuisances.rows)))
    for fit in reversed(initial):
        issues.rest_on(fit.issues)
    return MeanFit(nuisances, estimate, issues, functions, initial)


def one_step(fit: MeanFit, weights: Weights, normalize: bool) -> MeanFit:
    """A substitution estimate plus its mean weighted residuals."""
    functions, horizon = fit.functions, fit.functions.mean.horizon
    functions.weights = Normalised(weights, fit.rows, horizon) if normalize else weights
    scores = sum(row_mean(functions.score(fit.rows, index)) for index in range(horizon))
    return replace(fit, estimate=fit.estimate + scores, scores=1.0)


def weighted_mean(nuisances: Nuisances, mean: Mean, weights: Weights, issues: Issues, normalize: bool) -> MeanFit:
    """The doubly robust score with the regressions taken as 0 or, for Hájek's weights, as the estimate."""
    rows = nuisances.rows

    def at(level: Array) -> Functions:
        return Functions.of(mean, [Fixed(lambda _: level)] * mean.horizon, weights)

    functions = at(np.zeros((1, 1, 1)))
    estimate = row_mean(functions.influence(rows, 0.0))
    if not normalize:
        return MeanFit(nuisances, estimate, issues, functions, ())
    mean_weight = row_mean(weights.carried(rows, mean.horizon - 1))
    fit = MeanFit(nuisances, estimate / mean_weight, issues, at(estimate / mean_weight), (), scores=1 / mean_weight)
    fit.terms = fit.influence / mean_weight
    return fit


def is_an_arm(mean: Mean) -> bool:
    """Whether the regime gives everyone the same value of one binary treatment."""
    steps = mean.layout.steps
    return len(steps) == 1 and steps[0].levels == 2 and isinstance(mean.regime.rules[0], Number)


def both_arms(
    nuisances: Nuisances, analysis: Analysis, mean: Mean, fit: Callable[[list[Mean]], list[MeanFit]]
) -> MeanFit:
    """For a method that fits the treated and the controls together, so that a mean is the same in every estimand."""
    arms = [replace(mean, regime=constant_regime(mean.layout, value, name)) for name, value in PREDEFINED.items()]
    treated, control = nuisances.once(("both arms", analysis.fitting(arms[0])), lambda: fit(arms))
    return treated if mean.regime.rules[0] == Number(1.0) else control
