"""The backward recursion of outcome regressions, targeted or not. One time is the case with a single step."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from simstudy_tmle.core.arrays import extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.fluctuation import Scale, Targeted
from simstudy_tmle.estimation.influence import next_value
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.scaling import Limits, outcome_limits, scales_outcome
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.model.study import Analysis, Mean
from simstudy_tmle.process.rows import Rows


def _regress(nuisances: Nuisances, analysis: Analysis, mean: Mean, index: int, following: Fit | None) -> Fit:
    """Each fold regresses its own members' predictions, so a held-out row's outcome never reaches it."""
    policy = nuisances.policy(mean)
    source: Hashable = following and (following, policy)
    return nuisances.regression(
        analysis, mean, index, partial(next_value, nuisances.across, index, policy, following), source
    )


def untargeted(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> list[Fit]:
    fits: list[Fit] = []
    for index in reversed(range(mean.horizon)):
        fits.insert(0, _regress(nuisances, analysis, mean, index, fits[0] if fits else None))
    return fits


def targeted(nuisances: Nuisances, analysis: Analysis, mean: Mean, weights: Weights, issues: Issues) -> list[Targeted]:
    """Each step regresses the already updated next prediction, and is then updated itself.

    The update pools the held-out predictions of all rows. Under cross-fitting, the next regression therefore gets a
    second update, made within each training set.
    """
    policy = nuisances.policy(mean)
    scale = None if analysis.fluctuation == "linear" else scale_of(nuisances, analysis, mean, issues)

    def update(initial: Fit, index: int, rows: Rows, following: Fit | None) -> Targeted:
        clever = None if analysis.fluctuation == "weight" else partial(weights.clever, index=index)
        observed = weights.observed(rows, index)
        if rows is not nuisances.rows:
            observed = observed * nuisances.train
        response = next_value(rows, index, policy, following)
        fit = Targeted(initial, scale, clever).solve(policy.at_path(initial, rows, index), response, observed)
        issues.rest_on(fit.issues)
        return fit

    fits: list[Targeted] = []
    trained: Fit | None = None
    for index in reversed(range(mean.horizon)):
        initial = _regress(nuisances, analysis, mean, index, trained)
        fits.insert(0, update(initial, index, nuisances.rows, fits[0] if fits else None))
        trained = (
            update(initial, index, nuisances.across, trained) if index and nuisances.rows.fold is not None else fits[0]
        )
    return fits


def scale_of(nuisances: Nuisances, analysis: Analysis, mean: Mean, issues: Issues) -> Scale:
    limits = outcome_limits(nuisances.rows, analysis.outcome_range, issues, _predicted(nuisances, analysis, mean))
    return Scale(limits, analysis.outcome_bound)


def _predicted(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> list[Limits]:
    """The extremes of the untargeted predictions, where they may leave the outcomes' range and are cheap to have."""
    rows, models = nuisances.rows, analysis.outcome[: mean.horizon]
    cheap = mean.horizon == 1 or all(model and (model.is_fixed or model.learner == "glm") for model in models)
    scaled = any(scales_outcome(model, rows) for model in models)
    if rows.layout.binary_outcome or analysis.outcome_range != "auto" or scaled or not cheap:
        return []
    policy = nuisances.policy(mean)
    return [
        extremes(fit(branch), rows.at_risk(index))
        for index, fit in enumerate(untargeted(nuisances, analysis, mean))
        for branch, _ in policy.branches(rows, index)
    ]
