"""The rounds of one arm, in the update order of the authors' R package.

With I the indicator of following the arm, three scores are driven to zero:

    D = I (Y − Q) / g + Q − ψ        D_A = Qr (I − g) / g        D_Y = I H (Y − Q)

Qr regresses Y − Q on g. H is gr2 / gr1, from regressions of (I − g) / g and I on Q; or, in the bivariate
construction, (gr − g) / (gr g), from one regression of I on both.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, row_mean, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.estimation.fluctuation import Scale, logistic_epsilon
from simstudy_tmle.estimation.influence import next_value
from simstudy_tmle.estimation.methods.drtmle.reductions import REDUCTION, InitialFits, Inputs, Reduction, reductions_of
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.estimation.weighting.laws import default_bound
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.process.rows import Rows

SMALLEST_PROBABILITY = 1e-8
LEAST_RATIO = 8  # over sqrt(n): few rows cannot show that a default regression of I lies far below g
NEGLIGIBLE = 1e-10  # a covariate this small is rounding error, and fitting along it would be fitting noise


@dataclass(frozen=True)
class State:
    outcome: Array
    propensity: Array
    reduced_outcome: Array
    clever: Array


class Round:
    """One round of one arm, for the replicates that are `chosen` because they have not converged.

    Applied to the sample, it fits what it needs and keeps it. Applied to other rows afterwards, it replays that.
    """

    def __init__(self, arm: Arm, chosen: Array) -> None:
        self.arm, self.chosen, self.issues = arm, chosen, Issues()
        self.follows, self.response = arm.follows[chosen], arm.response[chosen]
        self.scale = Scale((arm.scale.limits[0][chosen], arm.scale.limits[1][chosen]), arm.scale.bound)
        self.fitted = Memo()

    def start(self, state: State, rows: Rows) -> State:
        residual = self._reduced(self.arm.outcome_residual, state, rows, lambda: self.response - state.outcome)
        return replace(state, reduced_outcome=residual)

    def apply(self, whole: State, rows: Rows) -> State:
        state, bound = State(*(values[self.chosen] for values in vars(whole).values())), self.arm.bound[self.chosen]
        odds = 1 / np.clip(state.propensity, bound, 1 - bound) - 1
        along = state.reduced_outcome / (self.scale.width * state.propensity)
        move = self._move("g", self.follows, odds, np.ones(self.follows.shape), along)
        state = replace(state, propensity=np.maximum(expit_of_minus(-move, odds), bound))
        state = replace(state, clever=self._clever(state, rows))
        for name, along in (("Q along H", state.clever), ("Q along 1/g", 1 / state.propensity)):
            odds, share = self.scale.odds(state.outcome), np.clip(self.scale.share(self.response), 0, 1)
            state = replace(state, outcome=self.scale.back(odds, self._move(name, share, odds, self.follows, along)))
        state, result = self.start(state, rows), State(*(values.copy() for values in vars(whole).values()))
        for name, values in vars(state).items():
            getattr(result, name)[self.chosen] = values
        return result

    def _move(self, name: str, response: Array, odds: Array, weights: Array, along: Array) -> Array:
        def fit() -> Array:
            used = np.abs(along).max(axis=-1, keepdims=True) > NEGLIGIBLE
            return logistic_epsilon(response, odds, weights * used, along, self.issues)

        return self.fitted(name, fit) * along

    def _reduced(self, reduction: Reduction, state: State, rows: Rows, response: Callable[[], Array]) -> Array:
        inputs = Inputs(self.arm.weights.policy.path(rows), self.chosen, state.outcome, state.propensity)
        return self.fitted(reduction, lambda: reduction.fit(inputs, response(), self.issues))(inputs)

    def _clever(self, state: State, rows: Rows) -> Array:
        arm, g, least = self.arm, state.propensity, self.arm.reduced_bound[self.chosen]
        chance = np.clip(self._reduced(arm.following, state, rows, lambda: self.follows), least, 1.0)
        if arm.residual is None:
            return (chance - g) / (chance * g)
        residual = self._reduced(arm.residual, state, rows, lambda: self.follows / g - 1)
        if arm.is_bivariate:  # where the data show nothing in (I − g) / g, the regression of I is g itself
            chance = np.maximum(chance, g * min(1.0, LEAST_RATIO / np.sqrt(self.follows.shape[2])))
            return np.where(residual == 0, 0.0, (chance - g) / (chance * g))
        return residual / chance


class Arm:
    def __init__(self, nuisances: Nuisances, analysis: Analysis, mean: Mean, outcome_bound: float) -> None:
        self.nuisances, self.mean, rows = nuisances, mean, nuisances.rows
        self.issues = Issues(nuisances.support(mean))
        self.weights = checked_weights(nuisances, analysis, mean, self.issues)
        recursion = Recursion(nuisances, analysis, mean)
        [self.initial] = recursion.untargeted()
        self.issues.rest_on(self.initial.issues)
        self.scale = recursion.scale(outcome_bound, self.issues)
        self.follows = self.weights.policy.followed(rows, 0)
        self.response = next_value(rows, mean, 0, None)

        bounds = self.weights.bounds
        least = default_bound(row_mean(self.follows), rows.shape[2]) if bounds.low is None else bounds.low
        self.reduced_bound = np.maximum(least, np.full((rows.shape[0], 1, 1), SMALLEST_PROBABILITY))
        is_unbounded = bounds.low is None and not any(np.any(law.default_bounds) for law in self.weights.laws[0])
        self.bound = np.full_like(self.reduced_bound, SMALLEST_PROBABILITY) if is_unbounded else self.reduced_bound

        fits = InitialFits(nuisances, analysis, mean, self.initial, self._initial_propensity)
        self.outcome_residual, self.following, self.residual = reductions_of(analysis, fits, self.follows)
        self.is_bivariate = analysis[REDUCTION] == "bivariate"
        self.rounds = [Round(self, np.arange(rows.shape[0]))]
        self.state = self._start(rows)
        self.issues.copy_from(self.rounds[0].issues, self.rounds[0].chosen)

    def advance(self, chosen: Array) -> None:
        self.rounds.append(round_ := Round(self, chosen))
        self.state = round_.apply(self.state, self.nuisances.rows)
        self.issues.copy_from(round_.issues, chosen)

    def final(self, rows: Rows) -> State:
        """The fits after the last round, on the sample or replayed on other rows."""
        if rows.scratch is self.nuisances.rows.scratch:
            return self.state
        path = self.weights.policy.path(rows)
        return path.cached(
            self, None, lambda: reduce(lambda state, each: each.apply(state, path), self.rounds[1:], self._start(path))
        )

    def corrections(self, state: State, follows: Any, outcome: Any) -> tuple[Array, Array]:
        """D_A and D_Y."""
        by_propensity = state.reduced_outcome * (follows - state.propensity) / state.propensity
        return by_propensity, weighted(follows, state.clever * (outcome - state.outcome))

    def scores(self) -> list[Array]:
        state = self.state
        residual = self.follows * (self.response - state.outcome) / state.propensity
        return [
            residual + state.outcome - row_mean(state.outcome),
            *self.corrections(state, self.follows, self.response),
        ]

    def _initial_propensity(self, path: Rows) -> Array:
        return np.maximum(1 / self.weights.inverse(path, 0), self.bound)

    def _start(self, rows: Rows) -> State:
        path = self.weights.policy.path(rows)
        members = np.zeros((len(self.follows), self.nuisances.folds if rows.fold is None else 1, rows.shape[2]))
        state = State(self.initial(path) + members, self._initial_propensity(path) + members, members, members)
        return self.rounds[0].start(state, rows)
