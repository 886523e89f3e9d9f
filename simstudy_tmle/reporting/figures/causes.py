"""Each cell's coverage less its nominal level, as a stack of what bias, the standard error and the shape cost."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection

from simstudy_tmle.reporting.figures.drawing import points
from simstudy_tmle.reporting.figures.panels import shared_ranges
from simstudy_tmle.reporting.figures.scales import Horizontal, vertical
from simstudy_tmle.reporting.figures.sheet import Sheet, StudyFigure
from simstudy_tmle.reporting.figures.style import INK, Style
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.summary.causes import PARTS

FILLS = {"due to bias": "#CC6677", "due to the standard error": "#88CCEE", "due to shape": "#DDCC77"}
FAINT = 0.35


def causes(view: View) -> StudyFigure:
    key = view.horizontal_key()
    x = Horizontal.of(view, key, evenly=True)
    parts = pd.concat([view.results.measure(name) for name in PARTS], axis=1).fillna(0)
    has_cause = view.results.measure("coverage_cause") != "none"
    markers = {name: Style(INK, view.styles[name].marker, "none") for name in view.names}
    legend = [(text, Style(colour, "s", "none")) for text, colour in FILLS.items()]
    legend += [(text, Style(INK, style.marker, "none")) for text, style in view.legend(key)]
    sheet = Sheet(view, [key, view.colour], x.title, ["coverage − nominal level"], legend, (x.width, 1.9))

    def stacked(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Where each part starts and ends, by (row, part): gains go up from zero, and losses down."""
        sizes = parts.loc[rows.index].to_numpy()
        ends = np.where(sizes > 0, sizes.clip(min=0).cumsum(axis=1), sizes.clip(max=0).cumsum(axis=1))
        return ends - sizes, ends

    ranges = shared_ranges(sheet.panels, lambda rows: np.append(stacked(rows)[1], [-0.02, 0.02]))
    for panel, (axes,) in sheet:
        x.apply(axes)
        vertical(axes, ranges[panel.scale])
        axes.axhline(0, color=INK, linewidth=0.6)
        for name, _, rows in view.series(panel.rows):
            places, (starts, ends) = x.at(rows[key], name), stacked(rows)
            left, right = places - 0.43 * x.slot, places + 0.43 * x.slot
            opacity = np.where(has_cause[rows.index], 1.0, FAINT)
            for start, end, colour in zip(starts.T, ends.T, FILLS.values(), strict=True):
                corners = np.transpose([[left, start], [right, start], [right, end], [left, end]], (2, 0, 1))
                bars = PolyCollection(list(corners), facecolors=[(colour, each) for each in opacity], linewidths=0)
                axes.add_collection(bars, autolim=False)
            points(axes, places, (rows["coverage"] - rows["level"]).to_numpy(), markers[name], joined=False)
    return sheet.finish(
        "The three parts add up to the marker. A bar is faint where coverage is nominal within Monte Carlo error."
    )
