"""The performance measures of Morris, White and Crowther (2019), with their Monte Carlo errors."""

from __future__ import annotations

import numpy as np
import pandas as pd

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.groups import GroupedValues, Groups

Columns = dict[str, np.ndarray]

# Makes the median absolute deviation estimate the standard deviation of a normal law.
MAD_FACTOR = 1 / normal_quantile(0.5)


def measure(name: str, value: np.ndarray, error: np.ndarray) -> Columns:
    return {name: value, f"{name}_mcse": np.where(np.isnan(value), np.nan, error)}


def performance(estimates: Estimates, reference: object) -> Columns:
    sample = GroupedValues(estimates.groups, estimates.values)
    return {
        **_bias(estimates, sample),
        **measure("sd", sample.sd, sample.sd / np.sqrt(2 * (sample.count - 1))),
        **_standard_errors(estimates, sample),
        **_squared_errors(estimates),
        **_intervals(estimates, sample),
        **_relative_precision(sample, _partners(estimates.groups.keys, reference)),
        **_shape(estimates, sample),
    }


def _bias(estimates: Estimates, sample: GroupedValues) -> Columns:
    bias = sample.mean - estimates.truth
    # A truth of zero is computed as rounding or integration noise, and dividing by that means nothing.
    noise = 4 * estimates.scaled_truth_error
    truth = np.where(abs(estimates.truth) > noise + 1e-12 * np.nan_to_num(sample.sd), estimates.truth, np.nan)
    return {
        **measure("bias", bias, sample.mean_error),
        **measure("relative_bias", bias / truth, sample.mean_error / abs(truth)),
    }


def _standard_errors(estimates: Estimates, sample: GroupedValues) -> Columns:
    variance = GroupedValues(estimates.groups, estimates.kept("se") ** 2)
    model_se, error = root(variance)
    ratio = model_se / np.where(sample.sd > 0, sample.sd, np.nan)
    ratio_error = np.sqrt((error / sample.sd) ** 2 + ratio**2 / (2 * (sample.count - 1)))
    return {**measure("model_se", model_se, error), **measure("se_error_percent", 100 * (ratio - 1), 100 * ratio_error)}


def _squared_errors(estimates: Estimates) -> Columns:
    squares = GroupedValues(estimates.groups, estimates.errors() ** 2)
    return {**measure("mse", squares.mean, squares.mean_error), **measure("rmse", *root(squares))}


def root(squares: GroupedValues) -> tuple[np.ndarray, np.ndarray]:
    """The root of a mean of squares, and its error by the delta method."""
    value = np.sqrt(squares.mean)
    return value, squares.mean_error / np.where(value > 0, 2 * value, 1)


def _intervals(estimates: Estimates, sample: GroupedValues) -> Columns:
    groups = estimates.groups
    lower, upper = estimates.intervals()
    present = ~(np.isnan(lower) | np.isnan(upper))
    count = groups.count(present)

    def share_containing(point: np.ndarray) -> np.ndarray:
        points = groups.spread(point)
        return np.where(np.isnan(point), np.nan, groups.count((lower <= points) & (points <= upper)) / count)

    null = estimates.nulls()
    shares = {
        "coverage": share_containing(estimates.truth),
        "bias_eliminated_coverage": share_containing(sample.mean),
        "power": groups.count(present & ((lower > null) | (upper < null))) / count,
    }
    columns: Columns = {}
    for name, share in shares.items():
        columns |= measure(name, share, np.sqrt(share * (1 - share) / count))
    width = GroupedValues(groups, np.subtract(upper, lower, out=upper))
    return {**columns, **measure("ci_width", width.mean, width.mean_error), "intervals": count}


def first_in_setting(keys: pd.DataFrame, wanted: np.ndarray) -> np.ndarray:
    """For each group, the first `wanted` one that differs from it in the estimator at most; -1 if there is none."""
    others = [key for key in keys if key != "estimator"]
    setting = keys.groupby(others, sort=False, dropna=False).ngroup().to_numpy() if others else np.zeros(len(keys), int)
    by_setting = np.full(len(keys), -1)
    settings, firsts = np.unique(setting[wanted], return_index=True)
    by_setting[settings] = np.flatnonzero(wanted)[firsts]
    return by_setting[setting]


def _partners(keys: pd.DataFrame, reference: object) -> np.ndarray:
    """For each group, the reference estimator's group in the same setting; -1 for itself, or if there is none."""
    is_reference = keys["estimator"].isin([reference]).to_numpy()
    return np.where(is_reference, -1, first_in_setting(keys, is_reference))


def _relative_precision(sample: GroupedValues, partner: np.ndarray) -> Columns:
    ratio = np.where((partner >= 0) & (sample.sd > 0), (sample.sd[partner] / sample.sd) ** 2, np.nan)
    correlation = _correlation(sample.groups, sample.values, partner) if (partner >= 0).any() else np.nan
    error = 200 * ratio * np.sqrt(np.maximum(1 - correlation**2, 0) / (sample.count - 1))
    return measure("relative_precision", 100 * (ratio - 1), error)


def _correlation(groups: Groups, values: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """Between each group and its partner, over the replicates that both have."""
    theirs = groups.paired(values, partner)
    theirs[np.isnan(values)] = np.nan
    first, second = GroupedValues(groups, np.where(np.isnan(theirs), np.nan, values)), GroupedValues(groups, theirs)
    products = first.deviations()
    products *= second.deviations()
    return GroupedValues(groups, products).mean * first.count / (first.count - 1) / (first.sd * second.sd)


def _shape(estimates: Estimates, sample: GroupedValues) -> Columns:
    distances = GroupedValues(sample.groups, abs(sample.values - sample.groups.spread(sample.median)))
    return {
        "median_bias": sample.median - estimates.truth,
        "mad": MAD_FACTOR * distances.median,
        "kurtosis": sample.kurtosis,
    }
