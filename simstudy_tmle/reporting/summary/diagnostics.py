"""Summaries of the error decomposition, overlap and empirical influence, for the columns that the rows have."""

from __future__ import annotations

import numpy as np
import pandas as pd

from simstudy_tmle.core.columns import EXTRA, TERMS
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.groups import GroupedValues, Groups
from simstudy_tmle.reporting.summary.performance import Columns, measure, root

# These contain the integral over the reference population, whose error all replicates share.
INTEGRATED_TERMS = ("interaction", "remainder", "remainder_left")
AVERAGED = ("reference_error", "outcome_error", "propensity_error", "clipped_share")


def diagnostics(estimates: Estimates) -> Columns:
    groups = estimates.groups
    names = groups.rows.names
    averages = {name: _sample(estimates, name).mean for name in AVERAGED if name in names}
    shared_error = np.nan_to_num(averages.get("reference_error", 0.0))
    columns: Columns = {}
    if "efficient_sd" in names:
        columns["efficient_sd"] = groups.largest(groups.numbers("efficient_sd"))
    for name in (*TERMS, "remainder_left", "nonlinear_term"):
        if name in names and ((term := _sample(estimates, name)).count.any() or name in TERMS):
            columns |= _term(name, term, shared_error if name in INTEGRATED_TERMS else 0.0)
    return columns | _influence(estimates) | averages | _weights(estimates) | _updates(estimates)


def extras(estimates: Estimates) -> Columns:
    """The further numbers that plugins returned."""
    rows = estimates.groups.rows
    columns: Columns = {}
    for name in rows.names:
        is_extra = str(name).startswith(EXTRA) and name not in estimates.groups.keys
        if is_extra and pd.api.types.is_numeric_dtype(rows.column(name)):
            sample = _sample(estimates, name)
            columns |= measure(name, sample.mean, sample.mean_error)
    return columns


def _sample(estimates: Estimates, name: str) -> GroupedValues:
    return GroupedValues(estimates.groups, estimates.kept(name))


def _term(name: str, term: GroupedValues, shared_error: np.ndarray | float) -> Columns:
    root_n = np.sqrt(sample_sizes(term.groups))
    return {
        **measure(f"{name}_mean", term.mean, np.hypot(term.mean_error, shared_error)),
        **measure(f"{name}_sd", term.sd, term.sd_error),
        f"{name}_iqr": term.iqr,
        **measure(f"{name}_root_n_sd", root_n * term.sd, root_n * term.sd_error),
    }


def sample_sizes(groups: Groups) -> np.ndarray:
    if "n" not in groups.keys:
        return np.full(len(groups), np.nan)
    return pd.to_numeric(groups.keys["n"], errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _influence(estimates: Estimates) -> Columns:
    gap = _sample(estimates, "influence_gap")
    if not gap.count.any():
        return {}
    return {
        **measure("influence_gap_mean", gap.mean, gap.mean_error),
        **measure("influence_gap_sd", gap.sd, gap.sd_error),
        "influence_gap_iqr": gap.iqr,
        **measure("influence_rmse", *root(GroupedValues(gap.groups, estimates.kept("influence_rmse") ** 2))),
    }


def _weights(estimates: Estimates) -> Columns:
    if "max_weight" not in estimates.groups.rows.names:
        return {}
    median, largest = _sample(estimates, "max_weight").quantiles(0.5, 1)
    return {"max_weight_median": median, "max_weight_max": largest}


def _updates(estimates: Estimates) -> Columns:
    groups = estimates.groups
    if "update_by_time" not in groups.rows.names:
        return {}
    update = GroupedValues(groups, _over_time(estimates, "update_by_time", np.fmax)).median
    span = _over_time(estimates, "prediction_max_by_time", np.fmax)
    span -= _over_time(estimates, "prediction_min_by_time", np.fmin)
    return {"max_update_median": update, "prediction_range_median": GroupedValues(groups, span).median}


def _over_time(estimates: Estimates, name: str, combine: np.ufunc) -> np.ndarray:
    values = estimates.groups.over_time(name, combine)
    values[estimates.failed] = np.nan
    return values
