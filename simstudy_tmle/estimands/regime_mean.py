"""The theory of a regime's mean, the functional that most estimands are made of."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.diagnostics import integrals as of_means
from simstudy_tmle.diagnostics.shifts import by_natural_law, unchanged
from simstudy_tmle.estimation.functional import Approach, Estimable, Fitted, Survey, Totals, TruePart
from simstudy_tmle.estimation.influence import true_functions, true_weights
from simstudy_tmle.estimation.mean_fit import MeanFit, is_an_arm
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import BALANCE, TRIM
from simstudy_tmle.language.nodes import call, show
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.nuisance import ROLES
from simstudy_tmle.model.study import Decomposition
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.intervention import check_regime, counterfactual, in_subgroup
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows

ERROR_POINTS = 8192  # for the nuisance errors, when the population is a sample


class RegimeMean(Mean, Estimable):
    def refuses(self, analysis: Analysis, method: Approach) -> str | None:
        if not method.fits_means:
            return "it does not estimate the mean under a regime"
        for_arms = [setting.name for setting in (TRIM, BALANCE) if setting.name in analysis.settings]
        if for_arms and (self.layout.participation or not is_an_arm(self)):
            return f"{for_arms[0]} needs the arms of one binary treatment, at one time"
        return None

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        return method.fit_mean(nuisances.under(self.layout), analysis, self)

    def expectations(self, process: Process) -> list[Expectation]:
        """The mean; or in a subgroup, the mean of the response times its indicator, and that of the indicator."""
        process = process if process.layout == self.layout else replace(process, layout=self.layout)
        check_regime(process, self.regime)
        variables, response = counterfactual(process, self)
        if not self.among:
            return [Expectation(variables, response)]
        copies, inside = in_subgroup(process, self.among)
        return [Expectation([*variables, *copies], target) for target in (call("*", inside, response), inside)]

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        if not np.isfinite(integrals[0]).all():
            response = f"the response {show(self.response)}" if self.response else "the outcome"
            raise InputError(f"{response} has no finite mean under '{self.regime.name}'")
        if not self.among:
            return integrals[0], TruePart(float(integrals[0].mean()))
        return ratio_of(*integrals)

    def of_integrals(self, integrals: Sequence[Array]) -> Array:
        return integrals[0] / integrals[1] if self.among else integrals[0]

    def derive(self, oracle: Oracle, roles: Collection[str] = ROLES) -> list[Conditional]:
        functions = oracle.under(self.layout).derive(self, roles)
        if self.regime.shifts and "propensity" in roles:
            true_weights(oracle, self)  # a shift's weight needs more than the treatment's law
        return functions

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        return true_functions(oracle, self, truth.scale, halves=True).influence(rows.seen_as(self.layout), truth.value)

    def surveys(self, fit: MeanFit, oracle: Oracle, truth: TruePart, decomposition: Decomposition) -> list[Survey]:
        mean, process = fit.functions.mean, oracle.under(self.layout).process
        target = of_means.Target(true_functions(oracle, mean, truth.scale), truth.value)
        if mean.regime.shifts:
            return [Survey(process, unchanged(self.layout), decomposition.size, partial(by_natural_law, fit, target))]
        errors = partial(of_means.nuisance_errors, fit, target)
        survey = partial(Survey, process, may_be_dealt=not fit.correction)
        if decomposition.population == "sample":
            remainder = survey(None, decomposition.size, partial(of_means.by_records, fit, target))
            return [remainder, survey(mean.regime, ERROR_POINTS, errors)]
        return [
            survey(mean.regime, decomposition.size, partial(of_means.by_quadrature, fit, target)),
            survey(mean.regime, decomposition.size, errors),
        ]

    def population_mean(self, fit: MeanFit, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        subgroup = fit.functions.subgroup
        share_ratio = truth.scale / subgroup.share if subgroup else 1.0
        return totals["remainder"][:, None] + share_ratio * (truth.value - fit.estimate)


def ratio_of(above: Array, below: Array) -> tuple[Array, TruePart]:
    """A ratio of two integrals on each set, to first order, so that a set whose denominator is small does no harm."""
    value, scale = float(above.mean() / below.mean()), float(below.mean())
    return value + (above - value * below) / scale, TruePart(value, scale)
