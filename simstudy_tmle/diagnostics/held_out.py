"""A control variate: (P_n − P_0)(φ̂ − φ_0) at fits that never saw the rows, whose mean is exactly zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.functional import Fitted
from simstudy_tmle.estimation.registry import METHODS, default_method, method_of
from simstudy_tmle.estimation.settings import BALANCE, CROSS_FIT, NORMALIZE, TRIM, TRUNCATE, WEIGHTED
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis

SEE_ALL_ROWS = (BALANCE, CROSS_FIT, TRIM, TRUNCATE, WEIGHTED)


def is_flexible(analysis: Analysis) -> bool:
    """Whether a built-in method has a learner other than a GLM."""
    models = analysis.nuisance_models
    return not analysis.plugin and any(not (model.is_fixed or is_parametric(model)) for model in models)


def held_out_fits(analysis: Analysis, estimate: Estimate) -> Sequence[Fitted]:
    """The one-step fits at the analysis's cross-fitted initial models, where those cost next to nothing; else none."""
    estimand, method = analysis.estimand, method_of(analysis)
    if analysis.folds == 1 or analysis.plugin or any(setting.name in analysis.settings for setting in SEE_ALL_ROWS):
        return ()
    if len(estimand.means) < len(estimand.parts) or any(mean.among or mean.regime.shifts for mean in estimand.means):
        return ()
    one_step = METHODS.built_in[default_method([estimand])]
    if method is one_step and not analysis[NORMALIZE]:
        return estimate.fits
    # Beside flexible learners one more integral is cheap, but over several times targeting changes the regressions.
    if not is_flexible(analysis) or method.uses != one_step.uses or any(mean.horizon > 1 for mean in estimand.means):
        return ()
    shared = {setting.name for setting in one_step.settings} - {NORMALIZE.name}
    settings = {name: value for name, value in analysis.settings.items() if name in shared}
    twin = replace(analysis, method=one_step.name, settings=settings, se=None)
    return one_step.estimate(estimate.fits[0].nuisances, twin).fits
