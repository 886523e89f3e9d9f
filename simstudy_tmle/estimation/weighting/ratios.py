"""The weights of a shift: a treatment's density under the policy, over its density in the data."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.weighting.laws import Law, true_law
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Sensitivities
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.operators.shifting import ShiftingPolicy
from simstudy_tmle.process.oracle import Oracle, Underivable
from simstudy_tmle.process.rows import Rows


class Shifted(Law):
    """From the treatment's own law. Like every law of a shift, its `probability` is one over the weight."""

    def __init__(self, law: Law, policy: ShiftingPolicy, index: int, levels: int) -> None:
        super().__init__(law.column, law.fits)
        self.law, self.policy, self.index, self.levels, self.issues = law, policy, index, levels, law.issues
        self.default_bounds = [reduce(np.minimum, law.default_bounds)]

    def _arrivals(self, rows: Rows) -> list[tuple[Rows, Array]]:
        sources = self.policy.sources(rows, self.index, self.levels)
        return [(view, weighted(np.asarray(factor), self.law.probability(view))) for view, factor in sources]

    def probability(self, rows: Rows) -> Array:
        def compute() -> Array:
            arriving = total([0.0, *(chance for _, chance in self._arrivals(rows))])
            return np.where(arriving > 0, self.law.probability(rows) / arriving, np.inf)

        return rows.cached(self, None, compute)

    def influence(self, sensitivities: Sensitivities) -> Any:
        pulls = list(sensitivities)
        for rows, weight in sensitivities:
            arrivals = self._arrivals(rows)
            arriving = total([0.0, *(chance for _, chance in arrivals)])
            pulls += [(view, weighted(-weight, chance / arriving)) for view, chance in arrivals]
        return self.law.influence(pulls)


class Classified(Law):
    """From the odds of a classifier of shifted against observed rows (Díaz, Williams, Hoffman and Schenck, 2023)."""

    def __init__(self, nuisances: Nuisances, need: Need, model: Model, policy: ShiftingPolicy, index: int) -> None:
        rows, layout = nuisances.across, nuisances.layout
        [(shifted, _)] = policy.branches(rows, index)
        read = {name for member in model.members if member.formula for name in member.formula.columns}
        read = {source for name in (*read, *layout.censoring, *layout.events) for source in layout.inputs[name]}
        columns = {name: _stacked(rows[name], shifted[name], rows) for name in read}
        both_kinds = Rows(layout, columns, (rows.shape[0], 1, 2 * rows.shape[2]), rows.streams)
        fold = nuisances.rows.fold
        stacked = nuisances.on(both_kinds, None if fold is None else np.concatenate([fold, fold], axis=-1))
        task = stacked.task(need, index, _stacked(0.0, 1.0, rows), both_kinds.at_risk(index), True)
        self.fit = fitting.fit(model, task)
        super().__init__(layout.steps[index].treatment, [self.fit])
        self.bound_by_default([0.5], rows.shape[2])

    def probability(self, rows: Rows) -> Array:
        return 1 / np.clip(self.fit(rows), 0.0, 1.0) - 1

    def influence(self, sensitivities: Sensitivities) -> Any:
        slopes = [
            (rows, weighted(-weight, 1 / (self.fit(rows) * (1 - self.fit(rows))))) for rows, weight in sensitivities
        ]
        return total(np.split(self.fit.pull_back(slopes)[1], 2, axis=-1))


def _stacked(observed: Any, shifted: Any, rows: Rows) -> Array:
    return np.concatenate([np.broadcast_to(values, rows.shape) for values in (observed, shifted)], axis=-1)


def true_laws(oracle: Oracle, policy: Policy, horizon: int) -> list[list[Law]]:
    found: list[list[Law]] = []
    for index, step in enumerate(oracle.layout.steps[:horizon]):
        found.append([])
        for role in step.mechanisms:
            if role != "propensity" or not isinstance(policy, ShiftingPolicy):
                found[-1].append(true_law(oracle, index, role))
            elif policy.changes(index):
                found[-1].append(true_ratio(oracle, policy, index))
    return found


def true_ratio(oracle: Oracle, policy: ShiftingPolicy, index: int) -> Law:
    levels = oracle.count_levels(index)
    if not levels and policy.pieces(index) is None:
        raise Underivable(f"the regime '{policy.regime.name}' is not made of straight lines in natural")
    return Shifted(true_law(oracle, index, "propensity"), policy, index, levels)
