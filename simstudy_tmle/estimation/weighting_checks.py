"""The result columns on overlap, and on calibration time by time."""

from __future__ import annotations

from functools import reduce

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes, masked, row_mean
from simstudy_tmle.core.columns import BY_TIME
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.fluctuation import Targeted
from simstudy_tmle.estimation.influence import MeanFit
from simstudy_tmle.model.study import Analysis, Estimand


def weighting_columns(estimate: Estimate, estimand: Estimand, analysis: Analysis, diagnose: bool) -> dict[str, Array]:
    fits, is_mean = estimate.fits, estimand.kind == "mean"
    if not fits or analysis.method == "naive" or (analysis.method == "gcomp" and not (diagnose or is_mean)):
        return {}
    largest = [_largest_weights(fit) for fit in fits]
    clipped = reduce(
        np.logical_or, (fit.functions.weights.clipped(fit.rows, fit.functions.mean.horizon) for fit in fits)
    )
    columns = {"max_weight": np.max(largest, axis=(0, 2)), "clipped_share": clipped.mean(axis=(1, 2))}
    if is_mean and not analysis.plugin:
        columns |= _by_time(fits[0], largest[0])
    for name in fits[0].columns:  # of the arms' values, the one farthest from 0
        values = np.stack([fit.columns[name] for fit in fits])
        columns[name] = np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], axis=0)[0]
    unusable = [index for fit in fits for index in fit.functions.weights.issues.failed()]
    for name in ("max_weight", "clipped_share", "score_by_time", "max_weight_by_time"):
        if name in columns:
            columns[name][unusable] = np.nan
    return columns


def _largest_weights(fit: MeanFit) -> Array:
    steps = range(fit.functions.mean.horizon)
    return np.concatenate([fit.functions.weights.observed(fit.rows, index).max(axis=-1) for index in steps], axis=1)


def _by_time(fit: MeanFit, largest: Array) -> dict[str, Array]:
    rows, functions, zero = fit.rows, fit.functions, np.zeros((fit.rows.shape[0], 1, 1))
    steps = []
    for index, final in enumerate(functions.regressions):
        at_risk, update, low, high = rows.at_risk(index), zero, zero + np.nan, zero + np.nan
        for branch, _ in functions.policy.branches(rows, index) if fit.initial else ():
            least, most = extremes(final(branch), at_risk)
            low, high = np.fmin(low, least), np.fmax(high, most)
            if final is not fit.initial[index]:
                change = masked(np.abs(final(branch) - fit.initial[index](branch)), at_risk)
                update = np.maximum(update, change.max(axis=-1, keepdims=True))
        epsilon = final.epsilon if isinstance(final, Targeted) else zero + (np.nan if fit.correction else 0.0)
        steps.append(
            (row_mean(functions.score(rows, index)), epsilon, update, largest[:, index, None, None], low, high)
        )
    return {
        name: np.concatenate(values, axis=2)[:, 0]
        for name, values in zip(BY_TIME, zip(*steps, strict=True), strict=True)
    }
