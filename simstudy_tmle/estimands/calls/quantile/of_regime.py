"""A quantile of the outcome under a regime: the q at which the mean of 1{Y ≤ q} is p.

So its influence function is that mean's, over minus the density. The one-step estimate regresses the indicator at a
first estimate of q, and then at each new one (Kallus, Mao and Uehara, 2024).
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.diagnostics import integrals as of_means
from simstudy_tmle.estimands.calls.quantile.of_variable import bandwidth
from simstudy_tmle.estimands.regime_mean import RegimeMean
from simstudy_tmle.estimation.functional import Approach, Estimable, Fitted, Survey, Totals, TruePart
from simstudy_tmle.estimation.influence import Functions, true_weights
from simstudy_tmle.estimation.mean_fit import MeanFit, one_step, substitution, weighted_mean
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import NORMALIZE, WEIGHTED
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.language.evaluate import Variable, evaluate, simulate
from simstudy_tmle.language.nodes import Name, Node, Number, call
from simstudy_tmle.learners.base import Fit, Fixed
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout, Process, Regime
from simstudy_tmle.model.nuisance import ROLES, Need
from simstudy_tmle.model.study import Decomposition
from simstudy_tmle.process.designs.population_means import population_means
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.intervention import check_regime, counterfactual, in_subgroup
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.population import Piece
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import pilot_source

THRESHOLD = "the threshold"  # a column that views of the rows set
# How often the indicator is regressed. Under wrong weights the first estimate is off, and each round takes off a share.
GLM_ROUNDS, FLEXIBLE_ROUNDS = 5, 2


@dataclass(eq=False)
class _QuantileFit(Fitted):
    """`below` is the fit of the mean of 1{Y ≤ estimate}, and `sparsity` is one over the density there."""

    below: MeanFit
    sparsity: Array
    probability: float

    @cached_property
    def influence(self) -> Array:
        return -self.sparsity * self.below.functions.influence(self.below.rows, self.probability)

    @property
    def variance_terms(self) -> Array:
        return -self.sparsity * self.below.variance_terms

    @cached_property
    def sandwich_terms(self) -> Array:
        return -self.sparsity * self.below.sandwich_terms

    @property
    def has_terms(self) -> bool:
        return self.below.has_terms


class _Distribution:
    """The weighted distribution of each replicate's outcomes."""

    def __init__(self, outcomes: Array, weights: Array) -> None:
        outcomes = np.where(weights > 0, outcomes, np.inf)
        order = np.argsort(outcomes, axis=-1)
        self.values, self.weights = (np.take_along_axis(each, order, axis=-1) for each in (outcomes, weights))
        self.weights = self.weights / self.weights.sum(axis=-1, keepdims=True)
        self.shares = np.cumsum(self.weights, axis=-1)

    def quantile(self, level: Any) -> Array:
        """The least outcome at which the cumulative weight reaches a level."""
        place = (self.shares >= np.minimum(level, 1.0) - 1e-12).argmax(axis=-1, keepdims=True)
        return np.nan_to_num(np.take_along_axis(self.values, place, axis=-1), posinf=0.0)

    def share_below(self, value: Array) -> Array:
        return (self.weights * (self.values <= value)).sum(axis=-1, keepdims=True)

    def sparsity(self, value: Array, probability: float) -> Array:
        """One over the density at a value, from a difference of quantiles, with the weights' effective size as n."""
        level = self.share_below(value)
        width = bandwidth(probability, 1 / np.square(self.weights).sum(axis=-1, keepdims=True))
        low, high = np.maximum(level - width, 0.0), np.minimum(level + width, 1.0)
        return (self.quantile(high) - self.quantile(low)) / (high - low)


