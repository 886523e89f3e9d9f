"""Maximising the likelihoods of a whole block by Newton steps.

Plain steps are quick, and take no logarithms. Their result stands only where it is evidently a finite maximum. The
other fits are made again by `careful`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.glm import careful
from simstudy_tmle.learners.glm.careful import Solution
from simstudy_tmle.learners.glm.likelihoods import Likelihood, Rough
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, solve, unexplained

MOST_STEPS = 20
MOST_HALVINGS = 8
ROUGH_STEPS = 2
ROUGH_PROMISE = 1e-7  # what a rough step is taken to promise at least, so that none is the last

# A fit has converged when a step promises less than this, in log likelihood per unit of weight. Convergence is
# quadratic, so the error left after that step is of the same order. A separated fit stops this close to its limit.
TOLERANCE = 1e-10
LAST_MOVE = 0.01  # in safe moves: a last step that changes a predictor by more is on its way to infinity
CREEPING = 1e-4  # steps that promise less, and yet do not shrink fivefold, are too

# With this many columns the information is most of a step's cost. It is then kept for as long as steps promise less
# than SETTLED and shrink a hundredfold, and the tolerance is tightened to make up for the linear convergence.
MANY_COLUMNS = 8
SETTLED = 3e-4
LINEAR_TOLERANCE = 1e-5


def maximise(
    likelihood: Likelihood,
    start: Array,
    reach: Array,
    skip: Array,
    first: tuple[Array, Array] | None = None,
    tolerance: float = TOLERANCE,
    kept: Array | None = None,
    rough: Rough | None = None,
) -> Solution:
    """Each fit converges on its own. `start` has the axes (replicate, fold, column).

    `reach` bounds the columns' absolute values, `skip` marks fits not to be made, and `first` gives the derivatives at
    the start if they are known. Columns that are aliased there are dropped, unless `kept` says which to use. `rough` is
    a cheaper form of the likelihood, for the first steps. A likelihood with walls leaves hard fits to the caller.
    """
    first = first or likelihood.derivatives(start)
    if kept is None:
        kept = unexplained(first[1], ALIASED) > ALIASED
    solution = Solution(start.copy(), kept, np.zeros(skip.shape, bool), ~skip)
    information = _plain_steps(likelihood, solution, reach, first, tolerance, rough)
    solution.unconverged |= ~skip & careful.is_flat(information, first[1], kept)
    if not likelihood.has_walls:
        careful.redo(likelihood, start, solution, solution.unconverged.copy(), tolerance)
    return solution


def _plain_steps(
    likelihood: Likelihood,
    solution: Solution,
    reach: Array,
    first: tuple[Array, Array],
    tolerance: float,
    rough: Rough | None,
) -> Array:
    """Move the unconverged fits of `solution`, and return each one's last information.

    A replicate leaves the batch when all its fits are done or given up.
    """
    score, information = first
    last_information, weight = information.copy(), np.maximum(likelihood.weights.sum(axis=-1), 1e-300)
    chosen, active = np.arange(len(score)), solution.unconverged.copy()
    previous, stale, is_rough = np.full(active.shape, np.inf), np.zeros(active.shape, bool), False
    for taken in range(MOST_STEPS):
        step = np.where(active[..., None], solve(information, score, solution.kept[chosen]), 0.0)
        promise = np.vecdot(score, step) / weight[chosen]
        active &= (promise >= 0) & ~((promise < CREEPING) & (promise > 0.2 * previous) & (promise > tolerance))
        if is_rough:
            promise = np.maximum(promise, ROUGH_PROMISE)
        solution.coefficients[chosen] += step
        if (finished := active & (promise <= tolerance * np.where(stale, LINEAR_TOLERANCE, 1.0))).any():
            settled = finished & ~_moves_more(likelihood, step, reach[chosen], finished, LAST_MOVE)
            solution.unconverged[chosen] &= ~settled
            replicates, folds = np.nonzero(finished)
            last_information[chosen[replicates], folds] = information[finished]
        if step.shape[2] >= MANY_COLUMNS and taken:
            stale = (promise < SETTLED) & (promise < 0.01 * previous)
        active, previous = active & ~finished, np.where(promise > ROUGH_PROMISE * is_rough, promise, np.inf)
        if not (busy := active.any(axis=1)).any():
            break
        is_rough = rough is not None and taken < ROUGH_STEPS
        if busy.mean() < 0.7 and not is_rough:
            likelihood = likelihood.only(busy)
            chosen, active, previous, step, stale, information = (
                x[busy] for x in (chosen, active, previous, step, stale, information)
            )
        stepper = rough if rough and is_rough else likelihood
        for _ in range(MOST_HALVINGS):
            score, fresh = stepper.derivatives(solution.coefficients[chosen], bool((active & ~stale).any()))
            outside = ~np.isfinite(score).all(axis=-1)
            if not (back := active & (outside | _overshot(likelihood, score, step, reach[chosen]))).any():
                break
            step = np.where(back[..., None], step / 2, step)
            solution.coefficients[chosen] -= step * back[..., None]
        active &= ~back
        if fresh is not None:
            information = np.where(stale[..., None, None], information, fresh)
    return last_information


def _moves_more(likelihood: Likelihood, step: Array, reach: Array, wanted: Array, safe_moves: float) -> Any:
    """Whether a `wanted` fit's step changes a training row's predictor by more. A cheap bound mostly shows it."""
    limit = safe_moves * likelihood.safe_move
    change = np.vecdot(np.abs(step), reach[:, None])
    if (unclear := (wanted & (change > limit)).any(axis=1)).any():
        change[unclear] = likelihood.only(unclear).largest_predictor(step[unclear])
    return wanted & (change > limit)


def _overshot(likelihood: Likelihood, score: Array, step: Array, reach: Array) -> Array:
    """Whether to halve the last step, judged without the logarithms of the likelihood.

    A concave likelihood rose if it still rises along the step. It also rose if every predictor's move was a safe one.
    """
    falling = np.vecdot(score, step) < 0
    return _moves_more(likelihood, step, reach, falling, 1.0) if falling.any() else falling
