"""Inverse probability weights: the running product of the regime's probability over the fitted one."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, quantiles, row_mean, total, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.weighting.laws import Bounds, Law
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.rows import STRIDE, Rows

# The weight that a sum puts on the log of `inverse` at a step, on some view of the rows.
LogSensitivity = tuple[int, Rows, Array]


class Weights:
    """`laws` holds each step's laws of participation, treatment and censoring, in that order.

    With a `subgroup`, the weights lead to that and not to the whole population. A density is taken relative to the
    regime's, so that bounds cap a weight whatever the treatment's units are.
    """

    def __init__(
        self, laws: Sequence[Sequence[Law]], policy: Policy, bounds: Bounds, subgroup: Subgroup | None = None
    ) -> None:
        self.laws, self.policy, self.bounds, self.subgroup = laws, policy, bounds, subgroup
        self.initial_laws = laws  # differs only after targeting
        self.issues = Issues(*(law.issues for step in laws for law in step))
        by_role = dict(zip(policy.layout.steps[0].mechanisms, laws[0], strict=False))
        self.tilted = [by_role[role] for role in subgroup.tilted if role in by_role] if subgroup else []

    def factor(self, law: Law, rows: Rows, index: int) -> tuple[Array, Array]:
        """One probability, before and after its bounds."""
        raw = law.probability(rows)
        if law.is_density:
            raw = raw / self.policy.density(rows, index)
        low, high = law.limits(rows, self.bounds)
        if high is not None:
            return raw, np.clip(raw, low, high)
        return raw, np.maximum(raw, low) if np.any(low) else raw

    def _denominators(self, index: int) -> list[Law]:
        return [law for law in self.laws[index] if law not in self.tilted]

    def product(self, rows: Rows, index: int) -> Any:
        """G_t: the running product of the bounded probabilities."""

        def compute() -> Any:
            for stop in range(STRIDE, index, STRIDE):
                self.product(rows, stop)
            factors = [self.product(rows, index - 1)] if index else []
            factors += [self.factor(law, rows, index)[1] for law in self._denominators(index)]
            return reduce(operator.mul, factors or [1.0])

        return rows.cached((self, "product", index), self.policy.layout.steps[index].known, compute)

    def _numerator(self, law: Law, view: Rows) -> tuple[Array, Array]:
        """A probability that leads to the subgroup, before and after a two-sided clip."""
        raw = law.probability(view)
        low, high = law.limits(view, self.bounds)
        return raw, raw if high is None else np.clip(raw, low, high)

    def _tilts(self, rows: Rows) -> Iterator[tuple[Rows, Any]]:
        """For each case of the subgroup, its probability over that of the rows' own values. Equal values cancel."""
        assert self.subgroup
        for view, term in self.subgroup.cases(rows):
            for law in self.tilted:
                differs = law.value(view) != law.value(rows)
                if np.any(differs):
                    below = np.maximum(self.factor(law, rows, 0)[1], self.bounds.floor)
                    term = term * np.where(differs, self._numerator(law, view)[1] / below, 1.0)
            yield view, term

    def inverse(self, rows: Rows, index: int) -> Array:
        """The weight of a row that had the treatments in `rows`, apart from the regime's own probabilities."""

        def compute() -> Array:
            product = self.product(rows, index)
            inverse = 1.0 / (np.maximum(product, self.bounds.floor) if self.bounds.floor else product)
            if not self.subgroup:
                return inverse
            return weighted(np.asarray(total(term for _, term in self._tilts(rows))), inverse) / self.subgroup.share

        return rows.cached((self, "inverse", index), self.policy.layout.steps[index].known, compute)

    def step(self, rows: Rows, index: int) -> Array:
        """One step's factor of H_t, under a regime that leaves the earlier treatments as observed."""
        probability = math.prod(self.factor(law, rows, index)[1] for law in self.laws[index])
        return weighted(np.asarray(masked(self.policy.chance(rows, index), rows.uncensored(index))), 1 / probability)

    def clever(self, rows: Rows, index: int) -> Array:
        """The weight as a function of any history and treatment."""
        inverse = self.inverse(rows, index)
        return weighted(self.policy.agreement(rows, index), inverse) if self.policy.stochastic else inverse

    def observed(self, rows: Rows, index: int) -> Array:
        """H_t: 0 for a row that has left the regime, is censored or has had its event."""

        def compute() -> Array:
            return weighted(self.policy.followed(rows, index), self.inverse(self.policy.path(rows), index))

        return rows.cached((self, "observed", index), None, compute)

    def carried(self, rows: Rows, index: int) -> Array:
        """H_t, in which a row with an earlier event keeps its last weight. Its expectation is 1."""
        carried = self.observed(rows, index)
        for earlier, step in enumerate(self.policy.layout.steps[:index]):
            if step.outcome:
                carried = carried + weighted(self.observed(rows, earlier), rows[step.outcome])
        return carried

    def clipped(self, rows: Rows, horizon: int) -> Array:
        """Whether a bound acts on a row at some step that it reaches while following the regime."""
        path, found = self.policy.path(rows), np.zeros(rows.shape, bool)
        for index in range(horizon):
            acts = self.product(path, index) < self.bounds.floor
            for law in self._denominators(index):
                acts = acts | np.not_equal(*self.factor(law, path, index))
            found |= acts & (masked(self.policy.agreement(rows, index - 1), path.at_risk(index)) > 0)
        if not self.subgroup:
            return found
        for view, members in self.subgroup.cases(path):
            for law in self.tilted:
                divides = (members > 0) & (law.value(view) != law.value(path))
                found |= divides & np.not_equal(*self.factor(law, path, 0))
        return found & self.subgroup.within_reach(rows)

    def influence(self, sensitivities: Sequence[LogSensitivity]) -> Any:
        """Each row's effect, through the fitted laws, on the sum of `weight * log inverse(view, step)`."""
        by_view: dict[Rows, dict[int, Any]] = {}
        for index, view, weight in sensitivities:
            by_step = by_view.setdefault(view, {})
            by_step[index] = by_step.get(index, 0.0) + weight
        by_law: dict[Law, list[tuple[Rows, Array]]] = {}
        for view, by_step in by_view.items():
            for law, *pull in chain(self._through_product(view, by_step), self._through_tilt(view, by_step)):
                by_law.setdefault(law, []).append((pull[0], pull[1]))
        return sum(law.influence(pulls) for law, pulls in by_law.items())

    def _through_product(self, view: Rows, by_step: Mapping[int, Any]) -> Iterator[tuple[Law, Any, Any]]:
        """A step's probabilities are in its own weight and in every later one, unless a bound holds them."""
        later: Any = 0.0
        for index in range(max(by_step), -1, -1):
            later = later + by_step.get(index, 0.0) * (self.product(view, index) >= self.bounds.floor)
            for law in self._denominators(index):
                yield law, view, -later * np.equal(*self.factor(law, view, index))

    def _through_tilt(self, view: Rows, by_step: Mapping[int, Any]) -> Iterator[tuple[Law, Any, Any]]:
        if not self.tilted:
            return
        tilts = list(self._tilts(view))
        whole, weight = total(term for _, term in tilts), total(by_step.values())
        for case, term in tilts:
            for law in self.tilted:
                differs = law.value(case) != law.value(view)
                if np.any(differs):
                    pull = weighted(weight, differs * term / whole)
                    raw, bounded = self.factor(law, view, 0)
                    yield law, case, pull * np.equal(*self._numerator(law, case))
                    yield law, view, -pull * ((raw == bounded) & (raw >= self.bounds.floor))


