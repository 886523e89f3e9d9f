"""A slower maximiser for the fits that plain Newton steps do not settle: every step must lower the deviance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.glm.likelihoods import Likelihood
from simstudy_tmle.learners.glm.linear_algebra import pivots, solve

MOST_STEPS = 300
MOST_HALVINGS = 70
LONGEST_MOVE = 30.0  # of a predictor in one step, in safe moves, beyond doubling the largest one

# This share of the first information is added to each. Where separation has left none in some direction, a step would
# else be one rounding error over another.
DAMPING = 1e-13
FLAT = 1e-9  # the share of the first information below which a direction counts as having none
NEAR_ENOUGH = 1e-7  # the most promise for each unit of weight, in a fit that is stuck or out of steps
ROUNDING = 1e-14  # of a deviance, for each unit of weight and of itself


@dataclass
class Solution:
    """`coefficients` and `kept` have the axes (replicate, fold, column), and the flags (replicate, fold)."""

    coefficients: Array
    kept: Array
    separated: Array
    unconverged: Array


def is_flat(information: Array, first: Array, kept: Array) -> Array:
    """Whether some direction has lost the information that it had at first."""
    lost = ~(pivots(information, kept) > FLAT * pivots(first, kept))
    return np.asarray((kept & lost).any(axis=-1))


def redo(likelihood: Likelihood, start: Array, solution: Solution, wanted: Array, tolerance: float) -> None:
    """Replace the `wanted` fits of `solution` by careful ones from `start`."""
    for fold in np.flatnonzero(wanted.any(axis=0)).tolist():
        chosen = np.flatnonzero(wanted[:, fold])
        place = chosen, slice(fold, fold + 1)
        found = _maximise(likelihood.members(chosen, fold), start[place], solution.kept[place], tolerance)
        for name, values in vars(found).items():
            getattr(solution, name)[place] = values


def _maximise(likelihood: Likelihood, start: Array, kept: Array, tolerance: float) -> Solution:
    """For one fold. A fit ends with its second step in a row that promises under `tolerance` for each unit of weight.

    At a finite maximum that step is next to nothing. One that still moves a predictor shows separation.
    """
    solution = Solution(start.copy(), kept, np.zeros((len(start), 1), bool), np.ones((len(start), 1), bool))
    score, first = likelihood.exact_derivatives(start)
    information, loss = first, likelihood.loss(start)
    chosen, was_settled = np.arange(len(start)), np.zeros((len(start), 1), bool)
    for _ in range(MOST_STEPS):
        here, weight = solution.coefficients[chosen], likelihood.weights.sum(axis=-1)
        step = solve(_damped(information, first[chosen], likelihood.LEAST_INFORMATION), score, kept[chosen])
        promise, move = np.vecdot(score, step), likelihood.largest_predictor(step)
        longest = LONGEST_MOVE * likelihood.safe_move + likelihood.largest_predictor(here)
        before, most = loss, 1 / np.maximum(move / longest, 1.0)
        share, loss = _line_search(likelihood, here, step, most, promise, loss)
        solution.coefficients[chosen] = here + np.where(share[..., None] > 0, share[..., None] * step, 0.0)

        is_settled = promise <= tolerance * weight
        is_stuck = (share < most) & ~(loss < before - ROUNDING * (np.abs(loss) + weight))
        done = (is_settled & was_settled) | is_stuck
        solution.unconverged[chosen] = ~((promise <= NEAR_ENOUGH * weight) & np.isfinite(loss))
        if done.any():
            drifts = (move > 1e-3 * likelihood.safe_move) | is_flat(information, first[chosen], kept[chosen])
            solution.separated[chosen] = done & drifts
            if done.all():
                break
            busy = ~done[:, 0]
            likelihood, chosen, loss, is_settled = likelihood.only(busy), chosen[busy], loss[busy], is_settled[busy]
        was_settled = is_settled
        score, information = likelihood.exact_derivatives(solution.coefficients[chosen])
    return solution


def _damped(information: Array, first: Array, least: float) -> Array:
    """The damping falls with the information, as the score's rounding error does."""
    now, before = (np.diagonal(each, axis1=-2, axis2=-1) for each in (information, first))
    left = (now / np.where(before > 0, before, np.inf)).max(axis=-1)
    return information + DAMPING * np.clip(left, least, 1.0)[..., None, None] * first


def _line_search(
    likelihood: Likelihood, here: Array, step: Array, share: Array, promise: Array, loss: Array
) -> tuple[Array, Array]:
    """The share of each step that keeps a tenth of its promise, by halving, and the loss there. 0 if none does."""
    allowed = loss + ROUNDING * (np.abs(loss) + likelihood.weights.sum(axis=-1))
    share, loss, seeking = share.copy(), loss.copy(), np.arange(len(here))
    for _ in range(MOST_HALVINGS):
        trial = likelihood.loss(here[seeking] + share[seeking, :, None] * step[seeking])
        good = (trial <= allowed[seeking] - 0.1 * share[seeking] * promise[seeking])[:, 0]
        loss[seeking[good]] = trial[good]
        if good.all():
            return share, loss
        likelihood, seeking = likelihood.only(~good), seeking[~good]
        share[seeking] /= 2
    share[seeking] = 0.0
    return share, loss
