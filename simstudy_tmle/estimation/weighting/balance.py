"""Weights that balance a formula's columns exactly: entropy balancing, and the covariate balancing propensity score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.weighting.laws import Bounds
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.estimation.weighting.weights import LogSensitivity, Weights
from simstudy_tmle.learners.base import Sensitivities, Task
from simstudy_tmle.learners.design import Design
from simstudy_tmle.learners.glm import newton
from simstudy_tmle.learners.glm.likelihoods import Likelihood
from simstudy_tmle.learners.glm.linear_algebra import gram, project, solve
from simstudy_tmle.learners.glm.linear_fit import LinearFit
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.rows import Rows

IMBALANCE = 1e-6  # in units of a column's largest value


@dataclass
class _Loss(Likelihood):
    """Σ weights·exp(η) − response·coefficients. At its minimum the weighted columns add up to `response`."""

    def masses(self, coefficients: Array) -> Array:
        return weighted(self.weights, np.exp(self.predictor(coefficients)))

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        masses = self.masses(coefficients)
        return self.response - project(self.matrix, masses), gram(self.matrix, masses) if informed else None

    def loss(self, coefficients: Array) -> Array:
        return self.masses(coefficients).sum(axis=-1) - np.vecdot(self.response, coefficients)


def _loss_of(matrix: Array, signs: Array, target: Array) -> _Loss:
    """Of the rows that have a sign, padded to one length. The others would only cost time."""
    totals, counts = project(matrix, target), np.count_nonzero(signs, axis=-1)
    if (counts == signs.shape[2]).all():
        return _Loss(matrix * signs, totals, np.ones(signs.shape))
    signed = np.zeros((*matrix.shape[:2], max(counts.max(), 1)))
    for own, columns, sign in zip(signed, matrix, signs[:, 0], strict=True):
        members = np.flatnonzero(sign != 0)
        np.multiply(columns.take(members, axis=1), sign[members], out=own[:, : len(members)])
    return _Loss(signed, totals, (np.arange(signed.shape[2]) < counts[..., None]) * 1.0)


class _Solved(LinearFit):
    """The predictor η at which the rows' columns, times sign·exp(sign·η), add up to the same as times `target`."""

    def __init__(self, model: Model, rows: Rows, signs: Array, target: Array) -> None:
        treated, everyone = rows[rows.layout.treatments[0]], np.ones(rows.shape)
        super().__init__(model, Task(rows, 0, treated, everyone, "propensity model", True))
        self.signs, self.target = signs * everyone, target * everyone
        loss = _loss_of(self.basis.matrix, self.signs, self.target)
        solution = newton.maximise(loss, self._start(), self.basis.reach, np.zeros((rows.shape[0], 1), bool))
        self.coefficients, self.kept = solution.coefficients, solution.kept
        gaps, self.information = loss.derivatives(self.coefficients)
        allowed = IMBALANCE * self.basis.unit[:, None] * np.abs(self.target).sum(axis=-1, keepdims=True)
        is_balanced = np.abs(gaps) <= allowed
        self.issues.fail(~is_balanced, "balance cannot be reached: no weights give an arm the target rows' means")

    def _start(self) -> Array:
        """For one arm, the equal weights that give it the target's size."""
        start = np.zeros((len(self.signs), 1, self.basis.matrix.shape[1]))
        if self.formula.intercept:
            sizes = [np.maximum(each.sum(axis=-1), 1) for each in (self.target, self.signs)]
            start[..., 0] = np.where((self.signs >= 0).all(axis=-1), np.log(sizes[0] / sizes[1]), 0.0)
        return start

    def predict_from(self, design: Design, rows: Rows) -> Array:
        return self.predictor(self.coefficients, design)

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        gradient = total(self.along_basis(rows, weight) for rows, weight in sensitivities)
        direction = solve(self.information, gradient, self.kept)
        residual = self.target - weighted(self.signs, np.exp(self.signs * (self.coefficients @ self.basis.matrix)))
        return 0.0, (direction @ self.basis.matrix) * residual


class Balance:
    """Both arms' weights. Entropy's are exp(η), with an η for each arm. The other kind's are 1 + exp(∓η), with one.

    Where the target is an arm of the treatment, the two kinds are the same.
    """

    def __init__(self, kind: str, model: Model | None, rows: Rows, subgroup: Subgroup | None) -> None:
        assert model
        self.subgroup, self.treatment = subgroup, rows.layout.treatments[0]
        self.is_entropy = kind == "entropy" or bool(subgroup and subgroup.tilted)
        treated, inside = rows[self.treatment], self.inside(rows)
        target = subgroup.members(rows) if subgroup else np.ones(rows.shape)
        if self.is_entropy:
            self.fits = [_Solved(model, rows, inside * (treated == arm), target) for arm in (0, 1)]
        else:
            signs = inside * (1 - 2 * treated)
            self.fits = [_Solved(model, rows, signs, -signs)] * 2

    def inside(self, rows: Rows) -> Any:
        return self.subgroup.within_reach(rows) * 1.0 if self.subgroup else 1.0

    def weight(self, rows: Rows, arm: int) -> tuple[Array, Any]:
        """An arm's weight, and the slope of its logarithm in η."""
        if self.is_entropy:
            return np.exp(self.fits[arm](rows)), 1.0
        sign = 1 - 2 * arm
        odds = np.exp(sign * self.fits[arm](rows))
        return 1 + odds, sign * odds / (1 + odds)

    def arms(self, rows: Rows) -> list[tuple[int, Any]]:
        """The arms that some rows are in, and which rows."""
        return [(arm, chosen) for arm in (0, 1) if np.any(chosen := rows[self.treatment] == arm)]


class Balanced(Weights):
    def __init__(self, balance: Balance, policy: Policy) -> None:
        super().__init__([[]], policy, Bounds(), balance.subgroup)
        self.balance, self.issues = balance, Issues(*(fit.issues for fit in balance.fits))

    def inverse(self, rows: Rows, index: int) -> Array:
        balance, share = self.balance, self.subgroup.share if self.subgroup else 1.0
        weights = total(
            weighted(np.asarray(chosen), balance.weight(rows, arm)[0]) for arm, chosen in balance.arms(rows)
        )
        return weighted(np.asarray(balance.inside(rows)), weights) / share

    def influence(self, sensitivities: Sequence[LogSensitivity]) -> Any:
        balance = self.balance
        return total(
            balance.fits[arm].pull_back([(view, weight * chosen * balance.weight(view, arm)[1])])[1]
            for _, view, weight in sensitivities
            for arm, chosen in balance.arms(view)
        )
