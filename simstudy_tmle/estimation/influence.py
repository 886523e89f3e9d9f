"""The efficient influence function of a regime's mean, at any nuisance functions and on any rows.

    φ = V_1 − ψ + Σ_t H_t (V_{t+1} − Q_t)

Q_t is the sequential regression, V_t its average over the regime's treatment, V_{T+1} the outcome, and H_t the weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.laws import true_laws
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.learners.base import Fit, Fixed
from simstudy_tmle.model.study import Bounds, Mean
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.policy import Policy, policy_of
from simstudy_tmle.process.rows import Rows


def next_value(rows: Rows, index: int, policy: Policy, following: Fit | None) -> Array:
    """V_{t+1}: the outcome at the last step; else the following regression under the regime, or 1 after an event."""
    outcome = rows.layout.steps[index].outcome
    if following is None:
        return masked(rows[str(outcome)], rows.uncensored(index))
    value = policy.average(following, rows, index + 1)
    return masked(np.where(rows[outcome] == 1, 1.0, value) if outcome else value, rows.uncensored(index))


@dataclass(eq=False)
class Functions:
    """The nuisance functions of one mean. The weights are fitted only if something asks for them."""

    mean: Mean
    policy: Policy
    regressions: Sequence[Fit]
    get_weights: Callable[[], Weights]

    @classmethod
    def of(cls, mean: Mean, regressions: Sequence[Fit], weights: Weights) -> Functions:
        return cls(mean, weights.policy, regressions, lambda: weights)

    @cached_property
    def weights(self) -> Weights:
        return self.get_weights()

    def start(self, rows: Rows) -> Array:
        return self.policy.average(self.regressions[0], rows, 0)

    def residual(self, rows: Rows, index: int) -> Array:
        following = self.regressions[index + 1] if index + 1 < self.mean.horizon else None
        return next_value(rows, index, self.policy, following) - self.policy.at_path(
            self.regressions[index], rows, index
        )

    def score(self, rows: Rows, index: int) -> Array:
        """H_t (V_{t+1} − Q_t)."""
        weights = self.weights
        return rows.cached(
            (self, index), None, lambda: weighted(weights.observed(rows, index), self.residual(rows, index))
        )

    def influence(self, rows: Rows, value: Any) -> Array:
        scores = (self.score(rows, index) for index in range(self.mean.horizon))
        start = self.start(rows) - value
        return sum(scores, self.weights.baseline(rows) * start if self.mean.among_treated else start)


@dataclass(eq=False)
class MeanFit:
    """One method's estimate of a mean, with the final nuisance functions behind it.

    `initial` holds the regressions before targeting. `variance_terms`, if given, replaces the influence function in
    the standard error. `correction` is what `drtmle` takes off it: a function of rows, following and outcome.
    """

    rows: Rows
    estimate: Array
    functions: Functions
    initial: Sequence[Fit]
    issues: Issues
    variance_terms: Array | None = None
    correction: Callable[[Rows, Any, Any], Array] | None = None
    columns: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def influence(self) -> Array:
        return self.functions.influence(self.rows, self.estimate)


def true_functions(oracle: Oracle, mean: Mean, treated_share: float = 1.0, halves: bool = False) -> Functions:
    """With `halves`, a regression that needs Sobol points gives its two independent values along the fold axis."""
    policy, laws = policy_of(mean.regime, oracle.layout), true_laws(oracle, mean.horizon)
    weights = Weights(laws, policy, Bounds(), treated_share if mean.among_treated else None)
    regressions = [oracle.regression(mean, index) for index in range(mean.horizon)]
    return Functions.of(mean, [Fixed(each.halves if halves else each) for each in regressions], weights)
