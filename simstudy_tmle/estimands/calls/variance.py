"""The variance of a fully observed variable. The estimate divides by n."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimands.descriptive import SampleFit, Summary, if_settled
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.estimation.functional import Approach, Fitted, Totals, TruePart
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


class Variance(Summary):
    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        x, n = self.values(nuisances.rows), nuisances.rows.shape[2]
        variance = row_mean(squares := (x - row_mean(x)) ** 2)
        return SampleFit(
            nuisances, variance, Issues(), lambda: squares - variance, lambda: squares * (n / (n - 1)) - variance
        )

    def expectations(self, process: Process) -> list[Expectation]:
        return [Expectation(process.variables, self.tree)]

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        if not np.isfinite(mean := float(integrals[0].mean())):
            raise InputError(f"'{self.variable}' has no finite mean")
        sets = self.central_moment(process, 2, mean, seed)
        if np.isnan(value := if_settled(sets)):
            raise InputError(
                f"the variance of '{self.variable}' does not settle as points are added, so it may be infinite"
            )
        fourth = if_settled(self.central_moment(process, 4, mean, seed))
        return sets, TruePart(value, centre=mean, variance=fourth - value**2)

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        return (self.values(rows) - truth.centre) ** 2 - truth.value

    def population_mean(self, fit: Fitted, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        return truth.value - fit.estimate + (truth.centre - row_mean(self.values(fit.rows))) ** 2


def read(node: Call, question: Question) -> Reading:
    return Reading(question.part(Variance(question.variable(bind(node, ("x",))[0]))))


ESTIMANDS.register("variance", EstimandCall(read, "a variance", needs_arguments=True, takes_variable=True))
