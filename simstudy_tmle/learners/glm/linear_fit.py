"""What the fits with a linear predictor share."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.base import FormulaFit, Task
from simstudy_tmle.learners.design import Design
from simstudy_tmle.learners.glm import newton
from simstudy_tmle.learners.glm.linear_algebra import Basis, project
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows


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
        sums = project(design.matrix[:, 0], np.broadcast_to(weights, np.broadcast_shapes(weights.shape, rows.shape)))
        sums = sums + sums[..., :1] * (design.centre - self.centre)
        return sums if self.basis.transform is None else sums @ np.swapaxes(self.basis.transform, 1, 2)

    def report(self, solution: newton.Solution) -> None:
        self.coefficients, self.kept = solution.coefficients, solution.kept
        self.issues.warn(solution.separated, f"the {self.task.label} is separated, so some fitted values are 0 or 1")
        self.issues.fail(solution.unconverged, f"the {self.task.label} did not converge")