@dataclass(frozen=True, eq=False)
class RegimeQuantile(Estimable):
    layout: Layout = field(repr=False)
    regime: Regime
    probability: float
    among: Node | None = None
    ignores = (NORMALIZE,)  # its weights are always normalised
    is_smooth = False

    def below(self, threshold: Node) -> RegimeMean:
        return RegimeMean(self.layout, self.regime, 1, True, self.among, call("<=", self.outcome.final, threshold))

    @cached_property
    def outcome(self) -> RegimeMean:
        return RegimeMean(self.layout, self.regime, 1, False, self.among)

    @cached_property
    def indicator(self) -> RegimeMean:
        return self.below(Name(THRESHOLD))

    @property
    def needs(self) -> dict[str, Need]:
        return self.indicator.needs

    @property
    def columns(self) -> set[str]:
        return self.outcome.columns

    def refuses(self, analysis: Analysis, method: Approach) -> str | None:
        if method.strategy not in ("unadjusted", "weighting", "one-step"):
            return "a regime's quantile has a formula for unadjusted, weighting and one-step estimators only"
        if analysis[WEIGHTED]:
            return "a regime's quantile takes no weighted regression"
        if method.strategy == "unadjusted" and self.regime.stochastic:
            return "it needs a deterministic regime"
        return self.outcome.refuses(analysis, method)

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        rows, issues, p = nuisances.rows, Issues(nuisances.support(self.outcome)), self.probability
        if method.strategy == "unadjusted":
            weights = method.fit_mean(nuisances, analysis, self.outcome).functions.weights
        else:
            weights = checked_weights(nuisances, analysis, self.outcome, issues)
        outcomes = evaluate(self.outcome.final, rows)
        distribution = _Distribution(outcomes, np.broadcast_to(weights.observed(rows, 0), rows.shape))
        value = distribution.quantile(p)
        if method.strategy == "one-step":
            value, below = self._one_step(nuisances, analysis, weights, distribution, issues)
        else:
            below = weighted_mean(_at_threshold(nuisances, value), self.indicator, weights, issues, normalize=True)
        is_tied = ((distribution.values == value).sum(axis=-1) > 1) & (distribution.sparsity(value, p)[..., 0] == 0)
        issues.warn(is_tied, "the outcome is discrete at this quantile, so its standard error is not valid")
        return _QuantileFit(nuisances, value, issues, below, distribution.sparsity(value, p), p)

    def _one_step(
        self, nuisances: Nuisances, analysis: Analysis, weights: Weights, distribution: _Distribution, issues: Issues
    ) -> tuple[Array, MeanFit]:
        [model], value = analysis.models_of(self.needs["outcome"]), distribution.quantile(self.probability)
        assert model
        for _ in range(GLM_ROUNDS if model.is_fixed or is_parametric(model) else FLEXIBLE_ROUNDS):
            own = _at_threshold(nuisances, value)
            if model.is_fixed:
                assert nuisances.oracle
                regression: Fit = Fixed(partial(self._true_chance, nuisances.oracle, value))
            else:
                [regression] = Recursion(own, analysis, self.indicator).untargeted()
            fit = substitution(own, Functions.of(self.indicator, [regression], weights), [regression], Issues())
            correction = one_step(fit, weights, normalize=True).estimate - distribution.share_below(value)
            value = distribution.quantile(self.probability - correction)
        issues.rest_on(fit.issues)
        functions = Functions.of(self.indicator, [regression], weights)
        return value, one_step(
            substitution(_at_threshold(nuisances, value), functions, [regression], issues), weights, True
        )

    def _true_chance(self, oracle: Oracle, threshold: Array, rows: Rows) -> Array:
        """P(Y ≤ each replicate's threshold) at some rows, which may be a population's."""
        count = len(threshold)
        streams = [*rows.streams] * (count // len(rows.streams))
        widened = replace(rows, shape=(count, 1, rows.shape[2]), streams=streams, lasting=Memo(), scratch=Memo())
        return oracle.regression(self.indicator, 0)(widened.setting({THRESHOLD: threshold}, THRESHOLD))

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        """Newton's steps on the true distribution function, from the quantile of a pilot sample."""
        value, step = self._pilot_quantile(process)
        for _ in range(8):
            means = [self.below(Number(value + shift)) for shift in (-step, 0.0, step)]
            found = population_means(process, partial(_expectations_of, means), seed)
            size = len(found) // 3
            low, middle, high = (
                mean.truth(process, seed, found[i * size : (i + 1) * size]) for i, mean in enumerate(means)
            )
            density = (high[1].value - low[1].value) / (2 * step)
            if not density > 0:
                raise InputError(f"the outcome has no density at its {self.probability:g} quantile")
            sets, start = value + (self.probability - middle[0]) / density, value
            value = float(sets.mean())
            if abs(value - start) < max(1e-4 * step, 5 * error_of_sets(sets)):
                break
        else:
            raise InputError(f"the {self.probability:g} quantile does not settle: the outcome may be discrete there")
        # What the last step leaves is of its size times the density's relative error, which is under a percent.
        sets = sets + 0.01 * abs(value - start) * np.sqrt(len(sets)) * np.resize([1.0, -1.0], len(sets))
        return sets, TruePart(value, density, centre=middle[1].scale)

    def _pilot_quantile(self, process: Process) -> tuple[float, float]:
        """The quantile in a pilot sample under the regime, and a step over which its density hardly changes."""
        check_regime(process, self.regime)
        variables, outcome = counterfactual(process.as_written, self.outcome)
        copies, inside = in_subgroup(process.as_written, self.among) if self.among else ([], Number(1.0))
        wanted = algebra.needed([*variables, *copies, Variable("", call("+", outcome, inside))])
        source, shape = pilot_source(process)
        columns = simulate(wanted, source, shape)
        values = evaluate(outcome, columns)[np.broadcast_to(evaluate(inside, columns), shape) > 0]
        if len(values) < 20:
            raise InputError("the subgroup is too rare for its quantile to be found")
        value = float(np.quantile(values, self.probability, method="nearest"))
        if (values == value).sum() > 2:
            raise InputError(
                f"the outcome is discrete at its {self.probability:g} quantile, so that has no standard error"
            )
        width = max(min(self.probability, 1 - self.probability) / 2, 0.01)
        low, high = np.quantile(values, np.clip([self.probability - width, self.probability + width], 0, 1))
        return value, float(high - low) / 30

    def derive(self, oracle: Oracle, roles: Collection[str] = ROLES) -> list[Conditional]:
        return oracle.derive(self.below(Number(0.0)), roles)

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        below = self.below(Number(truth.value))
        return -below.true_influence(oracle, TruePart(self.probability, truth.centre), rows) / truth.scale

    def surveys(self, fit: _QuantileFit, oracle: Oracle, truth: TruePart, decomposition: Decomposition) -> list[Survey]:
        at_truth = oracle.regression(self.below(Number(truth.value)), 0)
        weights = true_weights(oracle, self.outcome, truth.centre)

        def integrands(piece: Piece) -> Totals:
            """P_0 of the distribution function at the estimate is its distance from that at the truth, plus p."""
            at_estimate = _Kept(partial(self._true_chance, oracle, fit.estimate))
            target = of_means.Target(Functions.of(self.indicator, [at_estimate], weights), self.probability)
            totals = of_means.by_quadrature(fit.below, target, piece) | of_means.nuisance_errors(
                fit.below, target, piece
            )
            totals["distance"] = of_means.over_target(
                fit.below, target, lambda rows: at_estimate(rows) - at_truth(rows), piece
            )
            return totals

        return [Survey(oracle.process, self.regime, decomposition.size, integrands)]

    def population_mean(self, fit: _QuantileFit, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        return -fit.sparsity * (totals["remainder"] + totals["distance"])[:, None]


class _Kept(Fit):
    """A function that is computed once for each view of the rows."""

    def __init__(self, function: Callable[[Rows], Array]) -> None:
        self.function, self.issues = function, Issues()

    def predict(self, rows: Rows) -> Array:
        return self.function(rows)


def _at_threshold(nuisances: Nuisances, value: Array) -> Nuisances:
    return nuisances.on(nuisances.across.setting({THRESHOLD: value}, object()), nuisances.rows.fold, nuisances.oracle)


def _expectations_of(means: Sequence[Estimable], process: Process) -> list[Expectation]:
    return [each for mean in means for each in mean.expectations(process)]
