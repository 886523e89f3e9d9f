"""Marks that several figures share. Nothing falls outside a panel without a sign at its edge."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.panels import Range
from simstudy_tmle.reporting.figures.scales import number_text
from simstudy_tmle.reporting.figures.style import SMALL, Style

Z = 1.96
FENCE = 8  # In interquartile ranges from the quartiles: 11.5 SDs from the mean of a normal law.
MOST_POINTS = 10_000
OFF_SCALE = "off-scale"
BARS = "Bars are 95% Monte Carlo intervals."


def interval(rows: pd.DataFrame, measure: str, log: bool = False) -> np.ndarray:
    """Lower limit, value and upper limit, one column per row. With `log`, it is symmetric on a log axis."""
    value = rows[measure].to_numpy()
    margins = np.outer([-Z, 0, Z], np.nan_to_num(rows[f"{measure}_mcse"].to_numpy()))
    if not log:
        return value + margins
    value = np.where(value > 0, value, np.nan)
    return value * np.exp(margins / value)


def wild(sd: pd.Series, robust_spread: pd.Series) -> np.ndarray:
    """True where an SD comes from a few enormous replicates, so that it must not set the scale for all."""
    return (sd.to_numpy() > 10 * robust_spread.to_numpy()) & (robust_spread.to_numpy() > 0)


def segments(axes: Axes, x: tuple[Any, Any], y: tuple[Any, Any], **options: Any) -> None:
    """Many separate segments as one line with gaps, which is far quicker to draw."""
    coordinates = (np.column_stack([*ends, np.full(len(ends[0]), np.nan)]).ravel() for ends in (x, y))
    axes.plot(*coordinates, solid_capstyle="butt", **options)


def points(axes: Axes, x: np.ndarray, values: np.ndarray, style: Style, joined: bool = True) -> None:
    order = np.argsort(x)
    x, values = x[order], values[order]
    outside = _outside(axes, values)
    axes.plot(x, np.where(outside, np.nan, values), **style.options(linestyle=style.line if joined else "none"))
    for place, value in zip(x[outside], values[outside], strict=True):
        _off_scale(axes, place, bool(value > axes.get_ylim()[1]), number_text(value, 2), style)


def points_with_bars(axes: Axes, x: np.ndarray, limits: np.ndarray, style: Style, joined: bool = True) -> None:
    low, values, high = limits
    inside = ~_outside(axes, values)
    segments(axes, (x[inside], x[inside]), (low[inside], high[inside]), color=style.colour, linewidth=0.9)
    points(axes, x, values, style, joined)


def cloud(axes: Axes, x: float, width: float, values: np.ndarray, style: Style) -> None:
    """Replicates as dots, spread sideways by the golden ratio so that the picture needs no random numbers."""
    bottom, top = axes.get_ylim()
    for above, beyond in ((True, values[values > top]), (False, values[values < bottom])):
        if beyond.size:
            farthest = number_text(beyond.max() if above else beyond.min(), 2)
            _off_scale(
                axes, x, above, farthest if beyond.size == 1 else f"{farthest} and {beyond.size - 1:,} more", style
            )
    inside = values[(values >= bottom) & (values <= top)][:MOST_POINTS]
    sideways = (np.arange(len(inside)) * 0.6180339887 + 0.5) % 1 - 0.5
    opacity = float(np.clip(8 / np.sqrt(len(inside) + 1), 0.15, 0.7))
    dots = style.options(marker="o", markersize=1.8, markeredgewidth=0, linestyle="none", alpha=opacity)
    axes.plot(x + 0.8 * width * sideways, inside, rasterized=True, **dots)


def usual_range(values: np.ndarray) -> Range:
    """That of the values and zero, without the wild ones that would squeeze the others into a line."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 0.0
    first, third = np.quantile(values, [0.25, 0.75])
    reach = FENCE * (third - first) or np.inf
    usual = values[(values >= first - reach) & (values <= third + reach)]
    return min(usual.min(), 0), max(usual.max(), 0)


def _outside(axes: Axes, values: np.ndarray) -> np.ndarray:
    bottom, top = axes.get_ylim()
    return (values < bottom) | (values > top)


def _off_scale(axes: Axes, x: float, above: bool, text: str, style: Style) -> None:
    edge = axes.get_ylim()[above]
    earlier = sum(getattr(other, "xy", None) == (x, edge) for other in axes.texts)  # so that none hides another
    axes.plot([x], [edge], marker="v^"[above], markersize=5, color=style.colour, markerfacecolor="white", clip_on=False)
    axes.annotate(
        text,
        (x, edge),
        (9 * earlier, -5 if above else 5),
        textcoords="offset points",
        ha="center",
        va="top" if above else "bottom",
        rotation=90,
        fontsize=SMALL - 1,
        color=style.colour,
        bbox={"color": "white", "alpha": 0.8, "pad": 0.5},
        gid=OFF_SCALE,
        annotation_clip=False,
    )
