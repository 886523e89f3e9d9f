"""Coverage, power, bias and SD against a grid key."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.drawing import BARS, Z, interval, points_with_bars, segments, wild
from simstudy_tmle.reporting.figures.scales import Horizontal, vertical
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import REFERENCE
from simstudy_tmle.reporting.figures.view import View, shared_ranges
from simstudy_tmle.reporting.tables.contents import sharpened, truth_is_null

Values = Callable[[pd.DataFrame], np.ndarray]


def coverage(view: View) -> StudyFigure:
    def extent(rows: pd.DataFrame) -> np.ndarray:
        return np.vstack([_wilson(rows), rows["level"]])

    return _against_key(view, "coverage", _wilson, extent, ("nominal", lambda rows: rows["level"].to_numpy()))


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

    return _against_key(view, "share that rejects the null", limits, extent, ("nominal type I error", size))


def bias(view: View) -> StudyFigure:
    view.rows = view.rows.copy()
    if (is_sharp := sharpened(view.results, view.rows, "bias")).any():
        extent_of_it = "" if is_sharp.all() else f" in {is_sharp.sum()} of the {len(is_sharp)} cells"
        view.notes.append(f"The bias is bias_sharp, estimated with control variates{extent_of_it}.")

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

    return _against_key(view, "SD of the estimates", limits, extent, ("efficiency bound", bound), log)


def _against_key(
    view: View, title: str, limits: Values, extent: Values, reference: tuple[str, Values], log: bool = False
) -> StudyFigure:
    key = view.horizontal_key()
    x = Horizontal(view.rows[key], view.estimators)
    if log:
        x = x.without_shifts()
    reference_name, reference_values = reference
    legend = view.legend + [(reference_name, REFERENCE)] * bool(np.isfinite(reference_values(view.rows)).any())
    sheet = Sheet(view, [key, "estimator"], key, [title], legend, (x.width, 1.9))
    ranges = shared_ranges(sheet.panels, extent)
    for panel, (axes,) in sheet:
        x.apply(axes)
        vertical(axes, ranges[panel.estimand], log)
        _reference(axes, x, x.at(panel.rows[key]), reference_values(panel.rows))
        for name, style, rows in view.series(panel):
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
