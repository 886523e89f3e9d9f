"""The efficient influence function of a regime's mean, at any nuisance functions and on any rows.

    φ = B (V_1 − ψ) + Σ_t H_t (V_{t+1} − Q_t)

Q_t is the sequential regression, V_t its average over the regime's treatment, V_{T+1} the response, and H_t the weight.
B is a row's weight in the target population: 1, unless that is a subgroup.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, weighted
from simstudy_tmle.estimation.weighting.laws import Bounds
from simstudy_tmle.estimation.weighting.ratios import true_laws
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.learners.base import Fit, Fixed
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.process.operators.choice import policy_of
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


def next_value(rows: Rows, mean: Mean, index: int, following: Fit | None) -> Array:
    """V_{t+1}: the response at the last step, and else the following regression under the regime."""
    if following is None:
        return masked(evaluate(mean.final, rows), rows.uncensored(index))
    policy = policy_of(mean.regime, mean.layout)
    return carried_back(rows, mean, index, policy.average(following, rows, index + 1))


def carried_back(rows: Rows, mean: Mean, index: int, later: Array) -> Array:
    """The response of a step's regression: `later` for the rows that go on, and what an event means for the others."""
    if event := mean.layout.steps[index].outcome:
        later = np.where(rows[event] == 1, evaluate(mean.after_event(index), rows), later)
    return masked(later, rows.uncensored(index))


@dataclass(eq=False)
class Functions:
    """The nuisance functions of one mean. The weights are fitted only if something asks for them."""

    mean: Mean
    regressions: Sequence[Fit]
    subgroup: Subgroup | None
    get_weights: Callable[[], Weights]

    @classmethod
    def of(cls, mean: Mean, regressions: Sequence[Fit], weights: Weights) -> Functions:
        return cls(mean, regressions, weights.subgroup, lambda: weights)

    @cached_property
    def policy(self) -> Policy:
        return policy_of(self.mean.regime, self.mean.layout)

    @cached_property
    def weights(self) -> Weights:
        return self.get_weights()

    def targeted(self, rows: Rows, values: Array) -> Array:
        """B times some values."""
        return weighted(self.subgroup.baseline(rows), values) if self.subgroup else values

    def start(self, rows: Rows) -> Array:
        return self.policy.average(self.regressions[0], rows, 0)

    def residual(self, rows: Rows, index: int) -> Array:
        following = self.regressions[index + 1] if index + 1 < self.mean.horizon else None
        fitted = self.policy.at_path(self.regressions[index], rows, index)
        return next_value(rows, self.mean, index, following) - fitted

    def score(self, rows: Rows, index: int) -> Array:
        """H_t (V_{t+1} − Q_t)."""
        weights = self.weights
        return rows.cached(
            (self, index), None, lambda: weighted(weights.observed(rows, index), self.residual(rows, index))
        )

    def influence(self, rows: Rows, value: Any) -> Array:
        scores = (self.score(rows, index) for index in range(self.mean.horizon))
        return sum(scores, self.targeted(rows, self.start(rows) - value))


def true_weights(oracle: Oracle, mean: Mean, share: float = 1.0) -> Weights:
    """`share` is the probability of the mean's subgroup."""
    subgroup = Subgroup(mean.among, mean.layout, share) if mean.among else None
    policy = policy_of(mean.regime, mean.layout)
    return Weights(true_laws(oracle.under(mean.layout), policy, mean.horizon), policy, Bounds(), subgroup)


def true_functions(oracle: Oracle, mean: Mean, share: float = 1.0, halves: bool = False) -> Functions:
    """With `halves`, a regression that needs Sobol points gives its two independent values along the fold axis."""
    weights = true_weights(oracle, mean, share)
    regressions = [oracle.under(mean.layout).regression(mean, index) for index in range(mean.horizon)]
    return Functions.of(mean, [Fixed(each.halves if halves else each) for each in regressions], weights)
