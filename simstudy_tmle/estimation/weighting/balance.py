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
    """Σ rising·exp(η) + falling·exp(−η) − response·η. Its minimum is where the weighted columns balance."""

    rising: Array
    falling: Array

    def terms(self, coefficients: Array) -> tuple[Array, Array]:
        """What multiplies each row in the score, and in the information."""
        predictor = self.predictor(coefficients)
        up = weighted(self.rising, np.exp(predictor))
        if not self.falling.any():
            return self.response - up, up
        down = weighted(self.falling, np.exp(-predictor))
        return self.response - up + down, up + down

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        residual, information = self.terms(coefficients)
        return project(self.matrix, residual), gram(self.matrix, information)

    def loss(self, coefficients: Array) -> Array:
        return (self.terms(coefficients)[1] - self.response * self.predictor(coefficients)).sum(axis=-1)


class _Solved(LinearFit):
    """The predictor η at the minimum."""

    def __init__(self, model: Model, rows: Rows, rising: Array, falling: Array, target: Array) -> None:
        treated, everyone = rows[rows.layout.treatments[0]], np.ones(rows.shape)
        super().__init__(model, Task(rows, 0, treated, everyone, "propensity model", True))
        self.loss = _Loss(self.basis.matrix, target * everyone, everyone, rising * everyone, falling * everyone)
        start = np.zeros((rows.shape[0], 1, self.basis.matrix.shape[1]))
        solution = newton.maximise(self.loss, start, self.basis.reach, np.zeros(start.shape[:2], bool), tolerance=1e-16)
        self.coefficients, self.kept = solution.coefficients, solution.kept
        gaps = np.abs(self.loss.derivatives(self.coefficients)[0]) / self.basis.unit[:, None]
        is_balanced = gaps <= IMBALANCE * np.abs(self.loss.response).sum(axis=-1, keepdims=True)
        self.issues.fail(~is_balanced, "balance cannot be reached: no weights give an arm the target rows' means")

    def predict_from(self, design: Design, rows: Rows) -> Array:
        return self.predictor(self.coefficients, design)

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        gradient = total(self.along_basis(rows, weight) for rows, weight in sensitivities)
        residual, information = self.loss.terms(self.coefficients)
        direction = solve(gram(self.basis.matrix, information), gradient, self.kept)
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
            self.fits = [_Solved(model, rows, inside * (treated == arm), 0 * treated, target) for arm in (0, 1)]
        else:
            self.fits = [_Solved(model, rows, inside * (1 - treated), inside * treated, inside * (2 * treated - 1))] * 2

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
