"""Maximising the likelihoods of a whole block by Newton steps."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.glm.likelihoods import Likelihood, Rough
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, solve, unexplained

MOST_STEPS = 100
ROUGH_STEPS = 2
ROUGH_PROMISE = 1e-7  # what a rough step is taken to promise at least, so that none is the last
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
class Solution:
    coefficients: Array
    kept: Array
    separated: Array
    unconverged: Array


def maximise(
    likelihood: Likelihood,
    start: Array,
    reach: Array,
    skip: Array,
    first: tuple[Array, Array] | None = None,
    tolerance: float = TOLERANCE,
    kept: Array | None = None,
    retreats: int = 4,
    rough: Rough | None = None,
) -> Solution:
    """Each fit converges on its own, and leaves the batch when its replicate is done.

    `reach` bounds the columns' absolute values, `skip` marks fits not to be made, and `first` gives the derivatives at
    the start if they are known. Columns that are aliased there are dropped, unless `kept` says which to use. A step
    that leaves the family's range is halved at most `retreats` times, and then its fit is given up. `rough` is a
    cheaper form of the likelihood, for the first steps.
    """
    score, information = first or likelihood.derivatives(start)
    kept = unexplained(information, ALIASED) > ALIASED if kept is None else kept
    solution = Solution(start.copy(), kept, np.zeros(skip.shape, bool), ~skip)
    weight = likelihood.weights.sum(axis=-1)
    chosen, active, previous = np.arange(len(start)), ~skip, np.full(skip.shape, np.inf)
    stale, is_rough = np.zeros(skip.shape, bool), False
    for taken in range(MOST_STEPS):
        step = solve(information, score, kept[chosen])
        promise = np.vecdot(score, step) / np.maximum(weight[chosen], 1e-300)
        step = _shortened(likelihood, np.where(active[..., None], step, 0.0), reach[chosen])
        if is_rough:
            promise = np.maximum(promise, ROUGH_PROMISE)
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
        is_rough = rough is not None and taken < ROUGH_STEPS
        if busy.mean() < 0.7 and not is_rough:
            likelihood = likelihood.only(busy)
            chosen, active, previous, step, stale, information = (
                x[busy] for x in (chosen, active, previous, step, stale, information)
            )
        for retreat in count():
            score, fresh = (rough if rough and is_rough else likelihood).derivatives(
                solution.coefficients[chosen], bool((active & ~stale).any())
            )
            outside = ~np.isfinite(score).all(axis=-1) & (retreat < retreats)
            if not (back := active & (outside | _overshot(likelihood, score, step, reach[chosen]))).any():
                break
            step = np.where(back[..., None], step / 2, step)
            solution.coefficients[chosen] -= step * back[..., None]
        information = information if fresh is None else np.where(stale[..., None, None], information, fresh)
    return solution


def _largest_change(likelihood: Likelihood, step: Array, reach: Array, wanted: Array, above: Any) -> Array:
    """The most that a step moves a training row's predictor; computed only where a cheap bound exceeds `above`."""
    change = np.vecdot(np.abs(step), reach[:, None])
    if (open_ := (wanted & (change > above)).any(axis=1)).any():
        part = likelihood.only(open_)
        moves = np.abs(part.predictor(step[open_]))
        change[open_] = ((moves.max(axis=2) if moves.ndim == 4 else moves) * (part.weights > 0)).max(axis=-1)
    return change


def _shortened(likelihood: Likelihood, step: Array, reach: Array) -> Array:
    """Keep a step from a flat stretch of the likelihood from leaping far past the maximum."""
    if not likelihood.may_be_flat:
        return step
    change = _largest_change(likelihood, step, reach, np.ones(step.shape[:2], bool), LONGEST_STEP)
    return step / np.maximum(change / LONGEST_STEP, 1.0)[..., None]


def _overshot(likelihood: Likelihood, score: Array, step: Array, reach: Array) -> Array:
    """Whether to halve the last step, judged without the logarithms of the likelihood.

    The likelihood is concave, so it rose if it still rises along the step. It also rose if every predictor's move was
    a safe one.
    """
    falling, safe = np.vecdot(score, step) < 0, likelihood.safe_move
    return falling & (_largest_change(likelihood, step, reach, falling, safe) > safe) if falling.any() else falling
