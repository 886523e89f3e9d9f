"""A figure's panels in a grid, in which each row and each column means one thing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.layout import positions
from simstudy_tmle.reporting.tables.rounding import label

Range = tuple[float, float]
Scale = tuple[str, ...]


@dataclass(frozen=True)
class Panel:
    """`title` names its column, and `heading` its row."""

    rows: pd.DataFrame
    row: int
    column: int
    title: str
    heading: str = ""

    @property
    def scale(self) -> Scale:
        """Panels of the same estimands share a vertical scale."""
        return tuple(self.rows["estimand"].unique())


def panels_of(view: View, inside: Sequence[str], most: int, across: int) -> list[Panel]:
    """One for each combination of the keys that are not shown `inside` a panel. `across` is how many fit in a row."""
    for key in set(view.placed) & set(inside) - {view.colour}:
        raise InputError(f"'{key}' is on this figure's horizontal axis, so it cannot make rows or columns")
    keys = [key for key in view.varying() if key not in inside or key in view.placed]
    if "n" in keys:
        _keep_sizes_that_fit(view, keys, most)
        keys = [key for key in keys if key in view.varying()]
    cells, place = positions(view.rows, keys)
    if len(cells) > most:
        view.notes.append(f"Only the first {most} of {len(cells):,} panels are drawn; a nested-loop plot has room.")
    rows = view.rows[np.less(place, most)]
    column_keys = _column_keys(view, rows, keys, across)
    if column_keys is None:
        return _wrapped(view, rows, keys, across)
    row_keys = [key for key in dict.fromkeys([*view.row_keys, *keys]) if key in keys and key not in column_keys]
    places = np.column_stack([positions(rows, row_keys)[1], positions(rows, column_keys)[1]])
    panels = []
    for row, column in np.unique(places, axis=0).tolist():
        members = rows[(places == (row, column)).all(axis=1)]
        panels.append(Panel(members, row, column, view.heading(column_keys, members), view.heading(row_keys, members)))
    return panels


def _column_keys(view: View, rows: pd.DataFrame, keys: list[str], across: int) -> list[str] | None:
    """Those that were chosen, or else those that fill a row best. None if one key has more values than fit."""
    if view.column_keys:
        return [key for key in view.column_keys if key in keys]
    free = [key for key in keys if key not in view.row_keys]
    if view.row_keys:
        return free

    def count(subset: Sequence[str]) -> int:
        return len(rows.drop_duplicates(list(subset))) if subset else 1

    if len(keys) == 1 and count(keys) > across:
        return None
    # Estimands go down where they can, so that a row has one scale.
    subsets = [subset for size in range(3) for subset in combinations(free, size) if count(subset) <= across]
    return list(max(subsets, key=lambda each: (bool(each), "estimand" not in each, len(each) == 1, count(each))))


def _wrapped(view: View, rows: pd.DataFrame, keys: list[str], across: int) -> list[Panel]:
    """The values of one key, in rows of equal length as far as may be."""
    cells, place = positions(rows, keys)
    length = math.ceil(len(cells) / math.ceil(len(cells) / across))
    members = [rows[np.equal(place, index)] for index in range(len(cells))]
    return [Panel(each, *divmod(index, length), view.heading(keys, each)) for index, each in enumerate(members)]


def _keep_sizes_that_fit(view: View, keys: list[str], most: int) -> None:
    sizes = sorted(view.rows["n"].unique())
    for kept in (sizes, [sizes[0], sizes[-1]], sizes[-1:]):
        rows = view.rows[view.rows["n"].isin(kept)]
        if len(rows.drop_duplicates(keys)) <= most:
            break
    if len(rows) < len(view.rows):
        view.notes.append(f"The panels are those for n = {' and '.join(map(label, kept))} only.")
    view.rows = rows


def shared_ranges(panels: list[Panel], values: Callable[[pd.DataFrame], object]) -> dict[Scale, Range]:
    """For each scale, the range of some values over all its panels, which can then be compared by eye."""
    sharing = defaultdict(list)
    for panel in panels:
        sharing[panel.scale].append(panel.rows)
    ranges = {}
    for scale, rows in sharing.items():
        numbers = np.asarray(values(pd.concat(rows)), dtype=float)
        finite = numbers[np.isfinite(numbers)]
        ranges[scale] = (finite.min(), finite.max()) if finite.size else (1.0, 1.0)
    return ranges
