"""TMLE with doubly robust inference (Benkeser, Carone, van der Laan and Gilbert, 2017), in R drtmle's update order.

For each arm, with I the indicator of following it, three scores are driven to zero:

    D = I (Y − Q) / g + Q − ψ        D_A = Qr (I − g) / g        D_Y = I H (Y − Q)

Qr regresses Y − Q on g. H is gr2 / gr1, from regressions of (I − g) / g and I on Q; or, in the bivariate
construction, (gr − g) / (gr g), from one regression of I on both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy_tmle.arrays import Array, expit, logit, masked, row_mean, weighted
from simstudy_tmle.estimators import sequential
from simstudy_tmle.estimators.fluctuation import logistic_epsilon
from simstudy_tmle.estimators.influence import Functions, MeanFit, next_value
from simstudy_tmle.estimators.methods import checked_weights
from simstudy_tmle.estimators.nuisances import Nuisances
from simstudy_tmle.estimators.weights import Weights
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fixed, Task
from simstudy_tmle.learners.issues import Issues
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.study.model import Analysis, Layout, Mean, Model

REDUCED_LAYOUT = Layout(("Qn", "gn"), (), (), False, False)
SMALLEST_PROBABILITY = 1e-8
NEGLIGIBLE = 1e-10  # a covariate this small is rounding error, and fitting along it would be fitting noise
SCORES = ("score_eif", "score_propensity", "score_outcome")


@dataclass(frozen=True)
class State:
    outcome: Array
    propensity: Array
    reduced_outcome: Any = 0.0
    clever: Any = 0.0


@dataclass
class Round:
    """The replicates that a round moves, and what it fitted. The sample fills `fitted`; other rows replay it."""

    moving: Array
    fitted: dict[str, Any]

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self.fitted:
            self.fitted[name] = make()
        return self.fitted[name]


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
        self.follows = np.broadcast_to(masked(policy.agreement(rows, 0), rows.uncensored(0)), rows.shape)
        self.response = next_value(rows, 0, policy, None)
        self.rounds = [Round(np.ones((rows.shape[0], 1, 1), bool), {})]
        self.state = self._start(rows)

    def advance(self, moving: Array) -> None:
        self.rounds.append(Round(moving, {}))
        self.state = self._round(self.state, self.rounds[-1], self.nuisances.rows)

    def final(self, rows: Rows) -> State:
        """The fits after the last round, on the sample or replayed on other rows."""
        if rows.scratch is self.nuisances.rows.scratch:
            return self.state
        path = self.weights.policy.path(rows)

        def replay() -> State:
            state = self._start(path)
            for round_ in self.rounds[1:]:
                state = self._round(state, round_, path)
            return state

        return path.cached(self, None, replay)

    def corrections(self, state: State, follows: Any, outcome: Any) -> tuple[Array, Array]:
        """D_A and D_Y."""
        by_propensity = state.reduced_outcome * (follows - state.propensity) / state.propensity
        return by_propensity, weighted(follows, state.clever * (outcome - state.outcome))

    def scores(self) -> list[Array]:
        state = self.state
        ordinary = (
            self.follows * (self.response - state.outcome) / state.propensity + state.outcome - row_mean(state.outcome)
        )
        return [ordinary, *self.corrections(state, self.follows, self.response)]

    def _start(self, rows: Rows) -> State:
        path = self.weights.policy.path(rows)
        state = State(self.initial(path), np.maximum(1 / self.weights.inverse(path, 0), self.bound))
        return self._with_reduced_outcome(state, self.rounds[0], rows)

    def _round(self, old: State, round_: Round, rows: Rows) -> State:
        offset = logit(np.clip(old.propensity, self.bound, 1 - self.bound))
        along = old.reduced_outcome / (self.scale.width * old.propensity)
        epsilon = round_.once("g", lambda: self._epsilon(self.follows, offset, np.ones(rows.shape), along, round_))
        state = replace(old, propensity=np.maximum(expit(offset + epsilon * along), self.bound))
        state = replace(state, clever=self._clever(state, round_, rows))
        for name, along in (("Q along H", state.clever), ("Q along 1/g", 1 / state.propensity)):
            state = replace(state, outcome=self._move_outcome(state.outcome, along, name, round_))
        state = self._with_reduced_outcome(state, round_, rows)
        if round_.moving.all():
            return state
        return State(
            *(np.where(round_.moving, *pair) for pair in zip(vars(state).values(), vars(old).values(), strict=True))
        )

    def _move_outcome(self, outcome: Array, along: Array, name: str, round_: Round) -> Array:
        offset = self.scale.offset(outcome)

        def solve() -> Array:
            return self._epsilon(np.clip(self.scale.share(self.response), 0, 1), offset, self.follows, along, round_)

        return self.scale.back(offset + round_.once(name, solve) * along)

    def _epsilon(self, response: Array, offset: Array, weights: Array, along: Array, round_: Round) -> Array:
        used = round_.moving & (np.abs(along).max(axis=-1, keepdims=True) > NEGLIGIBLE)
        return logistic_epsilon(response, offset, weights * used, along, self.issues)

    def _inputs(self, state: State, rows: Rows) -> Rows:
        outcome, propensity = np.broadcast_arrays(state.outcome, state.propensity, self.rounds[0].moving)[:2]
        return Rows(
            REDUCED_LAYOUT, {"Qn": outcome, "gn": propensity}, outcome.shape, self.nuisances.rows.streams, rows.fold
        )

    def _reduced(
        self, name: str, model: Model, inputs: Rows, round_: Round, data: Callable[[], tuple[Array, Any]]
    ) -> Array:
        def fit() -> Any:
            response, chosen = data()
            train = self.nuisances.train * (chosen * round_.moving)
            return fitting.fit(
                model, Task(inputs.with_fold(None), 0, response, train, name, name == "reduced propensity")
            )

        is_new, fitted = name not in round_.fitted, round_.once(name, fit)
        values = fitted(inputs)
        if is_new:
            self.issues.copy_from(fitted.issues, round_.moving.ravel())
        return values

    def _with_reduced_outcome(self, state: State, round_: Round, rows: Rows) -> State:
        def data() -> tuple[Array, Any]:
            return self.follows * (self.response - state.outcome), self.follows

        fitted = self._reduced("reduced outcome model", self.models.outcome, self._inputs(state, rows), round_, data)
        return replace(state, reduced_outcome=fitted)

    def _clever(self, state: State, round_: Round, rows: Rows) -> Array:
        inputs, g = self._inputs(state, rows), state.propensity
        chance = self._reduced(
            "reduced propensity", self.models.propensity, inputs, round_, lambda: (self.follows, 1.0)
        )
        chance = np.clip(chance, self.reduced_bound, 1.0)
        if self.models.residual is None:
            return (chance - g) / (chance * g)
        return (
            self._reduced("reduced residual", self.models.residual, inputs, round_, lambda: (self.follows / g - 1, 1.0))
            / chance
        )


def drtmle(nuisances: Nuisances, analysis: Analysis, means: Sequence[Mean]) -> list[MeanFit]:
    """The arms of a replicate run the same number of rounds, at least one."""
    assert analysis.reductions
    arms, (replicates, _, n) = [Arm(nuisances, analysis, mean) for mean in means], nuisances.rows.shape
    moving, rounds = np.ones((replicates, 1, 1), bool), np.zeros(replicates)
    for _ in range(analysis.reductions.max_iter):
        rounds += moving.ravel()
        unsolved = np.zeros_like(moving)
        for arm in arms:
            arm.advance(moving)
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
        Functions(arm.mean, weights.policy, [Fixed(lambda rows: arm.final(rows).outcome)], lambda: weights),
        [arm.initial],
        arm.issues,
        variance_terms=scores[0] - scores[1] - scores[2],
        correction=lambda rows, follows, outcome: np.add(*arm.corrections(arm.final(rows), follows, outcome)),
        columns={
            "rounds": rounds,
            **{name: row_mean(score).ravel() for name, score in zip(SCORES, scores, strict=True)},
        },
    )
