"""The multinomial logit: the GLM of a categorical treatment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, total
from simstudy_tmle.learners.base import Task, own_fold
from simstudy_tmle.learners.design import Design
from simstudy_tmle.learners.glm import newton
from simstudy_tmle.learners.glm.likelihoods import Multinomial, softmax
from simstudy_tmle.learners.glm.linear_algebra import solve
from simstudy_tmle.learners.glm.linear_fit import LinearFit
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows


class MultinomialLogit(LinearFit):
    """Predicts the levels from 1, along a new first axis."""

    def __init__(self, model: Model, task: Task, levels: int) -> None:
        super().__init__(model, task)
        self.others = levels - 1
        indicators = (task.response[:, :, None] == np.arange(1, levels)[:, None]).astype(float)
        self.likelihood = Multinomial(self.basis.matrix, indicators, task.mass)
        start = np.zeros((*task.train.shape[:2], self.others * self.basis.matrix.shape[1]))
        self.report(
            newton.maximise(self.likelihood, start, np.tile(self.basis.reach, self.others), task.count[..., 0] == 0)
        )

    def predict(self, rows: Rows) -> Array:
        self._note_new_levels(rows)
        return self.predict_from(self.design(rows), rows)

    def predict_from(self, design: Design, rows: Rows) -> Array:
        predictors = [
            own_fold(self.predictor(part, design), rows) for part in np.split(self.coefficients, self.others, -1)
        ]
        return np.moveaxis(softmax(np.stack(predictors, axis=2)), 2, 0)

    def influence(self, sensitivities: Sequence[tuple[Rows, Array, Array]]) -> Array:
        """Each row's effect, through the coefficients, on the sum of `weight * log P(level)`. For a single fold."""
        gradient = total(
            np.concatenate(
                [self.along_basis(rows, weight * ((level == k) - p)) for k, p in enumerate(self(rows), 1)], -1
            )
            for rows, level, weight in sensitivities
        )
        direction = solve(self.likelihood.derivatives(self.coefficients)[1], gradient, self.kept)
        residuals = self.likelihood.response - softmax(self.likelihood.predictor(self.coefficients))
        return self.task.mass * (self.likelihood.predictor(direction) * residuals).sum(axis=2)
