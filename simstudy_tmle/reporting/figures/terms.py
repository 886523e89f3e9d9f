"""How the terms of the error, and the gap between influence functions, change with n."""

from __future__ import annotations

import textwrap
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.clouds import Clouds
from simstudy_tmle.reporting.figures.drawing import BARS, interval, points, points_with_bars
from simstudy_tmle.reporting.figures.panels import Panel, shared_ranges
from simstudy_tmle.reporting.figures.rates import Rates, scale_setting, visible
from simstudy_tmle.reporting.figures.scales import LETTER, Horizontal, inches_across, vertical
from simstudy_tmle.reporting.figures.sheet import Mathematics, Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import MUTED, REFERENCE, SMALL, Style
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.summary.estimates import Estimates

TERM_STYLES = {
    "linear_term": Style("#000000", "o", "--"),
    "interaction": Style("#AA3377", "s"),
    "remainder": Style("#228833", "^", "-."),
    "plugin_bias": Style("#B8A62E", "D"),
    "remainder_left": Style("#4477AA", "v", ":"),
}
SLOPES = "Slopes are least-squares fits of log SD on log n, with Monte Carlo errors in parentheses."


def vanishing(view: View) -> StudyFigure:
    titles = [Mathematics(r"$(P_n - P_0)(\hat\varphi - \varphi_0)$"), "SD", Mathematics(r"$\sqrt{n}\,\times$ SD")]
    sheet, clouds, rates = _clouds_and_rates(view, "interaction", titles, [("linear term", REFERENCE)])

    def extent(rows: pd.DataFrame) -> np.ndarray:
        linear = rows["linear_term_root_n_sd"].where(rows["linear_term_sd"] > 0)
        return np.vstack([scale_setting(rows, "interaction", _scaled_sd(rows)), linear])

    ranges = shared_ranges(sheet.panels, extent)
    for panel, (top, middle, bottom) in sheet:
        clouds.draw(top, panel)
        rates.draw(middle, panel)
        rates.x.apply(bottom)
        vertical(bottom, ranges[panel.scale], log=True)
        _draw_scaled_sds(bottom, view, panel, rates.x)
        _note_hidden_lines(view, panel)
    return sheet.finish(
        "Each dot is a replicate. The term is negligible only if √n × SD falls to 0 and does not level off.",
        SLOPES,
        BARS,
    )


def influence(view: View) -> StudyFigure:
    titles = [Mathematics(r"leave-one-out $-\ \varphi_0$"), "SD of the gap"]
    sheet, clouds, rates = _clouds_and_rates(view, "influence_gap", titles)
    for panel, (top, bottom) in sheet:
        clouds.draw(top, panel)
        rates.draw(bottom, panel)
    return sheet.finish(
        "Each dot is a replicate's leave-one-out influence minus the efficient one, at one random row.",
        SLOPES,
        BARS,
    )


def decomposition(view: View) -> StudyFigure:
    terms = [term for term in TERM_STYLES if f"{term}_mean" in view.rows]
    key = "n" if view.rows["n"].nunique() > 1 else "estimator"
    x = Horizontal(view.rows[key], [] if key == "n" else terms, view.labels)
    legend = [(term.replace("_", " "), TERM_STYLES[term]) for term in terms]
    sheet = Sheet(view, [key], x.title, ["root mean square"], legend, (x.width, 1.9), most=32)
    ranges = shared_ranges(sheet.panels, lambda rows: [scale_setting(rows, term, _size(rows, term)) for term in terms])
    for panel, (axes,) in sheet:
        x.apply(axes)
        vertical(axes, ranges[panel.scale], log=True, below=0.15)
        zero = []
        for term in terms:
            places = x.at(panel.rows[key], term)
            points(axes, places, size := _size(panel.rows, term), TERM_STYLES[term], joined=key == "n")
            if np.isnan(size).all() and panel.rows[f"{term}_mean"].notna().any():
                zero.append(term.replace("_", " "))
        if zero:
            text = textwrap.fill(f"zero: {', '.join(zero)}", int(inches_across(axes) / LETTER))
            axes.text(0.03, 0.03, text, transform=axes.transAxes, fontsize=SMALL, color=MUTED)
    return sheet.finish(
        "A term's root mean square holds both its mean and its spread. A term that is zero has no mark."
    )


def _clouds_and_rates(
    view: View, column: str, titles: list[str], legend: list[tuple[str, Style]] | None = None
) -> tuple[Sheet, Clouds, Rates]:
    x = Horizontal.of(view, "n", evenly=True)
    legend = view.legend() + (legend or [])
    sheet = Sheet(view, ["n", view.colour], x.title, titles, legend, (x.width, 1.6), most=12, own_scale=True)
    clouds = Clouds(view, x, Estimates(view.results.groups).kept(column))
    return sheet, clouds, Rates(view, sheet.panels, column)


def _draw_scaled_sds(axes: Axes, view: View, panel: Panel, x: Horizontal) -> None:
    # The estimators share the linear term, but for their failed replicates.
    linear = panel.rows.sort_values(["n", "failed"]).dropna(subset="linear_term_sd").drop_duplicates("n")
    line = REFERENCE.options(marker="_" if len(linear) == 1 else "none", markersize=40)
    axes.plot(x.at(linear["n"]), linear["linear_term_root_n_sd"], **line)
    for name, style, rows in view.series(panel.rows):
        points_with_bars(axes, x.at(rows["n"], name), _scaled_sd(rows), style)


def _note_hidden_lines(view: View, panel: Panel) -> None:
    lines = {name: rows["interaction_sd"].to_numpy() for name, _, rows in view.series(panel.rows)}
    for (first, under), (second, over) in combinations(lines.items(), 2):
        if under.shape == over.shape and np.allclose(under, over, rtol=1e-3, atol=0):
            view.notes.append(f"{view.name(second)} hides {view.name(first)} where their interactions are equal.")
            return


def _scaled_sd(rows: pd.DataFrame) -> np.ndarray:
    return np.where(visible(rows, rows["interaction_sd"]), interval(rows, "interaction_root_n_sd", log=True), np.nan)


def _size(rows: pd.DataFrame, term: str) -> np.ndarray:
    mean, sd, count = (rows[name].to_numpy() for name in (f"{term}_mean", f"{term}_sd", "replicates"))
    size = np.hypot(mean, np.nan_to_num(sd) * np.sqrt(1 - 1 / count.clip(1)))
    return np.where(visible(rows, size), size, np.nan)
