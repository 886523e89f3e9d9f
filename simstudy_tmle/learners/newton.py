"""Logistic and multinomial likelihoods, maximised for a whole block by Newton steps."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from simstudy_tmle.arrays import Array, expit_of_minus
from simstudy_tmle.learners.linear_algebra import ALIASED, gram, project, solve, unexplained

MOST_STEPS = 100
LONGEST_STEP = 30.0  # on the logit scale

# A fit has converged when a step promises less than this, in log likelihood per unit of weight. Convergence is
# quadratic, so the error left after that step is of the same order. A separated fit stops this close to its limit.
TOLERANCE = 1e-10

# With this many columns the information is most of a step's cost. It is then kept for as long as steps promise less
# than SETTLED and shrink a hundredfold, and the tolerance is tightened to make up for the linear convergence.
MANY_COLUMNS = 8
SETTLED = 3e-4
LINEAR_TOLERANCE = 1e-5


@dataclass
class Logistic:
    """Responses anywhere in [0, 1], with weights, and an offset as exp(-offset). Arrays have the replicate first."""

    matrix: Array
    response: Array
    weights: Array
    odds_against: Array | None = None

    def predictor(self, coefficients: Array) -> Array:
        return coefficients * self.matrix if self.matrix.shape[1] == 1 else coefficients @ self.matrix

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        """The score and, if `informed`, the information."""
        fitted = expit_of_minus(self.predictor(-coefficients), self.odds_against)
        mass = self.weights * fitted
        score = self.total - project(self.matrix, mass)
        if not informed:
            return score, None
        np.subtract(1.0, fitted, out=fitted)
        mass *= fitted
        return score, gram(self.matrix, mass)

    @cached_property
    def total(self) -> Array:
        return project(self.matrix, self.weights * self.response)

    def only(self, replicates: Array) -> Self:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[replicates] for name, array in arrays.items() if array is not None})


@dataclass
class Multinomial(Logistic):
    """`response` has the indicators of the levels from 1 along its third axis; coefficients go level by level."""

    def predictor(self, coefficients: Array) -> Array:
        return coefficients.reshape(*coefficients.shape[:2], -1, self.matrix.shape[1]) @ self.matrix[:, None]

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        fitted = softmax(self.predictor(coefficients))
        score = (self.weights[:, :, None] * (self.response - fitted)) @ np.swapaxes(self.matrix, 1, 2)[:, None]
        levels = range(fitted.shape[2])
        blocks = [
            [gram(self.matrix, self.weights * fitted[:, :, j] * ((j == k) - fitted[:, :, k])) for k in levels]
            for j in levels
        ]
        return score.reshape(coefficients.shape), np.block(blocks)


def softmax(predictors: Array) -> Array:
    """The probabilities of the levels from 1, which lie along the next to last axis."""
    largest = np.maximum(predictors.max(axis=-2, keepdims=True), 0.0)
    odds = np.exp(predictors - largest)
    return odds / (np.exp(-largest) + odds.sum(axis=-2, keepdims=True))


@dataclass
class Solution:
    coefficients: Array
    kept: Array
    separated: Array
    unconverged: Array


def maximise(
    likelihood: Logistic,
    start: Array,
    reach: Array,
    skip: Array,
    first: tuple[Array, Array] | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Each fit converges on its own, and leaves the batch when its replicate is done.

    `reach` bounds the columns' absolute values, `skip` marks fits not to be made, and `first` gives the derivatives at
    the start if they are known.
    """
    score, information = first or likelihood.derivatives(start)
    kept = unexplained(information, ALIASED) > ALIASED
    solution = Solution(start.copy(), kept, np.zeros(skip.shape, bool), ~skip)
    weight = likelihood.weights.sum(axis=-1)
    chosen, active, previous = np.arange(len(start)), ~skip, np.full(skip.shape, np.inf)
    stale = np.zeros(skip.shape, bool)
    for _ in range(MOST_STEPS):
        step = solve(information, score, kept[chosen])
        promise = np.vecdot(score, step) / np.maximum(weight[chosen], 1e-300)
        step = _shortened(likelihood, np.where(active[..., None], step, 0.0), reach[chosen])
        finished = active & (np.abs(promise) <= tolerance * np.where(stale, LINEAR_TOLERANCE, 1.0))
        solution.separated[chosen] |= finished & ~stale & (promise > 0.05 * previous)  # it converged only linearly
        solution.unconverged[chosen] &= ~finished
        solution.coefficients[chosen] += step
        stale = (
            (promise < SETTLED) & (promise < 0.01 * previous) & np.isfinite(previous) & (start.shape[2] >= MANY_COLUMNS)
        )
        active, previous = active & ~finished & np.isfinite(promise), promise
        if not (busy := active.any(axis=1)).any():
            break
        if busy.mean() < 0.7:
            likelihood = likelihood.only(busy)
            chosen, active, previous, step, stale, information = (
                x[busy] for x in (chosen, active, previous, step, stale, information)
            )
        while True:
            score, fresh = likelihood.derivatives(solution.coefficients[chosen], bool((active & ~stale).any()))
            if not (back := active & _overshot(likelihood, score, step, reach[chosen])).any():
                break
            step = np.where(back[..., None], step / 2, step)
            solution.coefficients[chosen] -= step * back[..., None]
        information = information if fresh is None else np.where(stale[..., None, None], information, fresh)
    return solution


def _largest_change(likelihood: Logistic, step: Array, reach: Array, wanted: Array, above: float) -> Array:
    """The most that a step moves a training row's predictor; computed only where a cheap bound exceeds `above`."""
    change = np.vecdot(np.abs(step), reach[:, None])
    if (open_ := (wanted & (change > above)).any(axis=1)).any():
        part = likelihood.only(open_)
        moves = np.abs(part.predictor(step[open_]))
        change[open_] = ((moves.max(axis=2) if moves.ndim == 4 else moves) * (part.weights > 0)).max(axis=-1)
    return change


def _shortened(likelihood: Logistic, step: Array, reach: Array) -> Array:
    """Keep a step from a flat stretch of the likelihood from leaping far past the maximum."""
    if likelihood.odds_against is None:
        return step
    change = _largest_change(likelihood, step, reach, np.ones(step.shape[:2], bool), LONGEST_STEP)
    return step / np.maximum(change / LONGEST_STEP, 1.0)[..., None]


def _overshot(likelihood: Logistic, score: Array, step: Array, reach: Array) -> Array:
    """Whether to halve the last step, judged without the logarithms of the likelihood.

    The likelihood is concave, so it rose if it still rises along the step. It also rose if no predictor moved by more
    than 1, since the information then changed by a factor of e at most.
    """
    falling = np.vecdot(score, step) < 0
    return falling & (_largest_change(likelihood, step, reach, falling, 1.0) > 1.0) if falling.any() else falling
