"""Minimising a quadratic with a lasso penalty. Importing this module imports Numba.

The quadratic has the second derivatives `gram`, and falls at the rate `score` from the present `coefficients`. The
first coefficient is the intercept, which has no penalty.
"""

from __future__ import annotations

import math

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.compiling import compiled

MOST_SWEEPS = 2000
RIDGE = 1e-10  # of a diagonal entry. Along columns that repeat others, a leap then goes on until one of them is 0


@compiled
def _move(gram: Array, score: Array, coefficients: Array, column: int, value: float) -> None:
    change, row = value - coefficients[column], gram[column]
    coefficients[column] = value
    for other in range(len(score)):
        score[other] -= change * row[other]


@compiled
def _sweep(gram: Array, score: Array, coefficients: Array, alpha: float) -> float:
    """Put each coefficient in turn at its best value. Returns the largest slope that was met."""
    largest = 0.0
    for column in range(len(score)):
        curvature = gram[column, column]
        pull = score[column] + curvature * coefficients[column]
        size = max(abs(pull) - (alpha if column else 0.0), 0.0)
        value = math.copysign(size, pull) / curvature if curvature > 0 else 0.0
        if value != coefficients[column]:
            largest = max(largest, curvature * abs(value - coefficients[column]))
            _move(gram, score, coefficients, column, value)
    return largest


@compiled
def _solve(gram: Array, used: Array, vector: Array, count: int) -> None:
    """Overwrite `vector` with the solution in the first `count` of the `used` columns, by Cholesky's factor."""
    upper = np.empty((count, count))
    for i in range(count):
        row = upper[i, i:]
        for j in range(count - i):
            row[j] = gram[used[i], used[i + j]]
        least = RIDGE * row[0]
        for k in range(i):
            above, share = upper[k, i:], upper[k, i]
            vector[i] -= share * vector[k]
            for j in range(count - i):
                row[j] -= share * above[j]
        row[0] = max(row[0], 0.0) + least
        scale = 1 / math.sqrt(row[0])
        vector[i] *= scale
        for j in range(count - i):
            row[j] *= scale
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            vector[i] -= upper[i, j] * vector[j]
        vector[i] /= upper[i, i]


@compiled
def _leap(gram: Array, score: Array, coefficients: Array, alpha: float) -> bool:
    """Go towards the minimum with the present signs. Returns whether a coefficient reached 0 on the way."""
    used, step, count = np.empty(len(score), np.int64), np.empty(len(score)), 0
    for column in range(len(score)):
        if column == 0 or coefficients[column] != 0:
            used[count] = column
            step[count] = score[column] - (math.copysign(alpha, coefficients[column]) if column else 0.0)
            count += 1
    _solve(gram, used, step, count)
    share, stopper = 1.0, -1
    for place in range(count):
        if not abs(step[place]) < 1e100:
            return False
        to_zero = -coefficients[used[place]] / step[place]
        if place and 0 < to_zero < share:
            share, stopper = to_zero, place
    for place in range(count):
        value = 0.0 if place == stopper else coefficients[used[place]] + share * step[place]
        _move(gram, score, coefficients, used[place], value)
    return stopper >= 0


@compiled
def descend(grams: Array, scores: Array, coefficients: Array, alpha: float, tolerance: float) -> None:
    """For each fit, along the first axis, overwrite the scores and coefficients with those at the minimum.

    Sweeps find which coefficients are 0. Among correlated columns they creep, so once they have cost as much as a leap
    would, leaps follow.
    """
    for fit in range(len(grams)):
        gram, score, own, waited = grams[fit], scores[fit], coefficients[fit], 0
        for _ in range(MOST_SWEEPS):
            if _sweep(gram, score, own, alpha) <= tolerance:
                break
            waited, used = waited + 1, 0
            for value in own:
                used += value != 0
            if waited > 4 + used * used / len(own):
                waited = 0
                while _leap(gram, score, own, alpha):
                    pass
