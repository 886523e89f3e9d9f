"""Targeted maximum likelihood: each regression is updated before the next is fitted."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.fluctuation import Targeted
from simstudy_tmle.estimation.influence import Functions, next_value
from simstudy_tmle.estimation.mean_fit import MeanFit, both_arms, substitution
from simstudy_tmle.estimation.methods.tmle.in_arm import is_in_arm, target_in_arm
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import INFERENCE, REGRESSING, SPLITTING, WEIGHTING
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import ROLES
from simstudy_tmle.model.settings import Choice, Quantity, Setting
from simstudy_tmle.process.rows import Rows

FLUCTUATION = Choice("fluctuation", "weight", "The form of the targeting step", ("weight", "covariate", "linear"))
OUTCOME_BOUND = Quantity("outcome_bound", 0.0005, "How far scaled predictions stay from 0 and 1", 0, 0.49)


class Targeting(Method):
    name = "tmle"
    title = "targeted maximum likelihood"
    other_names = {"ltmle": "", "cvtmle": "folds: 5"}
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, *WEIGHTING, FLUCTUATION, OUTCOME_BOUND)
    uses = ROLES

    def check(self, analysis: Analysis, layout: Layout) -> None:
        if analysis.se == "sandwich" and any(is_in_arm(mean, analysis) for mean in analysis.estimand.means):
            raise InputError("the sandwich does not serve iterated targeting, as within one arm; use bootstrap")

    def ignores(self, analysis: Analysis) -> Collection[Setting[Any]]:
        return (OUTCOME_BOUND,) if analysis[FLUCTUATION] == "linear" else ()

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        fluctuation, bound = analysis[FLUCTUATION], analysis[OUTCOME_BOUND]
        if is_in_arm(mean, analysis):
            return both_arms(nuisances, analysis, mean, partial(target_in_arm, nuisances, analysis, fluctuation, bound))
        issues, recursion = Issues(nuisances.support(mean)), Recursion(nuisances, analysis, mean)
        weights = checked_weights(nuisances, analysis, mean, issues)
        scale = None if fluctuation == "linear" else recursion.scale(bound, issues)

        def update(initial: Fit, index: int, rows: Rows, following: Fit | None) -> Targeted:
            clever = None if fluctuation == "weight" else partial(weights.clever, index=index)
            observed = weights.observed(rows, index)
            if rows is not nuisances.rows:
                observed = observed * nuisances.train
            fitted, response = weights.policy.at_path(initial, rows, index), next_value(rows, mean, index, following)
            fit = Targeted(initial, scale, clever).solve(fitted, response, observed)
            issues.rest_on(fit.issues)
            return fit

        # The update pools the held-out predictions of all rows. Under cross-fitting, the next regression therefore
        # gets a second update, made within each training set.
        fits: list[Targeted] = []
        trained: Fit | None = None
        for index in reversed(range(mean.horizon)):
            initial = recursion.regress(index, trained)
            fits.insert(0, update(initial, index, nuisances.rows, fits[0] if fits else None))
            if index and nuisances.is_split("outcome"):
                trained = update(initial, index, nuisances.across, trained)
            else:
                trained = fits[0]
        return substitution(nuisances, Functions.of(mean, fits, weights), [each.initial for each in fits], issues)


register(Targeting(), reserved=True)
