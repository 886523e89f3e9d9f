"""The estimates and the intervals themselves."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from simstudy_tmle.reporting.figures.clouds import Clouds
from simstudy_tmle.reporting.figures.drawing import segments
from simstudy_tmle.reporting.figures.panels import Range
from simstudy_tmle.reporting.figures.scales import Horizontal, padded, plain_numbers, round_ticks
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import INK, REFERENCE, SMALL
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.tables.layout import share_cell

MOST_INTERVALS = 500


def estimates(view: View) -> StudyFigure:
    key = view.horizontal_key()
    x = Horizontal.of(view, key, evenly=True)
    titles = ["estimate − truth"]
    sheet = Sheet(view, [key, view.colour], x.title, titles, view.legend(key), (x.width, 1.9), own_scale=True)
    clouds = Clouds(view, x, Estimates(view.results.groups).errors())
    for panel, (axes,) in sheet:
        clouds.draw_boxes(axes, panel)
    return sheet.finish(
        "Estimate minus truth: the median, the middle half (bar), the middle 95% (line) and the rest (dots).",
    )


def zipper(view: View) -> StudyFigure:
    sheet = Sheet(view, [], "interval − truth", ["centile of |z|"], size=(1.55, 1.5), most=30)
    stored = Estimates(view.results.groups)
    columns = [stored.values, *stored.intervals()]
    for panel, (axes,) in sheet:
        group, row = panel.rows.index[0], panel.rows.iloc[0]
        errors = np.array([column[stored.groups.slice(group)] for column in columns]) - stored.truth[group]
        _draw_zipper(axes, _ranked(errors), view.styles[row[view.colour]].colour)
        _draw_coverage(axes, row)
    thinned = f"Of more than {MOST_INTERVALS} intervals, that many are drawn, at evenly spaced ranks."
    return sheet.finish(
        "Intervals are ranked by |z| = |estimate − truth| / SE, and are black if they miss the truth; long ones are "
        "cut at the edge. The dashed line is the nominal level, and the number is the coverage (Monte Carlo error).",
        *[thinned] * bool(view.rows["intervals"].max() > MOST_INTERVALS),
    )


def _ranked(errors: np.ndarray) -> np.ndarray:
    """From estimate, lower and upper limit, each minus the truth: the limits in order of |z|."""
    estimate, lower, upper = errors[:, ~np.isnan(errors).any(axis=0)]
    with np.errstate(all="ignore"):
        size = np.where(estimate == 0, 0, abs(estimate) / (upper - lower))
    order = np.lexsort([size, (lower > 0) | (upper < 0)])
    if len(order) > MOST_INTERVALS:
        order = order[((np.arange(MOST_INTERVALS) + 0.5) * len(order) / MOST_INTERVALS).astype(int)]
    return np.array([lower[order], upper[order]])


def _bulk(limits: np.ndarray) -> Range:
    if not limits.size:
        return 0.0, 0.0
    low, high = np.quantile(limits[0], 0.01, method="higher"), np.quantile(limits[1], 0.99, method="lower")
    return min(low, 0), max(high, 0)


def _draw_zipper(axes: Axes, limits: np.ndarray, colour: str) -> None:
    count, extent = limits.shape[1], padded(_bulk(limits))
    centiles = 100 * (np.arange(count) + 0.5) / max(count, 1)
    missing = (limits[0] > 0) | (limits[1] < 0)
    lower, upper = np.clip(limits, *extent)
    pale = tuple(0.55 + 0.45 * np.array(to_rgb(colour)))
    width = float(np.clip(90 / max(count, 1), 0.4, 1.5))
    for which, shade in ((~missing, pale), (missing, "black")):
        segments(axes, (lower[which], upper[which]), (centiles[which],) * 2, color=shade, linewidth=width, snap=False)
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.xaxis.set_major_locator(round_ticks(4))
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.set_yticks([0, 50, 100])
    axes.set(xlim=extent, ylim=(-16, 102))


def _draw_coverage(axes: Axes, row: pd.Series) -> None:
    axes.axhline(100 * row["level"], **REFERENCE.options(linewidth=0.7))
    text = "no intervals"
    if row["intervals"]:
        text = str(share_cell(row["coverage"], row["coverage_mcse"], row["intervals"]))
    axes.text(0.03, 0.03, text, transform=axes.transAxes, fontsize=SMALL, bbox={"color": "white", "pad": 0.5})
