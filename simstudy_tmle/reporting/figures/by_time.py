"""The weighted residual and the largest weight at each time."""

from __future__ import annotations

import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from simstudy_tmle.reporting.figures.drawing import points_with_bars
from simstudy_tmle.reporting.figures.panels import Panel, shared_ranges
from simstudy_tmle.reporting.figures.scales import Horizontal, vertical
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import REFERENCE
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.summary.groups import Groups

SHARES = (0.05, 0.5, 0.95)


def calibration(view: View) -> StudyFigure:
    groups = view.results.groups
    scores = pd.Series(groups.largest(groups.over_time("score_by_time", np.fmax)))
    view.keep(scores[view.rows.index].notna())
    titles = ["mean weighted residual", "largest weight"]
    sheet = Sheet(
        view,
        [view.colour],
        "time, counted from 1",
        titles,
        view.legend(),
        (2.4 + 0.2 * len(view.names), 1.6),
        most=16,
    )
    layers = [_quantiles(groups, sheet.panels, name) for name in ("score_by_time", "max_weight_by_time")]
    _blank_unfitted(view, groups, layers[0])
    for limits in layers[1].values():
        limits[limits <= 0] = np.nan  # No row followed the regime.
    ranges = [shared_ranges(sheet.panels, partial(_values, layer)) for layer in layers]
    for panel, stack in sheet:
        times = max(layer[group].shape[1] for layer in layers for group in panel.rows.index)
        x = Horizontal(pd.Series(range(1, max(times, 1) + 1), name="time"), view.names, view.labels, evenly=True)
        for axes, layer, extent, log in zip(stack, layers, ranges, (False, True), strict=True):
            x.apply(axes)
            low, high = extent[panel.scale]
            vertical(axes, (low, high) if log else (min(low, -1e-6), max(high, 1e-6)), log)
            for name, style, rows in view.series(panel.rows):
                limits = layer[rows.index[0]]
                points_with_bars(axes, x.at(np.arange(limits.shape[1]) + 1, name), limits, style)
        stack[0].axhline(0, **REFERENCE.options(linewidth=0.6, zorder=1))
    return sheet.finish(
        "Points are medians over the replicates, and bars their middle 90%. "
        "Targeting makes the weighted residual zero at every time, in every replicate."
    )


def _blank_unfitted(view: View, groups: Groups, residuals: dict[int, np.ndarray]) -> None:
    """Without an outcome fit the last residual is the outcome itself, which would flatten all the others."""
    fitted = np.isfinite(groups.largest(groups.over_time("prediction_min_by_time", np.fmax)))
    unfitted = [group for group in residuals if not fitted[group] and residuals[group].size]
    for group in unfitted:
        residuals[group][:] = np.nan
    if unfitted:
        names = ", ".join(map(view.labels, view.rows.loc[unfitted, "estimator"].unique()))
        view.notes.append(f"No outcome is fitted by {names}, so there is no residual.")


def _quantiles(groups: Groups, panels: list[Panel], name: str) -> dict[int, np.ndarray]:
    """For each group in the panels, a (quantile, time) matrix."""
    members = {group: np.sort(groups.positions(group)) for panel in panels for group in panel.rows.index}
    pieces = defaultdict(list)
    for start, matrix in groups.rows.by_time(name):
        for group, positions in members.items():
            first, last = np.searchsorted(positions, [start, start + len(matrix)])
            if first < last:
                pieces[group].append(pd.DataFrame(matrix[positions[first:last] - start]))
    return {group: _column_quantiles(pieces[group]) for group in members}


def _column_quantiles(pieces: list[pd.DataFrame]) -> np.ndarray:
    matrix = pd.concat(pieces).to_numpy() if pieces else np.empty((0, 0))
    times = np.flatnonzero(np.isfinite(matrix).any(axis=0))
    if not times.size:
        return np.empty((len(SHARES), 0))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A time may have no values at all.
        return np.nanquantile(matrix[:, : times[-1] + 1], SHARES, axis=0)


def _values(layer: dict[int, np.ndarray], rows: pd.DataFrame) -> np.ndarray:
    return np.hstack([layer[group] for group in rows.index])
