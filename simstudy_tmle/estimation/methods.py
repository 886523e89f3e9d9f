"""The methods for a regime's mean, each a short use of the regressions, the weights and the influence function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation import sequential
from simstudy_tmle.estimation.influence import Functions, MeanFit
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.weights import Normalised, Weights
from simstudy_tmle.learners.base import Fit, Fixed
from simstudy_tmle.model.study import Analysis, Mean


def checked_weights(nuisances: Nuisances, analysis: Analysis, mean: Mean, issues: Issues) -> Weights:
    weights = nuisances.weights(analysis, mean)
    issues.rest_on(weights.issues)
    for index in range(mean.horizon):
        infinite = ~np.isfinite(weights.observed(nuisances.rows, index).sum(axis=-1))
        issues.fail(infinite, "a row has probability 0 of what happened to it, so its weight is infinite; set clip")
    return weights


def plug_in(nuisances: Nuisances, functions: Functions, initial: Sequence[Fit], issues: Issues) -> MeanFit:
    """The mean of the first regression under the regime."""
    rows, start = nuisances.rows, functions.start(nuisances.rows)
    if functions.mean.among_treated:
        treated = rows[str(rows.layout.steps[0].treatment)]
        start = start * treated / row_mean(treated)
    for fit in reversed(initial):
        issues.rest_on(fit.issues)
    return MeanFit(rows, row_mean(start), functions, initial, issues)


def gcomp(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    regressions = sequential.untargeted(nuisances, analysis, mean)
    functions = Functions(mean, nuisances.policy(mean), regressions, partial(nuisances.weights, analysis, mean))
    return plug_in(nuisances, functions, regressions, Issues(nuisances.support(mean)))


def aipw(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    fit = gcomp(nuisances, analysis, mean)
    weights = checked_weights(nuisances, analysis, mean, fit.issues)
    fit.functions.weights = Normalised(weights, fit.rows, mean.horizon) if analysis.normalize else weights
    scores = sum(row_mean(fit.functions.score(fit.rows, index)) for index in range(mean.horizon))
    return replace(fit, estimate=fit.estimate + scores)


def ipw(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    """The doubly robust score with the outcome fit taken as 0 or, for Hájek weights, as the estimate."""
    issues, rows = Issues(nuisances.support(mean)), nuisances.rows
    weights = checked_weights(nuisances, analysis, mean, issues)

    def at(level: Array) -> Functions:
        return Functions.of(mean, [Fixed(lambda _: level)] * mean.horizon, weights)

    functions = at(np.zeros((1, 1, 1)))
    total = row_mean(functions.influence(rows, 0.0))
    if not analysis.normalize:
        return MeanFit(rows, total, functions, (), issues)
    mean_weight = row_mean(weights.carried(rows, mean.horizon - 1))
    fit = MeanFit(rows, total / mean_weight, at(total / mean_weight), (), issues)
    fit.variance_terms = fit.influence / mean_weight
    return fit


def naive(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    """The mean outcome of a regime's followers: Hájek's estimator with no model."""
    return ipw(nuisances, replace(analysis, normalize=True), replace(mean, among_treated=False))


def tmle(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    issues = Issues(nuisances.support(mean))
    weights = checked_weights(nuisances, analysis, mean, issues)
    fits = sequential.targeted(nuisances, analysis, mean, weights, issues)
    return plug_in(nuisances, Functions.of(mean, fits, weights), [each.initial for each in fits], issues)


BY_NAME = {"naive": naive, "gcomp": gcomp, "ipw": ipw, "aipw": aipw, "tmle": tmle}
