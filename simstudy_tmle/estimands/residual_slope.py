"""The slope of the outcome's residual on the treatment's, both given the covariates W:

    ψ = E Cov(A′, Y(A′) | W) / E Var(A | W)        φ = v (u − ψ v) / E v²,   v = A − E(A | W),   u = Y − E(Y | W)

A′ is drawn afresh from the law of A given W. For a binary treatment this is the effect weighted by g (1 − g), so two
estimands share this theory, and differ in how they are fitted.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.diagnostics.gaps import Gap
from simstudy_tmle.diagnostics.reference import oracle_of
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.regime_mean import ratio_of
from simstudy_tmle.estimation.functional import Approach, Estimable, Fitted, Survey, Totals, TruePart
from simstudy_tmle.estimation.settings import BALANCE, CLIP, FLOOR, NORMALIZE, TRIM, TRUNCATE, WEIGHTED
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import Call, Draw, Name, Number, call, rewrite, substitute
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout, Process, constant_regime
from simstudy_tmle.model.nuisance import ROLES
from simstudy_tmle.model.study import Decomposition
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.oracle import Oracle, Underivable
from simstudy_tmle.process.population import Piece
from simstudy_tmle.process.rows import Rows


@dataclass(eq=False)
class SlopeFit(Fitted):
    """`treatment_mean` and `outcome_mean` are the fitted E(A | W) and E(Y | W), and `divisor` stands for E v²."""

    treatment_mean: Callable[[Rows], Array]
    outcome_mean: Callable[[Rows], Array]
    divisor: Array
    make_sandwich: Callable[[], Array]
    terms: Array | None = None

    @cached_property
    def influence(self) -> Array:
        rows, step = self.rows, self.rows.layout.steps[0]
        v, u = rows[str(step.treatment)] - self.treatment_mean(rows), rows[str(step.outcome)] - self.outcome_mean(rows)
        return v * (u - self.estimate * v) / self.divisor

    @property
    def variance_terms(self) -> Array:
        return self.influence if self.terms is None else self.terms

    @cached_property
    def sandwich_terms(self) -> Array:
        return self.make_sandwich()


@dataclass(frozen=True, eq=False)
class ResidualSlope(Estimable):
    layout: Layout = field(repr=False)
    strategies: ClassVar[tuple[str, ...]]
    ignores = (CLIP, FLOOR, NORMALIZE, BALANCE, TRIM, TRUNCATE, WEIGHTED)

    @classmethod
    def of(cls, node: Call, question: Question) -> Self:
        question.needs_treatment(node.function)
        if node.args or not question.layout.is_point_treatment:
            raise InputError(f"{node.function} takes no arguments, and needs one treatment, one time and no censoring")
        return cls(question.layout)

    @property
    def treatment(self) -> Name:
        return Name(self.layout.treatments[0])

    @property
    def outcome(self) -> Name:
        return Name(str(self.layout.steps[0].outcome))

    def refuses(self, analysis: Analysis, method: Approach) -> str | None:
        if method.strategy not in self.strategies:
            return f"it has a formula for {' or '.join(self.strategies)} estimators only"
        if unused := [each.name for each in (BALANCE, TRIM, TRUNCATE, WEIGHTED) if each.name in analysis.settings]:
            return f"its weights are bounded, so it takes no {unused[0]}"
        return None

    def roles_used(self, roles: Collection[str], analysis: Analysis) -> Collection[str]:
        return (*roles, "propensity")

    def expectations(self, process: Process) -> list[Expectation]:
        """With two fresh treatments, a covariance is half the mean product of their differences."""
        try:
            oracle_of(process).given_history(self.treatment)
        except Underivable as error:
            raise InputError(f"the treatment's law given the covariates cannot be derived, because {error}") from None
        variables = list(process.variables)
        differences = [
            call("+", Name(f"{each.name}'"), call("neg", Name(f"{each.name}''")))
            for each in (self.treatment, self.outcome)
        ]
        for mark in ("'", "''"):
            variables += _afresh(process, mark)
        return [Expectation(variables, call("*", Number(0.5), differences[0], other)) for other in differences[::-1]]

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        if not np.isfinite(integrals).all():
            raise InputError("the treatment and the outcome have no finite covariance")
        if not integrals[1].mean() > 5 * error_of_sets(integrals[1]):
            raise InputError(f"there is no overlap: the covariates determine the treatment '{self.treatment.name}'")
        return ratio_of(*integrals)

    def of_integrals(self, integrals: Sequence[Array]) -> Array:
        return integrals[0] / integrals[1]

    def derive(self, oracle: Oracle, roles: Collection[str] = ROLES) -> list[Conditional]:
        if set(roles) >= {"outcome", "propensity"}:  # it has no regression under hidden confounding
            oracle.regression(Mean(self.layout, constant_regime(self.layout, 0.0), 1, self.layout.binary_outcome), 0)
        responses = {"propensity": self.treatment, "outcome": self.outcome}
        return [oracle.given_history(response) for role, response in responses.items() if role in roles]

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        """The two factors take different halves of the Sobol points, so that their errors do not multiply."""
        v, u = (
            evaluate(each, rows) - oracle.given_history(each).halves(rows) for each in (self.treatment, self.outcome)
        )
        return v * (u - truth.value * v)[:, ::-1] / truth.scale

    def surveys(self, fit: SlopeFit, oracle: Oracle, truth: TruePart, decomposition: Decomposition) -> list[Survey]:
        anything = constant_regime(self.layout, 0.0)  # only the covariates are used

        def integrands(piece: Piece) -> Totals:
            rows, mass = piece.rows, piece.under(anything)[1]
            of_treatment = oracle.given_history(self.treatment)(rows) - fit.treatment_mean(rows)
            of_outcome = oracle.given_history(self.outcome)(rows) - fit.outcome_mean(rows)
            totals = {"remainder": Gap(of_treatment, piece, mass).times(of_outcome - fit.estimate * of_treatment)}
            for name, gap in (("propensity", of_treatment), ("outcome", of_outcome)):
                totals[name] = Gap(gap, piece, mass).squared()
                totals[f"{name} mass"] = Gap(np.ones(rows.shape), piece, mass).squared()
            return totals

        return [Survey(oracle.process, anything, decomposition.size, integrands, may_be_dealt=True)]

    def population_mean(self, fit: SlopeFit, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        return (totals["remainder"][:, None] + truth.scale * (truth.value - fit.estimate)) / fit.divisor


def _afresh(process: Process, mark: str) -> list[Variable]:
    """Marked copies of the treatment, drawn again given the covariates, and of all that follows from it.

    The treatment gets new hidden causes. The outcome keeps the row's own, so it is the row's potential outcome.
    """
    step = process.layout.steps[0]
    given = {*step.history, *(process.scheme.shared if process.scheme else ())}
    unknown = [variable for variable in process.variables if variable.name not in given]
    causes = algebra.needed([*unknown, Variable("", Name(str(step.treatment)))])[:-1]
    effects = {str(step.treatment)}
    for variable in unknown:
        if variable.parents & effects or variable.name == step.outcome:
            effects.add(variable.name)

    def copy(variable: Variable, marked: Collection[str]) -> Variable:
        tree = substitute(variable.tree, {name: Name(name + mark) for name in marked})
        tree = rewrite(tree, lambda node: replace(node, key=node.key + mark) if isinstance(node, Draw) else node)
        return Variable(variable.name + mark, tree, variable.place)

    later = [variable for variable in unknown if variable.name in effects and variable.name != step.treatment]
    return [
        *(copy(each, [cause.name for cause in causes]) for each in causes),
        *(copy(each, effects) for each in later),
    ]
