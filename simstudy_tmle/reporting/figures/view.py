"""The part of a study that one figure shows, and its division into panels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.selection import selected
from simstudy_tmle.reporting.figures.style import Style, estimator_styles
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import replicate_count, varying_keys
from simstudy_tmle.reporting.tables.layout import heading, positions
from simstudy_tmle.reporting.tables.rounding import label

if TYPE_CHECKING:
    from simstudy_tmle.core.figure_kinds import Kind

Range = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    """`rows` are rows of the summary, whose index is the number of their group of replicates."""

    title: str
    rows: pd.DataFrame

    @property
    def estimand(self) -> str:
        return self.rows["estimand"].iloc[0]


class View:
    def __init__(self, results: Summarised, kind: Kind, x: str | None, where: Mapping[str, object]) -> None:
        self.results = results
        self.title = kind.title
        summary = results.summary()
        self.styles = estimator_styles(summary["estimator"].unique().tolist())
        self.rows = selected(summary, results.keys, where)
        self._failures = self.rows.groupby("estimator", sort=False)[["failed", "replicates"]].sum()
        self._x = x
        self.notes: list[str] = []
        if x is not None and x not in results.grid_keys:
            raise InputError(unknown("grid key", x, results.grid_keys))
        if (values := results.measure(kind.column)).notna().any():
            self.keep(values[self.rows.index].notna())

    def keep(self, wanted: pd.Series) -> None:
        """Leave out the estimators and estimands that have nothing to show, and say so."""
        if not wanted.any():
            raise InputError("the chosen rows have no values for this figure")
        for key in ("estimator", "estimand"):
            shown = self.rows[key].isin(self.rows.loc[wanted, key])
            if not shown.all():
                self.notes.append(f"No values for {', '.join(map(label, self.rows.loc[~shown, key].unique()))}.")
            self.rows, wanted = self.rows[shown], wanted[shown]

    @property
    def estimators(self) -> list[str]:
        return self.rows["estimator"].unique().tolist()

    @property
    def legend(self) -> list[tuple[str, Style]]:
        return [(label(name), self.styles[name]) for name in self.estimators]

    def horizontal_key(self) -> str:
        """The key asked for; else the numeric grid key with the most values, and n on a tie."""
        counts = {key: self.rows[key].nunique() for key in self.results.grid_keys}
        numeric = {key: pd.api.types.is_numeric_dtype(self.rows[key]) for key in counts}
        return self._x or max(counts, key=lambda key: (counts[key] > 1, numeric[key], counts[key]))

    def fix_horizontal_key(self, key: str | None) -> None:
        if self._x not in (None, key):
            raise InputError(
                f"this figure cannot be drawn against '{self._x}'; `x` is for "
                "coverage, causes, power, bias, sd, estimates"
            )

    def panels(self, inside: Sequence[str], most: int) -> list[Panel]:
        """One for each combination of the keys that are not shown `inside` a panel."""
        keys = [key for key in varying_keys(self.results) if key not in inside and self.rows[key].nunique() > 1]
        if "n" in keys:
            self._keep_sizes_that_fit(keys, most)
            keys = [key for key in keys if self.rows[key].nunique() > 1]
        labels, place = positions(self.rows, keys)
        if len(labels) > most:
            self.notes.append(f"Only the first {most} of {len(labels):,} panels are drawn.")
        members = (self.rows[np.equal(place, index)] for index in range(min(most, len(labels))))
        return [Panel(self._name(keys, rows), rows) for rows in members]

    def series(self, panel: Panel) -> Iterator[tuple[str, Style, pd.DataFrame]]:
        for name, rows in panel.rows.groupby("estimator", sort=False):
            yield name, self.styles[name], rows

    def subtitle(self, inside: Sequence[str]) -> str:
        keys = [key for key in self.results.keys if key not in inside and self.rows[key].nunique() == 1]
        if list(self.results.summary()["scenario"].unique()) == ["default"]:
            keys = [key for key in keys if key != "scenario"]
        replicates = replicate_count(self.rows)
        return "  ·  ".join(filter(None, [label(self.results.title), self._name(keys, self.rows), replicates]))

    def footnotes(self) -> list[str]:
        failing = self._failures[self._failures["failed"] > 0]
        counts = [f"{label(name)} {failed:,} of {failed + kept:,}" for name, failed, kept in failing.itertuples()]
        return list(dict.fromkeys(self.notes)) + ([f"Failed, and left out: {', '.join(counts)}."] if counts else [])

    def _name(self, keys: list[str], rows: pd.DataFrame) -> str:
        log_scale = {"estimand": " (log scale)"} if rows["scale"].iloc[0] == "log" else {}
        return ", ".join(heading(key, label(rows[key].iloc[0])) + log_scale.get(key, "") for key in keys)

    def _keep_sizes_that_fit(self, keys: list[str], most: int) -> None:
        sizes = sorted(self.rows["n"].unique())
        for kept in (sizes, [sizes[0], sizes[-1]], sizes[-1:]):
            rows = self.rows[self.rows["n"].isin(kept)]
            if len(rows.drop_duplicates(keys)) <= most:
                break
        if len(rows) < len(self.rows):
            self.notes.append(f"The panels are those for n = {' and '.join(map(label, kept))} only.")
        self.rows = rows


def shared_ranges(panels: list[Panel], values: Callable[[pd.DataFrame], object]) -> dict[str, Range]:
    """For each estimand, the range of some values over all its panels, which can then be compared by eye."""
    ranges = {}
    for estimand, rows in pd.concat([panel.rows for panel in panels]).groupby("estimand", sort=False):
        numbers = np.asarray(values(rows), dtype=float)
        finite = numbers[np.isfinite(numbers)]
        ranges[estimand] = (finite.min(), finite.max()) if finite.size else (1.0, 1.0)
    return ranges
