"""The coefficient of a partially linear model, by Robinson's (1988) regression of residuals on residuals."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.estimands.residual_slope import ResidualSlope, SlopeFit
from simstudy_tmle.estimation.functional import Approach, Fitted
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import SE
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Call, Name
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fit, Fixed, Task
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.nuisance import Need
from simstudy_tmle.model.settings import Choice

SCORE = Choice("score", "partialling", "The score of a partially linear model", ("partialling", "iv"))


class PartiallyLinear(ResidualSlope):
    strategies = ("one-step",)
    settings = (SCORE,)

    @cached_property
    def needs(self) -> dict[str, Need]:
        """`residual` is the model of Y − ψ A, which only the second score fits."""
        outcome = replace(Need.of("outcome", self.layout), before_treatment=True, drops=self.layout.treatments)
        return {
            "outcome": outcome,
            "propensity": replace(Need.of("propensity", self.layout), is_mean=True),
            "residual": replace(outcome, unbounded_before=1),
        }

    def roles_used(self, roles: Collection[str], analysis: Analysis) -> Collection[str]:
        return (*roles, "residual") if analysis[SCORE] == "iv" else roles

    def refuses(self, analysis: Analysis, method: Approach) -> str | None:
        if analysis[SCORE] == "iv" and analysis[SE] == "sandwich":
            return "score: iv has no sandwich"
        return super().refuses(analysis, method)

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        rows, is_binary = nuisances.rows, self.layout.steps[0].levels == 2
        a, y = evaluate(self.treatment, rows), evaluate(self.outcome, rows)
        of_a = self._regress(nuisances, analysis, "propensity", self.treatment, is_binary)
        of_y = self._regress(nuisances, analysis, "outcome", self.outcome, self.layout.binary_outcome)
        v, issues = a - of_a(rows), Issues(of_a.issues, of_y.issues)
        divisor = row_mean(v * v)
        issues.fail(divisor <= 1e-12 * a.var(axis=-1, keepdims=True), "the fitted covariates determine the treatment")
        estimate = row_mean(v * (y - of_y(rows))) / divisor

        def sandwich() -> Array:
            view, own = nuisances.across, nuisances.held_out / divisor
            v, u = a - of_a(view), y - of_y(view)
            through_fits = (
                of_a.pull_back([(view, own * (2 * estimate * v - u))])[1] + of_y.pull_back([(view, -own * v)])[1]
            )
            return (own * v * (u - estimate * v) + through_fits).sum(axis=1, keepdims=True)

        if analysis[SCORE] == "partialling":
            return SlopeFit(nuisances, estimate, issues, of_a, of_y, divisor, sandwich)

        rest = self._rest(nuisances, analysis, estimate, of_a, of_y)
        issues.rest_on(rest.issues)
        slope = row_mean(v * (y - rest(rows))) / row_mean(v * a)
        return SlopeFit(
            nuisances, slope, issues, of_a, lambda view: rest(view) + slope * of_a(view), row_mean(v * a), sandwich
        )

    def _regress(
        self, nuisances: Nuisances, analysis: Analysis, role: str, response: Name, is_probability: bool
    ) -> Fit:
        need = self.needs[role]
        [model] = analysis.models_of(need)
        assert model
        if model.known:
            return nuisances.known(model, 0)
        if model.is_fixed:
            assert nuisances.oracle
            return Fixed(nuisances.oracle.given_history(response))

        def task() -> Task:
            made = nuisances.task(need, 0, np.asarray(evaluate(response, nuisances.across)), None, is_probability)
            return replace(made, limits=extremes(made.response, None))

        return fitting.fit(model, nuisances.once(need, task))

    def _rest(self, nuisances: Nuisances, analysis: Analysis, slope: Array, of_a: Fit, of_y: Fit) -> Fit:
        """The regression of Y − ψ A on the covariates."""
        [model] = analysis.models_of(need := self.needs["residual"])
        assert model
        if model.is_fixed:
            return Fixed(lambda rows: of_y(rows) - slope * of_a(rows))
        response = evaluate(self.outcome, nuisances.across) - np.nan_to_num(slope) * evaluate(
            self.treatment, nuisances.across
        )
        return fitting.fit(model, nuisances.task(need, 0, response, None, False))


def read(node: Call, question: Question) -> Reading:
    return Reading(question.part(PartiallyLinear.of(node, question)))


ESTIMANDS.register("plr", EstimandCall(read, "the partially linear coefficient", settings=(SCORE,)))
