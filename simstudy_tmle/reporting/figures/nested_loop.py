"""Every setting of a large grid along one axis, with the keys' values as steps (Rücker and Schwarzer, 2014)."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.figures.drawing import usual_range
from simstudy_tmle.reporting.figures.measures import sharpen_bias
from simstudy_tmle.reporting.figures.panels import Range, shared_ranges
from simstudy_tmle.reporting.figures.scales import LETTER, coverage_axis, inches_across, vertical
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import GRID, INK, MUTED, REFERENCE, SMALL, Style
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.contents import chosen_measures
from simstudy_tmle.reporting.tables.layout import positions, title
from simstudy_tmle.reporting.tables.rounding import shortened

USUAL_MEASURES = ("bias", "sd", "coverage")
SPREADS = ("sd", "model_se", "mse", "rmse", "mad", "ci_width")  # these get a log axis
MOST_MARKERS = 40


def nested_loop(view: View) -> StudyFigure:
    measures = _measures(view)
    keys = [key for key in view.varying() if key not in ("estimand", view.colour, *view.placed)]
    settings, place = positions(view.rows, keys)
    places = pd.Series(place, view.rows.index)
    titles = [view.labels.texts.get(name, title(name)) for name in measures]
    size = float(np.clip(0.07 * len(settings), 5.5, 11)), 1.5
    sheet = Sheet(view, [*keys, view.colour], "", [*titles, ""], view.legend(), size, most=6)
    ranges = {name: shared_ranges(sheet.panels, partial(_extent, measure=name)) for name in measures}
    starts = [index for index in range(1, len(settings)) if settings[index][0] != settings[index - 1][0]]
    for panel, (*layers, steps) in sheet:
        for axes in (*layers, steps):
            axes.set(xlim=(0, len(settings)), xticks=[])
            if len(keys) > 1:
                for start in starts:
                    axes.axvline(start, color=GRID, linewidth=0.9, zorder=0)
        for name, axes in zip(measures, layers, strict=True):
            _scale(axes, name, ranges[name][panel.scale], panel.rows, view)
            for _, style, rows in view.series(panel.rows):
                values = np.full(len(settings), np.nan)
                values[places[rows.index]] = rows[name]
                _draw_series(axes, values, style, view)
        _draw_keys(steps, view, keys, settings)
    return sheet.finish("Each step is one setting. The bottom lines rise through each key's values.")


def _measures(view: View) -> list[str]:
    if asked := chosen_measures(view.results, view.choices.measures):
        for name in asked:
            if not pd.api.types.is_numeric_dtype(view.rows[name]):
                raise InputError(f"'{name}' is not a number, so it cannot be drawn")
        return asked
    sharpen_bias(view)
    return [name for name in USUAL_MEASURES if view.rows[name].notna().any()]


def _extent(rows: pd.DataFrame, measure: str) -> np.ndarray:
    values = rows[measure].to_numpy(dtype=float)
    if measure.endswith("coverage"):
        return np.append(values, rows["level"])
    if measure in SPREADS:
        return values[values > 0]
    # A median bias is never wild, so the scale holds at least those.
    typical = rows["median_bias"] if measure == "bias" else []
    return np.append(usual_range(values), typical)


def _scale(axes: Axes, measure: str, limits: Range, rows: pd.DataFrame, view: View) -> None:
    references = [0.0] if "bias" in measure else []
    if measure.endswith("coverage"):
        coverage_axis(axes, limits, view)
        references = rows["level"].unique().tolist()
    else:
        vertical(axes, limits, log=measure in SPREADS)
    for value in references:
        axes.axhline(value, **REFERENCE.options(linewidth=0.7, zorder=3))


def _draw_series(axes: Axes, values: np.ndarray, style: Style, view: View) -> None:
    """Steps, with the series' marker on some of them so that it can be told in grey."""
    bottom, top = axes.get_ylim()
    if ((values < bottom) | (values > top)).any():
        view.notes.append("A step at the edge is off the scale.")
    values = values.clip(bottom, top)
    edges = np.repeat(np.arange(len(values) + 1), 2)[1:-1]
    axes.plot(edges, np.repeat(values, 2), color=style.colour, linewidth=0.9)
    every = -(-len(values) // MOST_MARKERS)
    marked = np.arange(len(axes.lines) // 2 % every, len(values), every)
    axes.plot(marked + 0.5, values[marked], **style.options(linestyle="none", markersize=2.8))


def _draw_keys(axes: Axes, view: View, keys: list[str], settings: list[tuple[object, ...]]) -> None:
    axes.set_axis_off()
    axes.set_ylim(max(len(keys), 3), 0)
    edges = np.repeat(np.arange(len(settings) + 1), 2)[1:-1]
    for index, key in enumerate(keys):
        codes, values = pd.factorize(pd.Series([setting[index] for setting in settings]))
        heights = index + 0.92 - 0.42 * codes / max(len(values) - 1, 1)
        axes.plot(edges, np.repeat(heights, 2), color=MUTED, linewidth=0.8)
        text = f"{view.labels(key)}: {', '.join(map(view.labels, values))}"
        size = SMALL * min(1, 4.5 / len(keys))
        text = shortened(text, int(inches_across(axes) / LETTER * SMALL / size))
        axes.text(0, index + 0.36, text, fontsize=size, color=INK, va="baseline", parse_math=False)