class Adjusted(Weights):
    """Other weights, changed after they are made."""

    def __init__(self, plain: Weights) -> None:
        super().__init__(plain.laws, plain.policy, plain.bounds, plain.subgroup)
        self.plain, self.issues = plain, plain.issues

    def clipped(self, rows: Rows, horizon: int) -> Array:
        return self.plain.clipped(rows, horizon)

    def influence(self, sensitivities: Sequence[LogSensitivity]) -> Any:
        return self.plain.influence(sensitivities)


class Normalised(Adjusted):
    """Weights divided at each step by their mean in the sample."""

    def __init__(self, plain: Weights, sample: Rows, horizon: int) -> None:
        super().__init__(plain)
        self.means = [row_mean(plain.carried(sample, index)) for index in range(horizon)]

    def inverse(self, rows: Rows, index: int) -> Array:
        return self.plain.inverse(rows, index) / self.means[index]


class Truncated(Adjusted):
    """Weights capped at each step by a quantile of those of all rows, each at the treatments that it had."""

    def __init__(self, plain: Weights, sample: Rows, quantile: float) -> None:
        super().__init__(plain)
        every = (masked(plain.clever(sample, index), sample.uncensored(index)) for index in range(len(plain.laws)))
        self.caps = [cap_of(np.broadcast_to(weights, sample.shape), quantile) for weights in every]

    def _cap(self, rows: Rows, index: int) -> Any:
        """On the scale of `inverse`."""
        return self.caps[index] / self.policy.agreement(rows, index) if self.policy.stochastic else self.caps[index]

    def inverse(self, rows: Rows, index: int) -> Array:
        return np.minimum(self.plain.inverse(rows, index), self._cap(rows, index))

    def influence(self, sensitivities: Sequence[LogSensitivity]) -> Any:
        """The caps are taken as known."""
        return self.plain.influence(
            [
                (index, view, weight * (self.plain.inverse(view, index) <= self._cap(view, index)))
                for index, view, weight in sensitivities
            ]
        )


def cap_of(weights: Array, quantile: float) -> Array:
    """A quantile, R's type 7, of each replicate's positive weights."""
    return quantiles(np.where(weights > 0, weights, np.nan), np.array([quantile]))
