"""An estimate as the result columns that need no truth."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, normal_quantile
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.settings import LEVEL
from simstudy_tmle.language.functions import special
from simstudy_tmle.model.analysis import Analysis

# The columns of some rows, by name. Those that nothing fills are left out.
Columns = dict[str, Array]


def estimate_columns(estimate: Estimate, analysis: Analysis) -> Columns:
    """Every blank estimate or standard error has a message."""
    issues, size = estimate.issues, len(estimate.value)
    issues.fail(~np.isfinite(estimate.value), "the estimate is not a finite number")
    se = np.full(size, np.nan)
    if estimate.se is not None:
        se = np.where(np.isfinite(estimate.se), estimate.se, np.nan)
    if analysis.se not in (None, "own"):
        issues.warn(np.isnan(se), "the standard error is not a finite number")

    failed = issues.failed()
    status, message = np.full(size, "ok", dtype=object), np.full(size, "", dtype=object)
    for word, found in (("warning", issues.warned()), ("failed", failed)):
        status[list(found)], message[list(found)] = word, list(found.values())

    with np.errstate(all="ignore"):
        numbers = {"estimate": estimate.value, **_limits(estimate, se, analysis[LEVEL])}
        if analysis.estimand.is_ratio:
            numbers = {name: np.exp(values) for name, values in numbers.items()}
    numbers["se"] = se
    if estimate.df is not None:
        numbers["interval_df"] = estimate.df
    columns = {name: np.array(values, dtype=float) for name, values in (numbers | estimate.columns).items()}
    if failed:
        for values in columns.values():
            values[list(failed)] = np.nan
    return columns | {"status": status, "message": message}


def _limits(estimate: Estimate, se: Array, level: float) -> Columns:
    multiple: Any = normal_quantile(level)
    if estimate.df is not None:
        multiple = np.where(np.isnan(estimate.df), multiple, special("stdtrit")(estimate.df, (1 + level) / 2))
    lower, upper = estimate.value - multiple * se, estimate.value + multiple * se
    if estimate.limits:
        given = ~np.isnan(estimate.limits[0])
        lower, upper = np.where(given, estimate.limits[0], lower), np.where(given, estimate.limits[1], upper)
    return {"ci_lower": lower, "ci_upper": upper}
