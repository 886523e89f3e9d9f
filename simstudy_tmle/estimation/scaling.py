"""The range by which a continuous outcome is scaled to [0, 1]."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows

PADDING = 0.1

Limits = tuple[Array, Array]


def scales_outcome(model: Model | None, rows: Rows) -> bool:
    """Whether a model works on the scaled outcome."""
    members = model.members if model and not rows.layout.binary_outcome else ()
    return any(member.learner == "glm" and member.params["family"] == "binomial" for member in members)


def outcome_limits(
    rows: Rows, setting: str | tuple[float, float], issues: Issues, predictions: Iterable[Limits] = ()
) -> Limits:
    """`predictions` holds the extremes of fits that `auto` should cover as well."""
    ones = np.ones((rows.shape[0], 1, 1))
    if rows.layout.binary_outcome:
        return 0 * ones, ones
    low, high = extremes(rows[str(rows.layout.steps[-1].outcome)], None)
    if isinstance(setting, tuple):
        issues.fail((low < setting[0]) | (high > setting[1]), f"an outcome lies outside outcome_range {list(setting)}")
        return setting[0] * ones, setting[1] * ones
    if setting == "auto":
        for least, most in predictions:
            low, high = np.fmin(low, least), np.fmax(high, most)
        low, high = low - PADDING * (high - low), high + PADDING * (high - low)
    flat = (high == low) * np.maximum(np.abs(low), 1.0)
    return low - flat, high + flat
