"""The sandwich of the stacked estimating equations, as one influence value for each row.

The stack is triangular: the estimate rests on the first regression, that on the second, and so on, and all on the
treatment and censoring models. So no large matrix is formed. The estimate's sensitivity is passed down the stack, and
each fit adds its rows' part on the way.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, row_mean, weighted
from simstudy_tmle.estimation.fluctuation import Targeted
from simstudy_tmle.estimation.influence import MeanFit
from simstudy_tmle.estimation.weights import LogSensitivity, Normalised
from simstudy_tmle.model.study import Analysis
from simstudy_tmle.process.rows import Rows

Pulls = list[tuple[Rows, Array]]


def sandwich_terms(fit: MeanFit, analysis: Analysis) -> Array:
    """`fit` must be made on the whole sample."""
    rows, functions, policy = fit.rows, fit.functions, fit.functions.policy
    path, steps = policy.path(rows), rows.layout.steps
    treated = rows[str(steps[0].treatment)] if functions.mean.among_treated else np.ones(rows.shape)
    baseline = sensitivity = treated / row_mean(treated)
    total = baseline * (functions.start(rows) - fit.estimate)
    on_weights: list[LogSensitivity] = []
    for index, regression in enumerate(functions.regressions):
        pulls = [(branch, weighted(sensitivity, chance)) for branch, chance in policy.branches(rows, index)]
        on_residual: Any = 0.0
        if analysis.method != "gcomp":
            on_residual = functions.weights.observed(rows, index) * _multiplier(fit, analysis, index, pulls)
            score = weighted(on_residual, functions.residual(rows, index))
            total = total + score
            pulls.append((path, -on_residual))
            on_weights.append((index, path, score))
            if isinstance(functions.weights, Normalised):
                total = total + _through_mean_weight(fit, index, row_mean(score), baseline, path, on_weights)
        if isinstance(regression, Targeted):
            pulls = _through_update(regression, index, pulls, on_weights)
            regression = regression.initial
        on_response, part = regression.pull_back(pulls)
        total = total + part
        if index + 1 < len(functions.regressions):
            sensitivity = masked(np.broadcast_to(on_residual + on_response, rows.shape), rows.at_risk(index + 1))
    return total + functions.weights.influence(on_weights) if on_weights else total


def _multiplier(fit: MeanFit, analysis: Analysis, index: int, pulls: Pulls) -> Any:
    """How much the estimate moves with a step's mean weighted residual."""
    rows, functions, regression = fit.rows, fit.functions, fit.functions.regressions[index]
    if analysis.method == "ipw" and analysis.normalize:
        return 1 / row_mean(functions.weights.carried(rows, functions.mean.horizon - 1))
    if not isinstance(regression, Targeted):
        return 1.0

    def response_to_epsilon(view: Rows, weight: Array) -> Array:
        return row_mean(weighted(weight, regression.slopes(view)[0] * regression.direction(view)))

    of_score = response_to_epsilon(functions.policy.path(rows), functions.weights.observed(rows, index))
    return np.where(of_score > 0, sum(response_to_epsilon(*pull) for pull in pulls) / of_score, 0.0)


def _through_update(regression: Targeted, index: int, pulls: Pulls, on_weights: list[LogSensitivity]) -> Pulls:
    if regression.clever:
        moves = ((view, weight, regression.epsilon * regression.direction(view)) for view, weight in pulls)
        on_weights += [
            (index, view, weighted(weight, regression.slopes(view)[0] * move)) for view, weight, move in moves
        ]
    return [(view, weighted(weight, regression.slopes(view)[1])) for view, weight in pulls]


def _through_mean_weight(
    fit: MeanFit, index: int, mean_score: Array, baseline: Array, path: Rows, on_weights: list[LogSensitivity]
) -> Array:
    """Normalising divides a step's score by a mean that is itself estimated."""
    weights, rows = fit.functions.weights, fit.rows
    assert isinstance(weights, Normalised)
    share = mean_score / weights.means[index]
    for earlier, step in enumerate(rows.layout.steps[: index + 1]):
        ends = 1.0 if earlier == index else rows[step.outcome] if step.outcome else 0.0
        on_weights.append((earlier, path, -share * weighted(weights.plain.observed(rows, earlier), ends)))
    return mean_score * baseline - share * weights.plain.carried(rows, index)
