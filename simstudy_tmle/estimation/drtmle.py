"""TMLE with doubly robust inference (Benkeser, Carone, van der Laan and Gilbert, 2017), in R drtmle's update order.

For each arm, with I the indicator of following it, three scores are driven to zero:

    D = I (Y − Q) / g + Q − ψ        D_A = Qr (I − g) / g        D_Y = I H (Y − Q)

Qr regresses Y − Q on g. H is gr2 / gr1, from regressions of (I − g) / g and I on Q; or, in the bivariate
construction, (gr − g) / (gr g), from one regression of I on both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, row_mean, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation import sequential
from simstudy_tmle.estimation.fluctuation import Scale, logistic_epsilon
from simstudy_tmle.estimation.influence import Functions, MeanFit, next_value
from simstudy_tmle.estimation.methods import checked_weights
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.reductions import fit_reduction
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.learners.base import Fixed
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.study import Analysis, Mean, Reduction
from simstudy_tmle.process.rows import Rows

REDUCED_LAYOUT = Layout(("Qn", "gn"), (), (), False, False)
SMALLEST_PROBABILITY = 1e-8
NEGLIGIBLE = 1e-10  # a covariate this small is rounding error, and fitting along it would be fitting noise
SCORES = ("score_eif", "score_propensity", "score_outcome")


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
        self.fitted: dict[str, Any] = {}

    def start(self, state: State, rows: Rows) -> State:
        return replace(state, reduced_outcome=self._reduced_outcome(state, rows))

    def apply(self, whole: State, rows: Rows) -> State:
        state, bound = State(*(values[self.chosen] for values in vars(whole).values())), self.arm.bound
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
        if name not in self.fitted:
            used = np.abs(along).max(axis=-1, keepdims=True) > NEGLIGIBLE
            self.fitted[name] = logistic_epsilon(response, odds, weights * used, along, self.issues)
        return self.fitted[name] * along

    def _inputs(self, state: State, rows: Rows) -> Rows:
        streams = [self.arm.nuisances.rows.streams[index] for index in self.chosen]
        fold = None if rows.fold is None else rows.fold[self.chosen]
        return Rows(REDUCED_LAYOUT, {"Qn": state.outcome, "gn": state.propensity}, state.outcome.shape, streams, fold)

    def _reduced(
        self, name: str, reduction: Reduction, inputs: Rows, response: Callable[[], Array], among: Array | None = None
    ) -> Array:
        if name not in self.fitted:
            train, among = self.arm.nuisances.train[self.chosen], np.ones(inputs.shape) if among is None else among
            self.fitted[name] = fit_reduction(reduction, inputs, response(), among, train, name)
            self.issues.rest_on(self.fitted[name].issues)
        return self.fitted[name](inputs)

    def _reduced_outcome(self, state: State, rows: Rows) -> Array:
        model, inputs = self.arm.models.outcome, self._inputs(state, rows)
        return self._reduced(
            "reduced outcome model", model, inputs, lambda: self.response - state.outcome, self.follows
        )

    def _clever(self, state: State, rows: Rows) -> Array:
        models, inputs, g = self.arm.models, self._inputs(state, rows), state.propensity
        chance = self._reduced("reduced propensity", models.propensity, inputs, lambda: self.follows)
        chance = np.clip(chance, self.arm.reduced_bound, 1.0)
        if models.residual is None:
            return (chance - g) / (chance * g)
        return self._reduced("reduced residual", models.residual, inputs, lambda: self.follows / g - 1) / chance


class _FinalWeights(Weights):
    def __init__(self, initial: Weights, arm: Arm) -> None:
        super().__init__(initial.laws, initial.policy, initial.bounds)
        self.arm = arm

    def inverse(self, rows: Rows, index: int) -> Array:
        return 1 / self.arm.final(rows).propensity


class Arm:
    def __init__(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> None:
        assert analysis.reductions
        self.nuisances, self.mean, self.models, rows = nuisances, mean, analysis.reductions, nuisances.rows
        self.issues = Issues(nuisances.support(mean))
        self.weights = checked_weights(nuisances, analysis, mean, self.issues)
        [self.initial] = sequential.untargeted(nuisances, analysis, mean)
        self.issues.rest_on(self.initial.issues)
        self.scale = sequential.scale_of(nuisances, analysis, mean, self.issues)
        self.reduced_bound = max(analysis.bounds.low, SMALLEST_PROBABILITY)
        unbounded = all(law.is_fixed for law in self.weights.laws[0]) and not analysis.bounds.on_fixed
        self.bound = SMALLEST_PROBABILITY if unbounded else self.reduced_bound
        policy = self.weights.policy
        self.follows = policy.followed(rows, 0)
        self.response = next_value(rows, 0, policy, None)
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

    def _start(self, rows: Rows) -> State:
        path = self.weights.policy.path(rows)
        members = np.zeros(
            (len(self.follows), self.nuisances.train.shape[1] if rows.fold is None else 1, rows.shape[2])
        )
        propensity = np.maximum(1 / self.weights.inverse(path, 0), self.bound)
        return self.rounds[0].start(State(self.initial(path) + members, propensity + members, members, members), rows)


def drtmle(nuisances: Nuisances, analysis: Analysis, means: Sequence[Mean]) -> list[MeanFit]:
    """The arms of a replicate run the same number of rounds, at least one."""
    assert analysis.reductions
    arms, (replicates, _, n) = [Arm(nuisances, analysis, mean) for mean in means], nuisances.rows.shape
    moving, rounds = np.ones((replicates, 1, 1), bool), np.zeros(replicates)
    for _ in range(analysis.reductions.max_iter):
        rounds += moving.ravel()
        unsolved = np.zeros_like(moving)
        for arm in arms:
            arm.advance(np.flatnonzero(moving))
            scores, tol = arm.scores(), analysis.reductions.tol
            limit = scores[0].std(axis=-1, keepdims=True) / n + 1e-12 * arm.scale.width if tol is None else tol
            open_ = np.any([np.abs(row_mean(score)) > limit for score in scores], axis=0)
            open_[list(arm.issues.failed())] = False
            unsolved |= open_
        if not (moving := moving & unsolved).any():
            break
    for arm in arms:
        arm.issues.warn(
            moving, f"drtmle reached max_iter = {analysis.reductions.max_iter} before its scores were within tol"
        )
    return [_result(arm, rounds) for arm in arms]


def _result(arm: Arm, rounds: Array) -> MeanFit:
    scores, weights = arm.scores(), _FinalWeights(arm.weights, arm)
    return MeanFit(
        arm.nuisances.rows,
        row_mean(arm.state.outcome),
        Functions.of(arm.mean, [Fixed(lambda rows: arm.final(rows).outcome)], weights),
        [arm.initial],
        arm.issues,
        variance_terms=scores[0] - scores[1] - scores[2],
        correction=lambda rows, follows, outcome: np.add(*arm.corrections(arm.final(rows), follows, outcome)),
        columns={
            "rounds": rounds,
            **{name: row_mean(score).ravel() for name, score in zip(SCORES, scores, strict=True)},
        },
    )
