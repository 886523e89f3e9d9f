"""The result columns on overlap, and on calibration time by time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from simstudy_tmle.core.arrays import Array, extremes, masked, row_mean
from simstudy_tmle.core.columns import BY_TIME
from simstudy_tmle.estimation.fluctuation import Targeted
from simstudy_tmle.estimation.functional import Fitted
from simstudy_tmle.estimation.mean_fit import MeanFit


def weighting_columns(parts: Sequence[Fitted], is_lone: bool) -> dict[str, Array]:
    """`is_lone` says that the estimand is one functional, which has a calibration at each time."""
    fits = [fit for fit in parts if isinstance(fit, MeanFit)]
    if not fits:
        return {}
    largest, clipped = zip(*(fit.nuisances.once((fit, "overlap"), partial(_overlap, fit)) for fit in fits), strict=True)
    columns = {
        "max_weight": np.max([each.max(axis=1) for each in largest], axis=0),
        "clipped_share": reduce(np.logical_or, clipped).mean(axis=(1, 2)),
    }
    if is_lone:
        columns |= _by_time(fits[0], largest[0])
    for name in fits[0].columns:  # of the arms' values, the one farthest from 0
        values = np.stack([fit.columns[name] for fit in fits])
        columns[name] = np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], axis=0)[0]
    unusable = [index for fit in fits for index in fit.functions.weights.issues.failed()]
    for name in columns.keys() & {"max_weight", "clipped_share", "score_by_time", "max_weight_by_time"}:
        columns[name][unusable] = np.nan
    return columns


def _overlap(fit: MeanFit) -> tuple[Array, Array]:
    """The largest weight with the axes (replicate, time), and the rows on which a bound acts."""
    weights, horizon = fit.functions.weights, fit.functions.mean.horizon
    largest = [weights.observed(fit.rows, index).max(axis=-1) for index in range(horizon)]
    return np.concatenate(largest, axis=1), weights.clipped(fit.rows, horizon)


def _by_time(fit: MeanFit, largest: Array) -> dict[str, Array]:
    steps = []
    for index, final in enumerate(fit.functions.regressions):
        epsilon = np.full_like(fit.estimate, np.nan if fit.correction else 0.0)
        if isinstance(final, Targeted):
            epsilon = final.epsilon
        update, low, high = _predictions(fit, index)
        score = row_mean(fit.functions.score(fit.rows, index))
        steps.append((score, epsilon, update, largest[:, index, None, None], low, high))
    return {
        name: np.concatenate(values, axis=2)[:, 0]
        for name, values in zip(BY_TIME, zip(*steps, strict=True), strict=True)
    }


def _predictions(fit: MeanFit, index: int) -> tuple[Array, Array, Array]:
    """The largest update of a step's predictions, and their range. Without regressions there is no range."""
    update = np.zeros_like(fit.estimate)
    low = high = update + np.nan
    if not fit.initial:
        return update, low, high
    initial, final = fit.initial[index], fit.functions.regressions[index]
    for branch, _ in fit.functions.policy.branches(fit.rows, index):
        at_risk = branch.at_risk(index)
        least, most = extremes(final(branch), at_risk)
        low, high = np.fmin(low, least), np.fmax(high, most)
        if final is not initial:
            change = masked(np.abs(final(branch) - initial(branch)), at_risk)
            update = np.maximum(update, change.max(axis=-1, keepdims=True))
    return update, low, high
