"""Inverse probability weights: the running product of the regime's probability over the fitted one."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, row_mean, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.laws import Binary, Law
from simstudy_tmle.model.study import Bounds
from simstudy_tmle.process.policy import Policy
from simstudy_tmle.process.rows import Rows

# The weight that a sum puts on the log of `inverse` at a step, on some view of the rows.
LogSensitivity = tuple[int, Rows, Array]


class Weights:
    """`laws` holds each step's treatment and censoring laws.

    With `treated_share`, the weights lead to the treated population and not the whole one, as `att` needs. A density
    is taken relative to the regime's, so that bounds cap a weight whatever the treatment's units are.
    """

    def __init__(
        self, laws: Sequence[Sequence[Law]], policy: Policy, bounds: Bounds, treated_share: Any = None
    ) -> None:
        self.laws, self.policy, self.bounds, self.treated_share = laws, policy, bounds, treated_share
        self.initial_laws = laws  # differs only after targeting
        self.issues = Issues(*(law.issues for step in laws for law in step))

    def _factor(self, law: Law, rows: Rows, index: int) -> tuple[Array, Array]:
        """One probability, before and after its bounds."""
        raw = law.probability(rows)
        if law.is_density:
            raw = raw / self.policy.density(rows, index)
        low, high = law.limits(rows, self.bounds)
        return raw, np.clip(raw, low, high) if high is not None else np.maximum(raw, low) if low else raw

    def _denominators(self, rows: Rows, index: int) -> list[Law]:
        """Among the treated, the treated arm needs no propensity."""
        cancels = self.treated_share is not None and self.laws[0][0].value(rows) == 1
        return list(self.laws[index][1:] if cancels else self.laws[index])

    def product(self, rows: Rows, index: int) -> Any:
        """G_t: the running product of the bounded probabilities."""

        def compute() -> Any:
            factors = [self.product(rows, index - 1)] if index else []
            factors += [self._factor(law, rows, index)[1] for law in self._denominators(rows, index)]
            return reduce(operator.mul, factors or [1.0])

        return rows.cached((self, "product", index), self.policy.layout.steps[index].known, compute)

    def _tilt(self, rows: Rows) -> tuple[Array, Array] | None:
        """The controls' numerator, P(A = 1), before and after a two-sided clip."""
        law = self.laws[0][0] if self.treated_share is not None else None
        if not isinstance(law, Binary) or law.value(rows) == 1:
            return None
        raw = law.one(rows)
        return raw, raw if self.bounds.high is None else np.clip(raw, self.bounds.low, self.bounds.high)

    def inverse(self, rows: Rows, index: int) -> Array:
        """The weight of a row that had the treatments in `rows`, apart from the regime's own probabilities."""

        def compute() -> Array:
            product = self.product(rows, index)
            inverse = 1.0 / (np.maximum(product, self.bounds.floor) if self.bounds.floor else product)
            if self.treated_share is None:
                return inverse
            tilt = self._tilt(rows)
            return inverse * (tilt[1] if tilt else 1.0) / self.treated_share

        return rows.cached((self, "inverse", index), self.policy.layout.steps[index].known, compute)

    def clever(self, rows: Rows, index: int) -> Array:
        """The weight as a function of any history and treatment."""
        inverse = self.inverse(rows, index)
        return weighted(self.policy.agreement(rows, index), inverse) if self.policy.stochastic else inverse

    def observed(self, rows: Rows, index: int) -> Array:
        """H_t: 0 for a row that has left the regime, is censored or has had its event."""

        def compute() -> Array:
            return weighted(self.policy.followed(rows, index), self.inverse(self.policy.path(rows), index))

        return rows.cached((self, "observed", index), None, compute)

    def baseline(self, rows: Rows) -> Any:
        """Each row's weight in the target population."""
        return 1.0 if self.treated_share is None else self.laws[0][0].value(rows) / self.treated_share

    def carried(self, rows: Rows, index: int) -> Array:
        """H_t, in which a row with an earlier event keeps its last weight. Its expectation is 1."""
        steps = self.policy.layout.steps
        ended = (
            weighted(self.observed(rows, s), rows[step.outcome]) for s, step in enumerate(steps[:index]) if step.outcome
        )
        return sum(ended, self.observed(rows, index))

    def clipped(self, rows: Rows, horizon: int) -> Array:
        """Whether a bound acts on a row at some step that it reaches while following the regime."""
        path, found = self.policy.path(rows), np.zeros(rows.shape, bool)
        for index in range(horizon):
            acts = self.product(path, index) < self.bounds.floor
            for law in self._denominators(path, index):
                acts = acts | np.not_equal(*self._factor(law, path, index))
            found |= acts & (masked(self.policy.agreement(rows, index - 1), rows.at_risk(index)) > 0)
        return found

    def influence(self, sensitivities: Sequence[LogSensitivity]) -> Any:
        """Each row's effect, through the fitted laws, on the sum of `weight * log inverse(view, step)`."""
        by_law: dict[Law, list[tuple[Rows, Array]]] = {}
        for view in dict.fromkeys(view for _, view, _ in sensitivities):
            direct: dict[int, Any] = {}
            for index, weight in ((index, weight) for index, other, weight in sensitivities if other is view):
                direct[index] = direct.get(index, 0.0) + weight
            later: Any = 0.0
            for index in range(max(direct), -1, -1):
                later = later + direct.get(index, 0.0) * (self.product(view, index) >= self.bounds.floor)
                for law in self._denominators(view, index):
                    by_law.setdefault(law, []).append((view, -later * np.equal(*self._factor(law, view, index))))
            if tilt := self._tilt(view):
                treated = view.setting({str(self.laws[0][0].column): np.float64(1)})
                by_law[self.laws[0][0]].append((treated, direct[0] * np.equal(*tilt)))
        return sum(law.influence(parts) for law, parts in by_law.items())


class Normalised(Weights):
    """Weights divided at each step by their mean in the sample."""

    def __init__(self, weights: Weights, sample: Rows, horizon: int) -> None:
        super().__init__(weights.laws, weights.policy, weights.bounds, weights.treated_share)
        self.plain = weights
        self.means = [row_mean(weights.carried(sample, index)) for index in range(horizon)]

    def inverse(self, rows: Rows, index: int) -> Array:
        return self.plain.inverse(rows, index) / self.means[index]
