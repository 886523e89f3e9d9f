"""Unpenalised GLMs. Least squares and logistic fits are solved for the whole block; statsmodels serves the others."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from simstudy_tmle.arrays import Array, expit, expit_of_minus, logit, total
from simstudy_tmle.learners import newton
from simstudy_tmle.learners.base import FormulaFit, Sensitivities, Task, own_fold
from simstudy_tmle.learners.design import Design
from simstudy_tmle.learners.linear_algebra import ALIASED, Basis, gram, project, solve, unexplained
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.study.model import Model

BATCHED = (("gaussian", "identity"), ("binomial", "logit"))  # families and links; both are canonical
WORTH_SORTING = 30  # folds times columns, past which sorting the rows by fold costs less than it saves

_STATSMODELS_LINKS = {
    "identity": "Identity",
    "log": "Log",
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "inverse": "InversePower",
    "sqrt": "Sqrt",
}


class LinearFit(FormulaFit):
    """A fit whose coefficients, with the axes (replicate, fold, column), act on a `Basis`."""

    coefficients: Array
    kept: Array

    def __init__(self, model: Model, task: Task) -> None:
        super().__init__(model, task)
        design, intercept = self.design(task.rows), self.formula.intercept
        self.centre = design.centre
        self.basis = task.rows.cached(("basis", design), (), lambda: Basis.of(design, intercept))

    def in_design(self, coefficients: Array, design: Design) -> Array:
        """The coefficients of a design's own columns. Designs differ in their centres, which the intercept absorbs."""
        if self.basis.transform is not None:
            coefficients = coefficients @ self.basis.transform
        shift = np.vecdot(coefficients, design.centre - self.centre)
        shifted = np.empty((*shift.shape, coefficients.shape[2]))
        shifted[:] = coefficients
        shifted[..., 0] += shift
        return shifted

    def predictor(self, coefficients: Array, design: Design) -> Array:
        """Each member's linear predictor."""
        shifted = self.in_design(coefficients, design)
        if design.matrix.shape[1] > 1:
            return (shifted[:, :, None] @ design.matrix)[:, :, 0]
        if len(design.matrix) == 1:
            return (shifted.reshape(-1, shifted.shape[2]) @ design.matrix[0, 0]).reshape(*shifted.shape[:2], -1)
        return shifted @ design.matrix[:, 0]

    def along_basis(self, rows: Rows, weights: Array) -> Array:
        """The weighted sum of the rows' basis columns."""
        design = self.design(rows)
        sums = project(design.matrix[:, 0], np.broadcast_to(weights, rows.shape))
        sums = sums + sums[..., :1] * (design.centre - self.centre)
        return sums if self.basis.transform is None else sums @ np.swapaxes(self.basis.transform, 1, 2)

    def report(self, solution: newton.Solution) -> None:
        self.coefficients, self.kept = solution.coefficients, solution.kept
        self.issues.warn(solution.separated, f"the {self.task.label} is separated, so some fitted values are 0 or 1")
        self.issues.fail(solution.unconverged, f"the {self.task.label} did not converge")


