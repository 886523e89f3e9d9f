"""The range by which a continuous response is scaled to [0, 1]."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.settings import OUTCOME_RANGE
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows

PADDING = 0.1
Limits = tuple[Array, Array]


def scales_response(model: Model | None, mean: Mean) -> bool:
    """Whether a model works on the scaled response."""
    if model is None or mean.binary:
        return False
    return any(is_parametric(member) and member.params["family"] == "binomial" for member in model.members)


def range_setting(analysis: Analysis, mean: Mean) -> str | tuple[float, ...]:
    """Ends that were written are the outcome's, and not another response's."""
    setting = analysis[OUTCOME_RANGE]
    return OUTCOME_RANGE.default if mean.response and isinstance(setting, tuple) else setting


def response_limits(
    rows: Rows, mean: Mean, setting: str | tuple[float, ...], issues: Issues, predictions: Iterable[Limits] = ()
) -> Limits:
    """`predictions` holds the extremes of fits that `auto` should cover as well."""
    ones = np.ones((rows.shape[0], 1, 1))
    if mean.binary:
        return 0 * ones, ones
    low, high = extremes(np.broadcast_to(evaluate(mean.final, rows), rows.shape), None)
    for index, step in enumerate(mean.layout.steps[: mean.horizon - 1]):
        if step.outcome:
            least, most = extremes(
                evaluate(mean.after_event(index), rows) * np.ones(rows.shape), rows[step.outcome] == 1
            )
            low, high = np.fmin(low, least), np.fmax(high, most)
    if isinstance(setting, tuple):
        issues.fail((low < setting[0]) | (high > setting[1]), f"an outcome lies outside outcome_range {list(setting)}")
        return setting[0] * ones, setting[1] * ones
    if setting == "auto":
        for least, most in predictions:
            low, high = np.fmin(low, least), np.fmax(high, most)
        low, high = low - PADDING * (high - low), high + PADDING * (high - low)
    flat = (high == low) * np.maximum(np.abs(low), 1.0)
    return low - flat, high + flat
