"""The sandwich of the stacked estimating equations, as one influence value for each row.

The stack is triangular: the estimate rests on the first regression, that on the second, and so on, and all on the
treatment and censoring models. So no large matrix is formed. The estimate's sensitivity is passed down the stack, and
each fit adds its rows' part on the way. Under cross-fitting each fold has a stack of its own, and their parts add up.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, row_mean, weighted
from simstudy_tmle.estimation.fluctuation import Targeted
from simstudy_tmle.estimation.influence import Functions
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.weighting.weights import LogSensitivity, Normalised, Weights
from simstudy_tmle.process.rows import Rows

Pulls = list[tuple[Rows, Array]]  # views of the rows, each with the weight of a fit's prediction there


class Sandwich:
    """`scores` and `case_weights` are those of `MeanFit`. Arrays have the axes (replicate, fold, row)."""

    def __init__(self, nuisances: Nuisances, functions: Functions, scores: Any, case_weights: Weights | None) -> None:
        self.functions, self.scores, self.case_weights = functions, scores, case_weights
        self.rows, self.held_out, self.policy = nuisances.across, nuisances.held_out, functions.policy
        self.path = self.policy.path(self.rows)
        self.baseline = functions.targeted(self.rows, self.held_out)
        self.on_weights: list[LogSensitivity] = []

    def terms(self, estimate: Array) -> Array:
        rows, functions, sensitivity = self.rows, self.functions, self.baseline
        terms = self.baseline * (functions.start(rows) - estimate)
        for index, regression in enumerate(functions.regressions):
            pulls = [(branch, weighted(sensitivity, chance)) for branch, chance in self.policy.branches(rows, index)]
            on_residual: Any = 0.0
            if self.scores is not None:
                on_residual = self._observed(index) * self._multiplier(index, pulls)
                pulls.append((self.path, -on_residual))
                terms = terms + self._score(index, on_residual)
            if isinstance(regression, Targeted):
                pulls = self._through_update(regression, index, pulls)
                regression = regression.initial
            on_response, part = regression.pull_back(pulls)
            terms = terms + part
            if self.case_weights and np.ndim(part):
                self.on_weights.append((index, rows, part))
            if index + 1 < len(functions.regressions):
                sensitivity = np.broadcast_to(on_residual + on_response, self.held_out.shape)
                sensitivity = masked(sensitivity, rows.at_risk(index + 1))
        if self.on_weights:
            terms = terms + functions.weights.influence(self.on_weights)
        return terms.sum(axis=1, keepdims=True)

    def _observed(self, index: int) -> Array:
        return weighted(self.held_out, self.functions.weights.observed(self.rows, index))

    def _score(self, index: int, on_residual: Array) -> Array:
        score = weighted(on_residual, self.functions.residual(self.rows, index))
        self.on_weights.append((index, self.path, score))
        if isinstance(weights := self.functions.weights, Normalised):
            return score + self._through_mean_weight(weights, index, _mean(score))
        return score

    def _multiplier(self, index: int, pulls: Pulls) -> Any:
        """How much the estimate moves with a step's mean weighted residual."""
        regression = self.functions.regressions[index]
        if not isinstance(regression, Targeted):
            return self.scores

        def response_to_epsilon(view: Rows, weight: Array) -> Array:
            return _mean(weighted(weight, regression.slopes(view)[0] * regression.direction(view)))

        of_score = response_to_epsilon(self.path, self._observed(index))
        return np.where(of_score > 0, sum(response_to_epsilon(*pull) for pull in pulls) / of_score, 0.0)

    def _through_update(self, regression: Targeted, index: int, pulls: Pulls) -> Pulls:
        if regression.clever:
            for view, weight in pulls:
                move = regression.epsilon * regression.direction(view)
                self.on_weights.append((index, view, weighted(weight, regression.slopes(view)[0] * move)))
        return [(view, weighted(weight, regression.slopes(view)[1])) for view, weight in pulls]

    def _through_mean_weight(self, weights: Normalised, index: int, mean_score: Array) -> Array:
        """Normalising divides a step's score by a mean that is itself estimated."""
        rows, share = self.rows, self.held_out * mean_score / weights.means[index]
        for earlier, step in enumerate(rows.layout.steps[: index + 1]):
            if earlier == index or step.outcome:
                ends = 1.0 if earlier == index else rows[str(step.outcome)]
                carried = weighted(weights.plain.observed(rows, earlier), ends)
                self.on_weights.append((earlier, self.path, weighted(-share, carried)))
        return mean_score * self.baseline - weighted(share, weights.plain.carried(rows, index))


def _mean(values: Array) -> Array:
    """Over all rows, of values that are 0 outside each row's own fold."""
    return row_mean(values).sum(axis=1, keepdims=True)
