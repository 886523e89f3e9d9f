"""A standard deviation against n on log-log axes, with its fitted rate."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.drawing import interval, points_with_bars, wild
from simstudy_tmle.reporting.figures.panels import Panel, shared_ranges
from simstudy_tmle.reporting.figures.scales import Horizontal, inches_across, vertical
from simstudy_tmle.reporting.figures.style import CHARACTER, SMALL
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.rounding import label, shortened, with_error

LINE = 0.078  # The height of a line of text, as a share of the panel's.


def visible(rows: pd.DataFrame, size: pd.Series | np.ndarray) -> np.ndarray:
    """False where a size is zero but for rounding or a solver's tolerance, which a log axis would blow up."""
    mad, sd = rows["mad"].to_numpy(), rows["sd"].to_numpy()
    return np.asarray(size) > 1e-6 * np.nan_to_num(np.where(mad > 0, mad, sd))


def scale_setting(rows: pd.DataFrame, column: str, values: np.ndarray) -> np.ndarray:
    """Values that grow with a column's SD, shrunk to match its interquartile range where the SD is wild."""
    sd, iqr = rows[f"{column}_sd"], rows[f"{column}_iqr"]
    return values * np.where(wild(sd, iqr), iqr / sd, 1)


def fit_rate(n: np.ndarray, sd: np.ndarray, error: np.ndarray) -> tuple[float, float, float]:
    """Intercept, slope and the slope's Monte Carlo error. Sample sizes have independent replicates."""
    centred = np.log(n) - np.log(n).mean()
    weights = centred / (centred @ centred)
    slope = weights @ np.log(sd)
    return np.log(sd).mean() - slope * np.log(n).mean(), slope, np.sqrt(weights**2 @ (error / sd) ** 2)


class Rates:
    def __init__(self, view: View, panels: list[Panel], column: str) -> None:
        self.x = Horizontal.of(view, "n").without_shifts()
        self._view, self._column, self._measure = view, column, f"{column}_sd"
        self._ranges = shared_ranges(panels, lambda rows: scale_setting(rows, column, self._limits(rows)))
        # Small samples steepen a slope, so the larger ones get their own where there is room.
        self._two_slopes = len(view.names) <= 2 and len(self.x.values) >= 4
        text_columns = 2 if len(view.names) > 2 and self.x.width > 3.5 and not view.choices.width else 1
        self._text_lines = math.ceil(len(view.names) / text_columns) * (1 + self._two_slopes)

    def draw(self, axes: Axes, panel: Panel) -> None:
        self.x.apply(axes)
        text_share = min(LINE * self._text_lines + 0.04, 0.6)
        vertical(axes, self._ranges[panel.scale], log=True, below=text_share / (1 - text_share))
        lines = []
        for name, style, rows in self._view.series(panel.rows):
            shown = rows[visible(rows, rows[self._measure])].sort_values("n")
            points_with_bars(axes, self.x.at(shown["n"], name), self._limits(shown), style, joined=False)
            is_zero = shown.empty and rows[self._measure].notna().any()
            prefix = f"{shortened(self._view.name(name), 16)}: " * (len(self._view.names) > 1)
            texts = ["zero"] if is_zero else self._draw_fit(axes, shown, style.colour)
            lines += [(prefix + text, style.colour) for text in texts]
        for index, (text, colour) in enumerate(lines):
            self._write(axes, index, text, colour)

    def _limits(self, rows: pd.DataFrame) -> np.ndarray:
        return np.where(visible(rows, rows[self._measure]), interval(rows, self._measure, log=True), np.nan)

    def _draw_fit(self, axes: Axes, rows: pd.DataFrame, colour: str) -> list[str]:
        is_wild = wild(rows[self._measure], rows[f"{self._column}_iqr"])
        points = rows[["n", self._measure, f"{self._measure}_mcse"]].to_numpy(dtype=float)[~is_wild]
        star = "*" if is_wild.any() and len(rows) > 1 else ""
        if star:
            self._view.notes.append("* A slope leaves out the SDs that are over 10 interquartile ranges.")
        if len(points) < 2:
            return ["no slope*"] if star else []
        intercept, slope, error = fit_rate(*points.T)
        ends = points[[0, -1], 0]
        axes.plot(self.x.at(ends), np.exp(intercept) * ends**slope, color=colour, linewidth=0.9)
        texts = [f"slope {_slope_text(slope, error)}"]
        if self._two_slopes and len(points) >= 4:
            larger = points[(len(points) - 1) // 2 :]
            texts.append(f"for n ≥ {label(larger[0, 0])}, {_slope_text(*fit_rate(*larger.T)[1:])}")
        return [text + star for text in texts]

    def _write(self, axes: Axes, index: int, text: str, colour: str) -> None:
        column, line = divmod(index, self._text_lines)
        height = min(LINE, 0.56 / self._text_lines)
        place = 0.02 + column / 2, 0.03 + height * (self._text_lines - 1 - line)
        size = min(SMALL * height / LINE, inches_across(axes) / (CHARACTER * len(text)))
        axes.text(*place, text, transform=axes.transAxes, fontsize=size, color=colour, parse_math=False)


def _slope_text(slope: float, error: float) -> str:
    return "{} ({})".format(*with_error(slope, error)).replace("-", "−")
