"""The effect weighted by g (1 − g) (Li, Morgan and Zaslavsky, 2018). With M(x; h) = Σ h x / Σ h:

substitution   M(Q_1 − Q_0; g (1 − g))
weighting      M(Y; A (1 − g)) − M(Y; (1 − A) g)
one-step       the first, plus the second with Y − Q in the place of Y
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import Array, linear, row_mean, total
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.estimands.residual_slope import ResidualSlope, SlopeFit
from simstudy_tmle.estimation.estimate import ZERO_RISK
from simstudy_tmle.estimation.functional import Approach, Fitted
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.weighting.fitting import propensity_of
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Call
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import constant_regime
from simstudy_tmle.model.nuisance import ROLES, Need
from simstudy_tmle.process.integration.expectation import Conditional
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


@dataclass(frozen=True)
class _Average:
    """`sign` times M(x; h). `slope` is that of h in g, and `fits` holds that of x in each arm's regression."""

    sign: float
    x: Array
    h: Array
    slope: Array
    fits: Mapping[int, float]


class OverlapEffect(ResidualSlope):
    strategies = ("substitution", "weighting", "one-step")

    @cached_property
    def arms(self) -> list[Mean]:
        return [
            Mean(self.layout, constant_regime(self.layout, arm), 1, self.layout.binary_outcome) for arm in (0.0, 1.0)
        ]

    @property
    def needs(self) -> dict[str, Need]:
        return self.arms[0].needs

    def derive(self, oracle: Oracle, roles: Collection[str] = ROLES) -> list[Conditional]:
        return [*oracle.derive(self.arms[0], roles), *super().derive(oracle, roles)]

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        law, rows = propensity_of(nuisances, analysis, self.needs["propensity"]), nuisances.rows
        regressions = []
        if method.strategy != "weighting":
            regressions = [Recursion(nuisances, analysis, arm).untargeted()[0] for arm in self.arms]

        def predicted(view: Rows) -> list[Array]:
            return [fit(nuisances.policy(arm).path(view)) for fit, arm in zip(regressions, self.arms, strict=False)]

        def averages(view: Rows) -> list[_Average]:
            return self._averages(method.strategy, view, law.one(view), predicted(view))

        found = averages(rows)
        masses = [row_mean(each.h) for each in found]
        values = [row_mean(each.h * each.x) / mass for each, mass in zip(found, masses, strict=True)]
        issues = Issues(law.issues, *(fit.issues for fit in regressions), nuisances.arms(0))
        issues.fail(np.min(masses, axis=0) < ZERO_RISK, "there is no overlap: every fitted propensity is 0 or 1")

        def outcome_mean(view: Rows) -> Array:
            control, treated = predicted(view) or values[::-1]
            return control + law.one(view) * (treated - control)

        def sandwich(through_fits: bool = True) -> Array:
            view, terms = nuisances.across, []
            for each, mass, value in zip(averages(view), masses, values, strict=True):
                own = each.sign * nuisances.held_out / mass
                terms.append(own * each.h * (each.x - value))
                if through_fits:
                    terms.append(law.fit.pull_back([(view, own * each.slope * (each.x - value))])[1])
                    for arm, slope in each.fits.items():
                        path = nuisances.policy(self.arms[arm]).path(view)
                        terms.append(regressions[arm].pull_back([(path, own * each.h * slope)])[1])
            return total(terms).sum(axis=1, keepdims=True)

        estimate = linear([each.sign for each in found], values)
        divisor = row_mean((evaluate(self.treatment, rows) - law.one(rows)) ** 2)
        known_weights = None if regressions else sandwich(through_fits=False)
        return SlopeFit(nuisances, estimate, issues, law.one, outcome_mean, divisor, sandwich, known_weights)

    def _averages(self, strategy: str, rows: Rows, g: Array, predicted: list[Array]) -> list[_Average]:
        a, y, found = evaluate(self.treatment, rows), evaluate(self.outcome, rows), []
        if predicted:
            found.append(_Average(1, predicted[1] - predicted[0], g * (1 - g), 1 - 2 * g, {1: 1, 0: -1}))
        if strategy != "substitution":
            for arm, sign, h, slope in ((1, 1, a * (1 - g), -a), (0, -1, (1 - a) * g, 1 - a)):
                x, fits = (y - predicted[arm], {arm: -1.0}) if predicted else (y, {})
                found.append(_Average(sign, x, h, slope, fits))
        return found


def read(node: Call, question: Question) -> Reading:
    effect = OverlapEffect.of(node, question)
    if question.layout.steps[0].levels != 2:
        raise InputError("ato needs a binary treatment")
    return Reading(question.part(effect))


ESTIMANDS.register("ato", EstimandCall(read, "the effect weighted by the overlap"))
