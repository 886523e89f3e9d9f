"""Axes: where a key's values stand, and ticks that are plain numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator, NullLocator

from simstudy_tmle.reporting.figures.panels import Range
from simstudy_tmle.reporting.figures.style import CHARACTER, SMALL
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.labels import Labels
from simstudy_tmle.reporting.tables.rounding import shortened, significant

LETTER = CHARACTER * SMALL  # the width of a tick's character, in inches
STRETCHED_BELOW = 0.75  # a coverage axis that goes lower is stretched near 1
BEYOND_ONE = 1.03  # that axis is the logarithm of the distance from this
STRETCHED = "The coverage axis is stretched near 1."


class Horizontal:
    """A key on the horizontal axis, with the `series` side by side at each of its values.

    Numbers stand at their value, on a log axis if they span a wide range; with `evenly`, and for text, at equal steps.
    """

    def __init__(self, values: pd.Series, series: Sequence[Any], labels: Labels, evenly: bool = False) -> None:
        self._is_numeric = pd.api.types.is_numeric_dtype(values)
        self.key = str(values.name)
        self.title = "" if self.key in ("estimator", "scenario") else labels(self.key)
        self.values = pd.Index(np.sort(values.dropna().unique()) if self._is_numeric else values.unique())
        self.continuous = self._is_numeric and not evenly and len(self.values) > 1
        self.log = self.continuous and self.values[0] > 0 and (self.key == "n" or self.values[-1] > 20 * self.values[0])
        self._places = np.arange(len(self.values), dtype=float)
        if self.continuous:
            self._places = self.values.to_numpy(dtype=float)
        if self.log:
            self._places = np.log(self._places)
        self._step = float(np.median(np.diff(self._places))) if len(self.values) > 1 else 1.0
        count = max(len(series), 1)
        self.slot = self._step * (min(0.07, 0.45 / count) if self.continuous else 0.8 / count)
        self._shifts = {name: (index - (count - 1) / 2) * self.slot for index, name in enumerate(series)}
        self._texts = [shortened(labels(value), 40) for value in self.values]
        room_for_each = 0.09 * max(count, 2 if self._is_numeric else 3)
        self.width = float(np.clip(room_for_each * len(self.values), 2.4, 5.6))

    @classmethod
    def of(cls, view: View, key: str, evenly: bool = False) -> Horizontal:
        """Series that have a place or a panel to themselves need no shifts."""
        series = [] if view.colour in (key, *view.placed) else view.names
        return cls(view.rows[key], series, view.labels, evenly)

    def without_shifts(self) -> Horizontal:
        """For a steep curve, on which a point moved sideways would seem to lie above or below it."""
        if self.continuous:
            self._shifts = {}
        return self

    def at(self, values: pd.Series, series: Any = None) -> np.ndarray:
        return self._unscaled(self._places[self.values.get_indexer(values)] + self._shifts.get(series, 0.0))

    def apply(self, axes: Axes) -> None:
        """Numbers that do not fit are left out. Text cannot be inferred from its neighbours, so it is slanted."""
        if self.log:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        margin = self._step * (0.35 if self.continuous else 0.55)
        limits = np.array([self._places[0] - margin, self._places[-1] + margin])
        inches_per_unit = inches_across(axes) / (limits[1] - limits[0])
        shown = self._ticks_that_fit(inches_per_unit)
        slant: dict[str, Any] = {}
        if not self._is_numeric and len(shown) < len(self._texts):
            shown = list(range(len(self._texts)))
            is_crowded = inches_per_unit < 0.18 or max(map(len, self._texts)) > 16
            slant = {"rotation": 90} if is_crowded else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        texts = [self._texts[index].replace("$", r"\$") for index in shown]
        axes.set_xticks(self._unscaled(self._places[shown]), texts, **slant)
        axes.set_xlim(*self._unscaled(limits))

    def _unscaled(self, places: np.ndarray) -> np.ndarray:
        return np.exp(places) if self.log else places

    def _ticks_that_fit(self, inches_per_unit: float) -> list[int]:
        room = [(len(text) + 1.2) / 2 * LETTER / inches_per_unit for text in self._texts]
        shown = [len(self._texts) - 1]
        for index in reversed(range(len(self._texts) - 1)):
            if self._places[shown[-1]] - self._places[index] >= room[index] + room[shown[-1]]:
                shown.append(index)
        return shown[::-1]


def inches_across(axes: Axes) -> float:
    return float(axes.bbox.width / axes.figure.dpi)


def coverage_axis(axes: Axes, limits: Range, view: View) -> None:
    """One cell near 0 would otherwise leave no room between 0.90 and 0.95."""
    if limits[0] >= STRETCHED_BELOW:
        vertical(axes, limits)
        return

    def forward(share: Any) -> Any:
        return -np.log(BEYOND_ONE - np.minimum(share, 1.02))

    def backward(height: Any) -> Any:
        return BEYOND_ONE - np.exp(-height)

    axes.set_yscale("function", functions=(forward, backward))
    axes.yaxis.set_major_locator(FixedLocator([0, 0.5, 0.8, 0.9, 0.95, 1]))
    axes.yaxis.set_major_formatter(plain_numbers())
    axes.set_ylim(*backward(np.array(padded((forward(limits[0]), forward(limits[1])), 0.05))))
    view.notes.append(STRETCHED)


def padded(limits: Range, below: float = 0.07) -> Range:
    low, high = limits
    span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1
    return low - below * span, high + 0.07 * span


def vertical(axes: Axes, limits: Range, log: bool = False, below: float = 0.07) -> None:
    """`below` is the empty room under the data, as a share of their range."""
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
        low, high = np.exp(padded((np.log(limits[0]) - 0.02, np.log(limits[1]) + 0.02), below))
    else:
        low, high = padded(limits, below)
    axes.yaxis.set_major_locator(_RoundLogLocator() if log else round_ticks(5))
    axes.yaxis.set_major_formatter(plain_numbers())
    axes.set_ylim(low, high)


def round_ticks(most: int) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10])


def plain_numbers() -> FuncFormatter:
    return FuncFormatter(lambda value, _: number_text(value, 6))


def number_text(value: float, digits: int = 3) -> str:
    return significant(value, digits).replace("-", "−")


class _RoundLogLocator(Locator):
    """The finest round numbers of which at most six are in view."""

    def __call__(self) -> list[float]:
        assert self.axis is not None
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        if vmax < 5 * vmin:
            return [tick for tick in round_ticks(5).tick_values(vmin, vmax) if vmin <= tick <= vmax]
        powers = 10.0 ** np.arange(np.floor(np.log10(vmin)), np.ceil(np.log10(vmax)) + 1)
        for multiples in ([1, 2, 5], [1, 3], [1]):
            ticks = [tick for tick in np.outer(powers, multiples).ravel() if vmin <= tick <= vmax]
            if len(ticks) <= 6:
                break
        return ticks[:: -(-len(ticks) // 6)]
