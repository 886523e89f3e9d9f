"""The sequentially doubly robust estimator (Luedtke and others, 2017; Díaz and others, 2023).

It is the one-step estimator, with each regression fitted to a pseudo-outcome that is itself doubly robust.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from simstudy_tmle.core.arrays import weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.influence import Functions, carried_back, next_value
from simstudy_tmle.estimation.mean_fit import MeanFit, one_step, substitution
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import CLIP, FLOOR, INFERENCE, REGRESSING, SPLITTING
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import ROLES, Need


class SequentiallyRobust(Method):
    name = "sdr"
    title = "the sequentially doubly robust estimator"
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, CLIP, FLOOR)
    uses = ROLES
    errors = ("influence",)

    def needs(self, analysis: Analysis, layout: Layout, roles: Collection[str]) -> list[Need]:
        weights = [need for need in super().needs(analysis, layout, roles) if need.role != "outcome"]
        return [*weights, *map(_outcome_need, analysis.estimand.means)]

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        issues = Issues(nuisances.support(mean))
        if mean.horizon > 1:  # so that a row which left the regime earlier still has its pseudo-outcome
            mean = replace(mean, regime=replace(mean.regime, stepwise=True))
        weights = checked_weights(nuisances, analysis, mean, issues)
        recursion, policy = Recursion(nuisances, analysis, mean, _outcome_need(mean)), weights.policy
        rows = nuisances.across if nuisances.is_split("outcome") else nuisances.rows

        response = next_value(rows, mean, mean.horizon - 1, None)
        fits = [recursion.regress(mean.horizon - 1, None)]
        for index in reversed(range(1, mean.horizon)):
            residual = response - policy.at_path(fits[0], rows, index)
            pseudo_outcome = policy.average(fits[0], rows, index) + weighted(weights.step(rows, index), residual)
            response = carried_back(rows, mean, index - 1, pseudo_outcome)
            fits.insert(0, recursion.fit(index - 1, response.copy, (fits[0], weights, mean.response)))
        return one_step(substitution(nuisances, Functions.of(mean, fits, weights), fits, issues), weights, False)


def _outcome_need(mean: Mean) -> Need:
    """Pseudo-outcomes are unbounded, so their GLM is least squares."""
    return replace(mean.needs["outcome"], unbounded_before=mean.horizon - 1)


register(SequentiallyRobust())
