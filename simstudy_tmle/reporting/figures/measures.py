"""Coverage, power, bias and SD against a grid key."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.drawing import BARS, Z, interval, points_with_bars, segments, wild
from simstudy_tmle.reporting.figures.panels import Range, shared_ranges
from simstudy_tmle.reporting.figures.scales import Horizontal, coverage_axis, vertical
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import REFERENCE
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.contents import sharpened, truth_is_null

Values = Callable[[pd.DataFrame], np.ndarray]


def coverage(view: View) -> StudyFigure:
    def extent(rows: pd.DataFrame) -> np.ndarray:
        return np.vstack([_wilson(rows), rows["level"]])

    nominal = "nominal", lambda rows: rows["level"].to_numpy()
    return _against_key(view, "coverage", _wilson, extent, nominal, partial(coverage_axis, view=view))


def power(view: View) -> StudyFigure:
    is_null = truth_is_null(view.results)[view.rows.index]
    if is_null.all():
        view.title = "Type I error"
    elif is_null.any():
        view.notes.append("Where the truth is the null value, the share is the type I error.")

    def limits(rows: pd.DataFrame) -> np.ndarray:
        return _wilson(rows, "power")

    def size(rows: pd.DataFrame) -> np.ndarray:
        return 1 - rows["level"].to_numpy()

    def extent(rows: pd.DataFrame) -> np.ndarray:
        return np.vstack([limits(rows), size(rows)])

    return _against_key(view, "rejection rate", limits, extent, ("nominal type I error", size))


def sharpen_bias(view: View) -> None:
    view.rows = view.rows.copy()
    if (is_sharp := sharpened(view.results, view.rows, "bias")).any():
        extent_of_it = "" if is_sharp.all() else f" in {is_sharp.sum()} of the {len(is_sharp)} cells"
        view.notes.append(f"The bias is the sharp one, estimated with control variates{extent_of_it}.")


def bias(view: View) -> StudyFigure:
    sharpen_bias(view)

    def limits(rows: pd.DataFrame) -> np.ndarray:
        return interval(rows, "bias")

    def extent(rows: pd.DataFrame) -> np.ndarray:
        return np.append(_tamed(rows, limits(rows), "median_bias"), 0)

    return _against_key(view, "bias", limits, extent, ("no bias", lambda rows: np.zeros(len(rows))))


def sd(view: View) -> StudyFigure:
    log = not (view.rows["sd"] == 0).any()

    def limits(rows: pd.DataFrame) -> np.ndarray:
        return interval(rows, "sd", log)

    def bound(rows: pd.DataFrame) -> np.ndarray:
        return rows["efficient_sd"].where(rows["efficient_sd"] > 0).to_numpy()

    def extent(rows: pd.DataFrame) -> np.ndarray:
        return np.vstack([_tamed(rows, limits(rows), "mad"), bound(rows)])

    title = view.labels.texts.get("sd", "SD of the estimates")
    return _against_key(view, title, limits, extent, ("efficiency bound", bound), partial(vertical, log=log), steep=log)


def _against_key(
    view: View,
    title: str,
    limits: Values,
    extent: Values,
    reference: tuple[str, Values],
    scale: Callable[[Axes, Range], None] = vertical,
    steep: bool = False,
) -> StudyFigure:
    key = view.horizontal_key()
    x = Horizontal.of(view, key)
    if steep:
        x = x.without_shifts()
    legend, (reference_name, reference_values) = view.legend(key), reference
    if np.isfinite(reference_values(view.rows)).any():
        legend.append((reference_name, REFERENCE))
    sheet = Sheet(view, [key, view.colour], x.title, [view.labels(title)], legend, (x.width, 1.9))
    ranges = shared_ranges(sheet.panels, extent)
    # Series of a grid key or of estimands have references of their own.
    is_shared = view.colour in ("estimator", "scenario", key)
    for panel, (axes,) in sheet:
        x.apply(axes)
        scale(axes, ranges[panel.scale])
        lines = [panel.rows] if is_shared else [rows for _, _, rows in view.series(panel.rows)]
        for rows in lines:
            _reference(axes, x, x.at(rows[key]), reference_values(rows))
        for name, style, rows in view.series(panel.rows):
            points_with_bars(axes, x.at(rows[key], name), limits(rows), style, joined=x.continuous)
    return sheet.finish(BARS)


def _reference(axes: Axes, x: Horizontal, places: np.ndarray, values: np.ndarray) -> None:
    options = REFERENCE.options(linewidth=0.8)
    points = np.unique(np.column_stack([places, values])[np.isfinite(values)], axis=0)
    places, values = points.T
    if len(np.unique(places)) < len(places) or len(np.unique(values)) == 1:  # one line for each level or constant
        for value in np.unique(values):
            axes.axhline(value, **options)
    elif x.continuous:
        axes.plot(places, values, **options)
    else:
        segments(axes, (places - 0.45, places + 0.45), (values, values), **options)


def _wilson(rows: pd.DataFrame, measure: str = "coverage") -> np.ndarray:
    """Wilson's interval, which stays in [0, 1] and has a width even when every replicate covers."""
    share, weight = rows[measure], Z**2 / rows["intervals"]
    centre, half = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return np.array([(centre - half) / (1 + weight), share, (centre + half) / (1 + weight)])


def _tamed(rows: pd.DataFrame, limits: np.ndarray, robust: str) -> np.ndarray:
    return np.where(wild(rows["sd"], rows["mad"]), rows[robust], limits)
