"""The targeting step: a one-parameter update of a fit that makes a weighted residual average to zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.scaling import Limits
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.learners.glm import newton
from simstudy_tmle.learners.glm.likelihoods import Logistic
from simstudy_tmle.process.rows import Rows

SMALLEST_BOUND = 1e-12  # keeps the logit of a fit that is exactly 0 or 1 finite
TOLERANCE = 1e-13  # tighter than a regression's, since the score is read on the outcome's own scale


def logistic_epsilon(response: Array, odds: Array, weights: Array, covariate: Array | None, issues: Issues) -> Array:
    """The coefficient of `covariate`, or the intercept, in a weighted logistic fit.

    Its offset is the logit of a prediction p, given as `odds` = (1 - p) / p.
    """
    shape = np.broadcast_shapes(odds.shape, weights.shape, response.shape)
    used = weights != 0

    def flat(values: Any) -> Array:
        if not np.isfinite(np.sum(values)):
            values = np.where(used, values, 0.0)
        return np.broadcast_to(values, shape).reshape(-1, 1, shape[2])

    matrix = np.ones((shape[0] * shape[1], 1, 1)) if covariate is None else flat(covariate)
    likelihood = Logistic(matrix, flat(response), flat(weights), flat(odds))
    start, reach = np.zeros((len(matrix), 1, 1)), np.abs(matrix).max(axis=-1)
    solution = newton.maximise(likelihood, start, reach, np.zeros((len(matrix), 1), bool), tolerance=TOLERANCE)
    issues.fail(solution.unconverged.reshape(shape[:2]), "the targeting step did not converge")
    return solution.coefficients.reshape(*shape[:2], 1)


@dataclass(frozen=True, eq=False)
class Scale:
    """The map between the outcome's scale and the odds against its bounded share of the range."""

    limits: Limits
    bound: float

    @property
    def width(self) -> Array:
        return self.limits[1] - self.limits[0]

    @cached_property
    def is_unit(self) -> bool:
        return bool((self.limits[0] == 0).all() and (self.limits[1] == 1).all())

    def share(self, values: Array) -> Array:
        return values if self.is_unit else (values - self.limits[0]) / self.width

    def bounded(self, values: Array) -> Array:
        bound = max(self.bound, SMALLEST_BOUND)
        return np.clip(self.share(values), bound, 1 - bound)

    def odds(self, values: Array) -> Array:
        return 1 / self.bounded(values) - 1

    def back(self, odds: Array, move: Array) -> Array:
        """The values whose logits have risen by `move`."""
        shares = expit_of_minus(-move, odds)
        return shares if self.is_unit else self.limits[0] + self.width * shares


class Targeted(Fit):
    """A regression moved by `epsilon` along `clever`, or along a constant. With no `scale`, the move is linear."""

    epsilon: Array

    def __init__(self, initial: Fit, scale: Scale | None, clever: Callable[[Rows], Array] | None) -> None:
        self.initial, self.scale, self.clever = initial, scale, clever
        self.issues, self.uses = Issues(initial.issues), None if clever else initial.uses

    def solve(self, fitted: Array, response: Array, weights: Array) -> Targeted:
        """`fitted` holds the initial predictions at the observed treatments, and `weights` the clever weights there."""
        if self.scale is None:
            squares = np.vecdot(weights, weights)
            total = weighted(weights, response - fitted).sum(axis=-1)
            self.epsilon = (total / np.where(squares > 0, squares, np.inf))[..., None]
            return self
        share, odds = np.clip(self.scale.share(response), 0, 1), self.scale.odds(fitted)
        weights, covariate = ((weights != 0) * 1.0, weights) if self.clever else (weights, None)
        self.epsilon = logistic_epsilon(share, odds, weights, covariate, self.issues)
        return self

    def direction(self, rows: Rows) -> Any:
        return self.clever(rows) if self.clever else 1.0

    def predict(self, rows: Rows) -> Array:
        move = self.epsilon * self.direction(rows)
        return self.scale.back(self.scale.odds(self.initial(rows)), move) if self.scale else self.initial(rows) + move

    def slopes(self, rows: Rows) -> tuple[Any, Any]:
        """The derivatives of the prediction in the move and in the initial prediction."""
        if not self.scale:
            return 1.0, 1.0
        after, before = self.scale.share(self(rows)), self.scale.bounded(self.initial(rows))
        free = before == self.scale.share(self.initial(rows))
        return self.scale.width * after * (1 - after), free * after * (1 - after) / (before * (1 - before))
