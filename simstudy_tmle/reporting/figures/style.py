"""Colours and markers. Each series differs in marker as well as colour, so that figures can be printed in grey."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

# The colour-blind safe palette of Okabe and Ito without its yellow, then three of Tol's muted colours.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444"),
    *("#332288", "#882255", "#999933"),
)
MARKERS = "osD^vPX<>p*"
# Estimators with these names look the same in every study.
USUAL_ESTIMATORS = ("aipw", "tmle", "gcomp", "drtmle", "ipw", "naive", "plugin")

INK = "#222222"
MUTED = "#555555"
GRID = "#E8E8E8"
SMALL, NORMAL, LARGE = 7.5, 8.5, 11
CHARACTER = 0.58 / 72  # The mean width of a character in inches, per point of font size.


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = "none"
    line: str = "-"

    def options(self, **changes: Any) -> dict[str, Any]:
        sizes = {"markersize": 4, "linewidth": 1.1}
        return {"color": self.colour, "marker": self.marker, "linestyle": self.line, **sizes, **changes}


REFERENCE = Style("#000000", line="--")


def series_styles(names: Sequence[Any]) -> dict[Any, Style]:
    slots = {name: USUAL_ESTIMATORS.index(name) for name in names if name in USUAL_ESTIMATORS}
    taken = set(slots.values())
    free = (slot for slot in count() if slot not in taken)
    slots |= {name: next(free) for name in names if name not in slots}
    return {name: Style(COLOURS[slot % len(COLOURS)], MARKERS[slot % len(MARKERS)]) for name, slot in slots.items()}
