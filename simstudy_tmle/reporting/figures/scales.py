"""Axes: where a key's values stand, and ticks that are plain numbers."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator

from simstudy_tmle.reporting.figures.view import Range
from simstudy_tmle.reporting.tables.rounding import label, shortened, significant

CHARACTERS_PER_INCH = 13


class Horizontal:
    """A key on the horizontal axis, with the estimators side by side at each of its values.

    Numbers stand at their value, on a log axis if they span a wide range; with `evenly`, and for text, at equal steps.
    """

    def __init__(self, values: pd.Series, estimators: list[str], evenly: bool = False) -> None:
        numeric = pd.api.types.is_numeric_dtype(values)
        self.title = str(values.name)
        self.values = pd.Index(np.sort(values.dropna().unique()) if numeric else values.unique())
        self.continuous = numeric and not evenly and len(self.values) > 1
        self.log = (
            self.continuous and self.values[0] > 0 and (self.title == "n" or self.values[-1] > 20 * self.values[0])
        )
        self._places = (
            self.values.to_numpy(dtype=float) if self.continuous else np.arange(len(self.values), dtype=float)
        )
        if self.log:
            self._places = np.log(self._places)
        self._step = float(np.median(np.diff(self._places))) if len(self.values) > 1 else 1.0
        share = min(0.07, 0.45 / len(estimators)) if self.continuous else 0.8 / len(estimators)
        self.slot = share * self._step
        self._shifts = {name: (index - (len(estimators) - 1) / 2) * self.slot for index, name in enumerate(estimators)}
        self._texts = [shortened(label(value), 22) for value in self.values]
        # Text cannot be inferred from its neighbours, so it gets the room for every label.
        text_width = 0 if numeric else len(self.values) * (max(map(len, self._texts)) + 1) / CHARACTERS_PER_INCH
        self.width = float(np.clip(max(text_width, 0.09 * len(self.values) * max(len(estimators), 2)), 2.4, 5.6))

    def without_shifts(self) -> Horizontal:
        """For a steep curve, on which a point moved sideways would seem to lie above or below it."""
        if self.continuous:
            self._shifts = dict.fromkeys(self._shifts, 0.0)
        return self

    def at(self, values: pd.Series, estimator: str | None = None) -> np.ndarray:
        places = self._places[self.values.get_indexer(values)] + (0 if estimator is None else self._shifts[estimator])
        return self._unscaled(places)

    def apply(self, axes: Axes) -> None:
        if self.log:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        margin = self._step * (0.35 if self.continuous else 0.55)
        limits = np.array([self._places[0] - margin, self._places[-1] + margin])
        shown = self._ticks_that_fit(limits[1] - limits[0])
        texts = [self._texts[index].replace("$", r"\$") for index in shown]
        axes.set_xticks(self._unscaled(self._places[shown]), texts)
        axes.set_xlim(*self._unscaled(limits))

    def _unscaled(self, places: np.ndarray) -> np.ndarray:
        return np.exp(places) if self.log else places

    def _ticks_that_fit(self, span: float) -> list[int]:
        room = [(len(text) + 0.6) / 2 / CHARACTERS_PER_INCH / self.width * span for text in self._texts]
        shown = [len(self._texts) - 1]
        for index in reversed(range(len(self._texts) - 1)):
            if self._places[shown[-1]] - self._places[index] >= room[index] + room[shown[-1]]:
                shown.append(index)
        return shown[::-1]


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
