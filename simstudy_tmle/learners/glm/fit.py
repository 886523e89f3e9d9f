"""Unpenalised GLMs, solved for the whole block."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, extremes, logit, total, weighted
from simstudy_tmle.learners.base import Sensitivities, Task, own_fold
from simstudy_tmle.learners.design import Design
from simstudy_tmle.learners.glm import careful, newton
from simstudy_tmle.learners.glm.families import VARIANCES, Family
from simstudy_tmle.learners.glm.likelihoods import General, Likelihood, Logistic, Rough
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, gram, project, solve, unexplained
from simstudy_tmle.learners.glm.linear_fit import LinearFit
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows

WORTH_SORTING = 30  # folds times columns, past which sorting the rows by fold costs less than it saves
MOST_REWEIGHTINGS = 100
ROWS_PER_COLUMN = 40
# Shares by which responses are moved to their mean. That makes the edge of a family's range repel the fit, so ever
# smaller ones lead to a maximum on the edge, as in an interior-point method.
SHRINKAGE = np.logspace(-1, -7, 7)


class Glm(LinearFit):
    def __init__(self, model: Model, task: Task) -> None:
        super().__init__(model, task)
        self.family = Family(model.params["family"], model.params["link"])
        self.low, self.width = 0.0, 1.0  # type: Any, Any
        self.response = task.response
        if self.family.name == "binomial":
            if not task.probability and task.limits:
                self.low, self.width = task.limits[0], task.limits[1] - task.limits[0]
                self.response = (task.response - self.low) / self.width
            self.response = np.clip(self.response, 0.0, 1.0)
        self.varies = np.isnan(task.constant[..., 0])
        self.gram = self._training_gram()
        if self.family.is_least_squares:
            self._least_squares()
        elif self.family.is_logistic:
            self._logistic()
        else:
            self._general()

    @property
    def is_plain_least_squares(self) -> bool:
        """Whether every member is a combination of the same, well conditioned, columns."""
        plain = not self.encoder.state and self.basis.transform is None
        return self.family.is_least_squares and plain and bool(self.varies.all())

    def _training_gram(self) -> Array:
        task, (_, folds, n) = self.task, self.task.train.shape
        if folds == 1 and task.weights is None and (task.count == n).all():
            return self.basis.whole_gram[:, None]
        if task.split and folds * self.basis.matrix.shape[1] > WORTH_SORTING:
            return task.split.gram(self.basis, task.train)
        return gram(self.basis.matrix, task.mass)

    def _least_squares(self) -> None:
        level = self.task.average if self.formula.intercept else 0.0
        self.kept = unexplained(self.gram, ALIASED) > ALIASED
        moments = project(self.basis.matrix, self.task.mass * (self.response - level))
        self.coefficients = solve(self.gram, moments, self.kept)
        self.coefficients[..., :1] += level

    def _logistic(self) -> None:
        """Start from the intercept alone, where the derivatives follow from the Gram matrix."""
        likelihood = Logistic(self.basis.matrix, self.response, self.task.mass)
        start, share = np.zeros(self.gram.shape[:3]), np.full((*self.varies.shape, 1), 0.5)
        if self.formula.intercept:
            share = np.clip(likelihood.total[..., :1] / np.maximum(self.task.count, 1), 1e-6, 1 - 1e-6)
            start[..., :1] = logit(share)
        totals = self.gram[..., 0] if self.formula.intercept else project(self.basis.matrix, self.task.mass)
        first = likelihood.total - share * totals, self.gram * (share * (1 - share))[..., None]
        self.report(self._maximise(likelihood, start, self.varies, first))

    def _maximise(
        self, likelihood: Likelihood, start: Array, wanted: Array, first: Any, kept: Array | None = None
    ) -> newton.Solution:
        """The first steps are rough where there are rows enough for that to pay."""
        has_many_rows = self.task.train.shape[2] >= ROWS_PER_COLUMN * start.shape[2]
        pays = has_many_rows and self.family.is_unconstrained and self.family.has_edge
        rough = Rough(likelihood, self.basis) if pays else None
        return newton.maximise(likelihood, start, self.basis.reach, ~wanted, first, kept=kept, rough=rough)

    def _general(self) -> None:
        """Start from the fit nearest to a constant. A maximum that is hard to reach is approached from inside."""
        family, train, matrix = self.family, self.task.mass, self.basis.matrix
        level = np.vecdot(train, np.abs(self.response))[..., None] / np.maximum(self.task.count, 1)
        level = np.copysign(level, self.task.average) if family.link_name == "inverse" else level
        if family.name == "binomial":
            level = np.clip(level, 1e-12, 1 - 1e-12)
        likelihood = General(matrix, self.response, train, family, level)
        kept, wanted = unexplained(self.gram, ALIASED) > ALIASED, self.varies & self._check_responses()
        start = solve(self.gram, project(matrix, train), kept) * np.where(
            wanted[..., None], family.link.predictor(level), 0
        )
        first = likelihood.at_level(self.gram) if self.formula.intercept else None
        solution = self._maximise(likelihood, start, wanted, first, kept)

        if not family.is_concave:
            self._try_from_responses(likelihood, solution, wanted)
        if likelihood.has_walls:
            self._from_inside(likelihood, start, solution, wanted)
        solution.separated &= family.has_edge
        self.report(solution)

    def _try_from_responses(self, likelihood: General, solution: newton.Solution, wanted: Array) -> None:
        """There may be several maxima. Start also as textbook reweighting does, and keep the higher one."""
        start = self._reweighted(likelihood, solution.kept, wanted)
        wanted = wanted & np.isfinite(likelihood.loss(start))
        other = self._maximise(likelihood, start, wanted, None, solution.kept)
        gain = likelihood.loss(solution.coefficients) - likelihood.loss(other.coefficients)
        better = wanted & ~other.unconverged & (solution.unconverged | (gain > 1e-8 * self.task.count[..., 0]))
        solution.coefficients[better], solution.unconverged[better] = other.coefficients[better], False

    def _reweighted(self, likelihood: General, kept: Array, wanted: Array) -> Array:
        """The best point that undamped reweighting visits. It may leap into another basin, as careful steps cannot."""
        matrix, mass, trained = self.basis.matrix, likelihood.weights, self.task.train
        middle = np.vecdot(trained, self.response)[..., None] / np.maximum(self.task.count, 1)
        predictor = self.family.link.predictor((self.response + middle) / 2)
        best, least = np.full(kept.shape, np.nan), np.full(wanted.shape, np.inf)
        previous, active = least, wanted.copy()
        for _ in range(MOST_REWEIGHTINGS):
            mean, slope = self.family.link.mean(predictor), self.family.slope(predictor)
            weights = weighted(mass * np.isfinite(predictor), slope**2 / VARIANCES[self.family.name](mean)[0])
            moments = project(matrix, weighted(weights, predictor + (self.response - mean) / slope))
            coefficients = solve(gram(matrix, weights), moments, kept)
            predictor, loss = coefficients @ matrix, likelihood.loss(coefficients)
            better = active & (loss < least)
            best[better], least = coefficients[better], np.where(better, loss, least)
            active &= np.isfinite(coefficients).all(axis=-1) & ~(abs(loss - previous) < 1e-6 * self.task.count[..., 0])
            previous = loss
            if not active.any():
                break
        return best

    def _from_inside(self, likelihood: General, start: Array, solution: newton.Solution, wanted: Array) -> None:
        """Mend the fits whose maximum lies on the edge of the range, where steps come to a halt short of it."""
        hard = solution.unconverged | (wanted & likelihood.touches_edge(solution.coefficients, 1e-9))
        if not hard.any():
            return
        for share in SHRINKAGE:
            self.response = likelihood.response + share * hard[..., None] * (likelihood.level - likelihood.response)
            tolerance = min(newton.TOLERANCE, 1e-3 * share / self.task.train.shape[2])  # below one row's repulsion
            careful.redo(replace(likelihood, response=self.response), start, solution, hard, tolerance)
            start = solution.coefficients.copy()
        solution.separated[:] = False
        on_edge = hard & likelihood.touches_edge(solution.coefficients, 1e-4)
        self.issues.warn(on_edge, f"the {self.task.label} has fitted values at the edge of its family's range")

    def _check_responses(self) -> Array:
        least = extremes(self.response, self.task.train > 0)[0][..., 0]
        refused = self.varies & np.logical_not(self.family.allows(least))
        for replicate, fold in np.argwhere(refused).tolist():
            response = "so low" if self.task.rows.layout.is_private else f"of {least[replicate, fold]:.4g}"
            cause = f"the {self.family.name} family cannot fit a response {response}"
            self.issues.fail(replicate, f"the {self.task.label} failed: {cause}")
        return ~refused

    def predict_from(self, design: Design, rows: Rows) -> Array:
        if self.family.is_logistic:
            mean = expit_of_minus(own_fold(self.predictor(-self.coefficients, design), rows))
        else:
            mean = self.family.link.mean(own_fold(self.predictor(self.coefficients, design), rows))
        return mean if np.ndim(self.width) == 0 else self.low + self.width * mean

    def gradient(self, sensitivities: Sensitivities) -> Array:
        """Of the sum of `weight * fit(rows)` in the coefficients, on the scale of `response`."""
        return total(self.along_basis(rows, weighted(weight, self._slope(rows))) for rows, weight in sensitivities)

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        """By the observed information, which also holds under a wrong model."""
        gradient, train = self.gradient(sensitivities), self.task.mass
        residual, weight, information, _ = self.family.terms(self.coefficients @ self.basis.matrix, self.response)
        direction = solve(gram(self.basis.matrix, weighted(train, information)), gradient, self.kept)
        pull = np.where(self.varies[..., None], weighted(train, (direction @ self.basis.matrix) * weight), 0.0)
        return pull, weighted(pull, residual * self.width)

    def _slope(self, rows: Rows) -> Any:
        if self.family.is_logistic:  # from the predictions, which are at hand
            return (share := (self(rows) - self.low) / self.width) * (1 - share)
        return self.family.slope(self.predictor(self.coefficients, self.design(rows)))
