"""One value per replicate, drawn for each estimator at each value of a grid key."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from simstudy_tmle.reporting.figures.drawing import MOST_POINTS, cloud, usual_range
from simstudy_tmle.reporting.figures.panels import Panel
from simstudy_tmle.reporting.figures.scales import Horizontal, vertical
from simstudy_tmle.reporting.figures.style import MUTED, REFERENCE, Style
from simstudy_tmle.reporting.figures.view import View


class Clouds:
    """`values` is a column arranged by group, and `x` an axis with equal steps. Each panel has its own scale."""

    def __init__(self, view: View, x: Horizontal, values: np.ndarray) -> None:
        self._view, self._x, self._values = view, x, values

    def draw(self, axes: Axes, panel: Panel) -> None:
        self._prepare(axes, panel)
        for place, values, style in self._series(panel):
            cloud(axes, place, self._x.slot, values, style)
        if panel.rows["replicates"].max() > MOST_POINTS:
            self._view.notes.append(f"A cloud shows its first {MOST_POINTS:,} replicates.")

    def draw_boxes(self, axes: Axes, panel: Panel) -> None:
        self._prepare(axes, panel)
        for place, values, style in self._series(panel):
            low, first, median, third, high = np.quantile(values, [0.025, 0.25, 0.5, 0.75, 0.975])
            bottom, top = axes.get_ylim()
            outer = (values < max(low, bottom)) | (values > min(high, top))
            cloud(axes, place, min(self._x.slot / 2, 0.1), values[outer], style)
            axes.plot([place] * 2, [low, high], color=style.colour, linewidth=1)
            axes.plot([place] * 2, [first, third], color=style.colour, linewidth=4.5, solid_capstyle="butt")
            axes.plot([place], [median], **style.options(), markerfacecolor="white", markeredgewidth=0.8)

    def _prepare(self, axes: Axes, panel: Panel) -> None:
        self._x.apply(axes)
        ranges = np.array([usual_range(self._of(group)) for group in panel.rows.index])
        vertical(axes, (ranges.min(), ranges.max()))
        axes.axhline(0, **REFERENCE.options(linestyle="-", color=MUTED, linewidth=0.5, zorder=1))

    def _series(self, panel: Panel) -> Iterator[tuple[float, np.ndarray, Style]]:
        for name, style, rows in self._view.series(panel.rows):
            for group, place in zip(rows.index, self._x.at(rows[self._x.key], name), strict=True):
                if (values := self._of(group)).size:
                    yield place, values, style

    def _of(self, group: int) -> np.ndarray:
        values = self._values[self._view.results.groups.slice(group)]
        return values[~np.isnan(values)]
