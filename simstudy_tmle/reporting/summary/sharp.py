"""The bias and the RMSE again, with smaller Monte Carlo errors, by control variates whose means are exactly zero.

The controls are `linear_term`, its square less the efficiency bound, and `held_out_term`. Each replicate is adjusted
with slopes that were fitted on the others, so the mean stays unbiased however few replicates there are.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from simstudy_tmle.reporting.summary.diagnostics import sample_sizes
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.groups import GroupedValues, Groups
from simstudy_tmle.reporting.summary.performance import Columns, first_in_setting, measure

FEWEST_REPLICATES = 50
MOST_KURTOSIS = 9  # of the estimates and of the linear term
# The typical largest weight over sqrt(n) ln(n), past which rare rows drive the terms. Squares are the more sensitive.
MOST_WEIGHT_FOR_BIAS, MOST_WEIGHT_FOR_RMSE = 0.18, 0.11
MOST_CONCENTRATION = 0.35  # of what is averaged: its kurtosis over the replicates, which is 1 if one has all the spread
ROWS_AT_ONCE = 2**15


def sharp(estimates: Estimates, plain: Columns) -> Columns:
    """`plain` holds the other measures. The errors include those that all replicates share."""
    groups = estimates.groups
    if "linear_term" not in groups.rows.names:
        return {}
    linear = estimates.kept("linear_term")
    trusted = _is_trusted(estimates, GroupedValues(groups, linear), plain)
    bias, bias_error, mse, mse_error = np.full((4, len(groups)), np.nan)
    if trusted.any():
        controls, shared = _controls(estimates, linear, plain)
        errors, truth_error = estimates.errors(), estimates.scaled_truth_error
        for chosen, places in _equal_sized(groups, trusted):
            values = np.stack([errors[places], errors[places] ** 2], axis=1)
            x = np.stack([control[places] for control in controls], axis=1)
            means, spreads = _controlled(values, x, shared[chosen])
            (bias[chosen], mse[chosen]), (bias_error[chosen], mse_error[chosen]) = means.T, spreads.T
        bias_error = np.hypot(bias_error, truth_error)
        mse_error = np.hypot(mse_error, truth_error * (2 * abs(bias) + truth_error))
        mse[~(mse > 4 * mse_error) | np.isnan(groups.largest(groups.numbers("efficient_sd_error")))] = np.nan
        mse[_weight_index(groups, plain) > MOST_WEIGHT_FOR_RMSE] = np.nan
    rmse = np.sqrt(mse)
    return measure("bias_sharp", bias, bias_error) | measure("rmse_sharp", rmse, mse_error / (2 * rmse))


def _is_trusted(estimates: Estimates, linear: GroupedValues, plain: Columns) -> np.ndarray:
    """Dependent rows and truths that vary have no linear term, and a failure leaves a gap in it."""
    groups = estimates.groups
    trusted = (linear.count == groups.sizes) & (groups.sizes >= FEWEST_REPLICATES) & ~estimates.truth_varies
    trusted &= (plain["kurtosis"] < MOST_KURTOSIS) & (linear.kurtosis < MOST_KURTOSIS)
    # A run may miss the rare rows of a heavy tail, and then looks tame. The weights and the bound still show it.
    hides_tail = plain.get("efficient_sd", np.nan) > linear.iqr / 1.349 * (1.1 + 3 / np.sqrt(groups.sizes))
    return trusted & ~hides_tail & ~(_weight_index(groups, plain) > MOST_WEIGHT_FOR_BIAS)


def _weight_index(groups: Groups, plain: Columns) -> np.ndarray:
    n = sample_sizes(groups)
    return plain.get("max_weight_median", np.nan) / (np.sqrt(n) * np.log(n))


def _controls(estimates: Estimates, linear: np.ndarray, plain: Columns) -> tuple[list[np.ndarray], np.ndarray]:
    """Each control, which is 0 in a group that lacks it; and by (group, control), the error of its known mean."""
    groups = estimates.groups
    sd, sd_error = groups.numbers("efficient_sd"), groups.numbers("efficient_sd_error")
    # A bound with no stated error, as in the rows of earlier releases, is no known mean.
    square = linear**2 - np.where(np.isnan(sd_error), np.nan, sd**2)
    square -= np.nan_to_num(groups.numbers("linear_term_error")) ** 2
    held_out = _lent(groups, estimates.kept("held_out_term"))
    for control, unit in ((square, plain["sd"] ** 2), (held_out, plain["sd"])):
        sample = GroupedValues(groups, control)
        control[groups.spread((sample.count < groups.sizes) | ~(sample.sd > 1e-8 * unit))] = 0.0
    shared = [np.zeros(len(groups)), groups.largest(2 * sd * sd_error), plain.get("reference_error", 0 * plain["sd"])]
    return [linear, square, held_out], np.nan_to_num(np.column_stack(shared))


def _lent(groups: Groups, control: np.ndarray) -> np.ndarray:
    """An estimator that lacks a control takes that of another in its setting, which saw the same data."""
    has_it = GroupedValues(groups, control).count == groups.sizes
    if has_it.all() or not has_it.any():
        return control
    return groups.paired(control, np.where(has_it, np.arange(len(groups)), first_in_setting(groups.keys, has_it)))


def _equal_sized(groups: Groups, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some groups at a time, with the places of their rows by (group, replicate)."""
    for size in np.unique(groups.sizes[wanted]):
        members, together = np.flatnonzero(wanted & (groups.sizes == size)), max(ROWS_AT_ONCE // size, 1)
        for first in range(0, len(members), together):
            chosen = members[first : first + together]
            yield chosen, groups.starts[chosen, None] + np.arange(size)


def _controlled(values: np.ndarray, controls: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of `values` and their errors. It has the axes (group, quantity, replicate), and `controls` likewise."""
    count, centre = values.shape[2], controls.mean(axis=2, keepdims=True)
    centred, deviations = controls - centre, values - values.mean(axis=2, keepdims=True)
    gram = centred @ np.swapaxes(centred, 1, 2)
    sizes = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    units = np.maximum(sizes[:, :, None] * sizes[:, None], 1e-300)
    inverse = np.where(units > 1e-300, np.linalg.pinv(gram / units, 1e-10, hermitian=True) / units, 0.0)
    pulls = inverse @ centred  # how each replicate's residual moves the slopes
    slopes = deviations @ np.swapaxes(pulls, 1, 2)
    leverage = np.einsum("gck,gck->gk", pulls, centred)[:, None]
    left_out = (deviations - slopes @ centred) / (1 - 1 / count - leverage)
    adjusted = values - slopes @ controls + (leverage + np.swapaxes(centre, 1, 2) @ pulls) * left_out

    mean = adjusted.mean(axis=2)
    squares = np.square(adjusted - mean[..., None])
    concentration = np.nan_to_num(np.vecdot(squares, squares) / np.square(squares.sum(axis=2)))
    # What is left is skewed, and its variance rests on few replicates. The factor is about that of Student's t for
    # the variance's degrees of freedom, 2 / concentration, and as much again for the skewness.
    error = np.sqrt(squares.sum(axis=2) / (count * (count - 1))) * (1 + 1.2 * concentration)
    error = np.hypot(error, np.linalg.norm(slopes * shared[:, None], axis=2))
    is_rounding = error**2 < 1e-20 * np.vecdot(deviations, deviations) / count
    return np.where((concentration < MOST_CONCENTRATION) | is_rounding, mean, np.nan), error
