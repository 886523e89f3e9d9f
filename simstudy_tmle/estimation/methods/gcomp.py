"""G-computation: the mean of the outcome regressions under a regime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.coefficients import Combination, set_error
from simstudy_tmle.estimation.mean_fit import MeanFit
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import (
    CLUSTERED,
    COEFFICIENT_ERRORS,
    INFERENCE,
    REGRESSING,
    SPLITTING,
    WEIGHTED,
    WEIGHTING,
)
from simstudy_tmle.learners.base import Fit
from simstudy_tmle.learners.by_arm import ByArm
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import WEIGHT_ROLES, Model
from simstudy_tmle.process.rows import Rows


class GComputation(Method):
    name = "gcomp"
    title = "regression adjustment (g-computation)"
    other_names = {"gformula": ""}
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, *WEIGHTING, WEIGHTED)
    uses = ("outcome",)
    watches = WEIGHT_ROLES
    strategy = "substitution"
    errors = ("influence", "sandwich", *COEFFICIENT_ERRORS)

    def check(self, analysis: Analysis, layout: Layout) -> None:
        if analysis.se not in (*COEFFICIENT_ERRORS, CLUSTERED):
            return
        means = analysis.estimand.means
        models = [model for mean in means for model in analysis.models_of(mean.needs["outcome"])]
        are_glms = len(models) == len(means) and all(model and is_parametric(model) for model in models)
        if not are_glms or len(means) < len(analysis.estimand.parts) or analysis.folds != 1:
            raise InputError(f"se: {analysis.se} serves the means of a GLM at one time, with folds: 1; use sandwich")

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "sandwich" if fitted and all(map(is_parametric, fitted)) else None

    def notices(self, analysis: Analysis) -> Iterator[str]:
        if analysis.se is None:
            yield "gcomp has no valid standard error without GLMs, so no coverage either; se: bootstrap gives one"
        if analysis.se == "influence" and not analysis[WEIGHTED]:  # a weighted fit solves that score
            yield "the influence-function standard error is not valid for gcomp"

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        return Recursion(nuisances, analysis, mean).substitution()

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        estimate = super().estimate(nuisances, analysis)
        if analysis.se in (*COEFFICIENT_ERRORS, CLUSTERED):
            set_error(estimate, _combinations(estimate, analysis), analysis, nuisances.rows)
        return estimate


def _combinations(estimate: Estimate, analysis: Analysis) -> list[Combination]:
    """The delta method: the estimate as a linear function of each GLM's coefficients."""
    pulls: dict[Fit, list[tuple[Rows, Array]]] = {}
    slopes = analysis.estimand.at([fit.estimate for fit in estimate.fits])[1]
    for fit, slope in zip(cast(Sequence[MeanFit], estimate.fits), slopes, strict=True):
        functions, rows, [regression] = fit.functions, fit.rows, fit.functions.regressions
        weights = functions.targeted(rows, np.ones(rows.shape)) * slope / rows.shape[2]
        for branch, chance in functions.policy.branches(rows, 0):
            arms = regression.arms(branch) if isinstance(regression, ByArm) else [(regression, 1.0)]
            for glm, chosen in arms:
                pulls.setdefault(glm, []).append((branch, weights * chance * chosen))
    glms = cast(dict[Glm, list[tuple[Rows, Array]]], pulls)
    return [Combination(glm, glm.width * glm.gradient(own)) for glm, own in glms.items()]


register(GComputation(), reserved=True)