class Glm(LinearFit):
    def __init__(self, model: Model, task: Task) -> None:
        super().__init__(model, task)
        self.family, self.link = model.params["family"], model.params["link"]
        self.low, self.width = 0.0, 1.0  # type: Any, Any
        self.response = task.response
        if self.family == "binomial":
            if not task.probability and task.limits:
                self.low, self.width = task.limits[0], task.limits[1] - task.limits[0]
            self.response = np.clip((task.response - self.low) / self.width, 0.0, 1.0)
        self.varies = np.isnan(task.constant[..., 0])
        split = task.split if task.train.shape[1] * self.basis.matrix.shape[1] > WORTH_SORTING else None
        self.gram = split.gram(self.basis, task.train) if split else gram(self.basis.matrix, task.train)
        if (self.family, self.link) == ("gaussian", "identity"):
            self._least_squares()
        elif (self.family, self.link) == ("binomial", "logit"):
            self._logistic()
        else:
            self._by_statsmodels()

    @property
    def is_plain_least_squares(self) -> bool:
        """Whether every member is a combination of the same, well conditioned, columns."""
        linear = (self.family, self.link) == ("gaussian", "identity")
        return linear and not self.encoder.state and self.basis.transform is None and bool(self.varies.all())

    def _least_squares(self) -> None:
        level = self.task.average if self.formula.intercept else 0.0
        self.kept = unexplained(self.gram, ALIASED) > ALIASED
        moments = project(self.basis.matrix, self.task.train * (self.response - level))
        self.coefficients = solve(self.gram, moments, self.kept)
        self.coefficients[..., :1] += level

    def _logistic(self) -> None:
        """Start from the intercept alone, where the derivatives follow from the Gram matrix."""
        likelihood = newton.Logistic(self.basis.matrix, self.response, self.task.train)
        start, share = np.zeros(self.gram.shape[:3]), np.full((*self.varies.shape, 1), 0.5)
        if self.formula.intercept:
            share = np.clip(likelihood.total[..., :1] / np.maximum(self.task.count, 1), 1e-6, 1 - 1e-6)
            start[..., :1] = logit(share)
        totals = self.gram[..., 0] if self.formula.intercept else project(self.basis.matrix, self.task.train)
        first = likelihood.total - share * totals, self.gram * (share * (1 - share))[..., None]
        self.report(newton.maximise(likelihood, start, self.basis.reach, ~self.varies, first))

    @cached_property
    def _family(self) -> Any:
        from statsmodels.genmod import families

        with warnings.catch_warnings(action="ignore"):
            return getattr(families, self.family.capitalize())(getattr(families.links, _STATSMODELS_LINKS[self.link])())

    def _by_statsmodels(self) -> None:
        from statsmodels.genmod.generalized_linear_model import GLM

        label, responses = self.task.label, np.broadcast_to(self.response, self.task.train.shape)
        self.kept = unexplained(self.gram, ALIASED) > ALIASED
        self.coefficients = np.zeros(self.kept.shape)
        for replicate, fold in np.argwhere(self.varies).tolist():
            rows, kept = self.task.train[replicate, fold] > 0, self.kept[replicate, fold]
            x, y = self.basis.matrix[replicate][kept][:, rows].T, responses[replicate, fold, rows]
            scale = np.sqrt((x * x).mean(axis=0))
            try:
                if (self.family == "poisson" and y.min() < 0) or (self.family == "gamma" and y.min() <= 0):
                    raise ValueError(f"the {self.family} family cannot fit the response {y.min():.4g}")
                with warnings.catch_warnings(action="ignore"):
                    result = GLM(y, x / scale, family=self._family).fit(tol=1e-11, rtol=1e-11, wls_method="qr")
            except (ValueError, np.linalg.LinAlgError) as error:
                self.issues.fail(replicate, f"the {label} failed: {error}")
                continue
            self.coefficients[replicate, fold, kept] = result.params / scale
            if not result.converged:
                self.issues.warn(replicate, f"the {label} did not converge")

    def _mean(self, predictor: Array) -> Array:
        if self.link == "identity":
            return predictor
        return expit(predictor) if self.link == "logit" else self._family.link.inverse(predictor)

    def _slope(self, predictor: Array) -> Any:
        if self.link == "logit":
            return (mean := expit(predictor)) * (1 - mean)
        return 1.0 if self.link == "identity" else self._family.link.inverse_deriv(predictor)

    def _score_weight(self, predictor: Array) -> Any:
        """What multiplies a row's residual in the score; 1 under the two canonical links."""
        if (self.family, self.link) in BATCHED:
            return 1.0
        return self._slope(predictor) / self._family.variance(self._mean(predictor))

    def predict_from(self, design: Design, rows: Rows) -> Array:
        if self.link == "logit":
            mean = expit_of_minus(own_fold(self.predictor(-self.coefficients, design), rows))
        else:
            mean = self._mean(own_fold(self.predictor(self.coefficients, design), rows))
        return mean if np.ndim(self.width) == 0 else self.low + self.width * mean

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        gradient = total(
            self.along_basis(rows, weight * self._slope(self.predictor(self.coefficients, self.design(rows))))
            for rows, weight in sensitivities
        )
        predictor, step = self.coefficients @ self.basis.matrix, 1e-6
        weight = self._score_weight(predictor)
        curvature = weight * self._slope(predictor)
        if np.ndim(weight):  # the observed information, which also holds under a wrong model
            step = step * np.abs(predictor).mean(axis=-1, keepdims=True)
            bend = (self._score_weight(predictor + step) - self._score_weight(predictor - step)) / (2 * step)
            curvature = curvature - bend * (self.response - self._mean(predictor))
        direction = solve(gram(self.basis.matrix, self.task.train * curvature), gradient, self.kept)
        pull = np.where(self.varies[..., None], (direction @ self.basis.matrix) * weight * self.task.train, 0.0)
        return pull, pull * (self.task.response - self(self.task.rows))
