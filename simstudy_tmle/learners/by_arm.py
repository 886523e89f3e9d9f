"""Separate fits in the arms of a treatment, as one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, total, weighted
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.learners.base import Fit, Sensitivities
from simstudy_tmle.process.rows import Rows


class ByArm(Fit):
    """One fit for each level of a treatment, made when it is first asked for."""

    def __init__(self, treatment: str, levels: int, fit_arm: Callable[[int], Fit]) -> None:
        self.treatment, self.levels, self.fit_arm, self.issues = treatment, levels, fit_arm, Issues()

    def arms(self, rows: Rows) -> list[tuple[Fit, Any]]:
        given = rows[self.treatment]
        levels = range(self.levels) if np.ndim(given) else [int(given)]
        arms = [(self.fit_arm(level), given == level) for level in levels]
        for fit, _ in arms:
            self.issues.rest_on(fit.issues)
        return arms

    def predict(self, rows: Rows) -> Array:
        arms = self.arms(rows)
        return arms[0][0](rows) if len(arms) == 1 else total(weighted(chosen, fit(rows)) for fit, chosen in arms)

    def pull_back(self, sensitivities: Sensitivities) -> tuple[Any, Any]:
        parts = [
            fit.pull_back([(rows, weight * chosen)])
            for rows, weight in sensitivities
            for fit, chosen in self.arms(rows)
        ]
        return sum(part[0] for part in parts), sum(part[1] for part in parts)
