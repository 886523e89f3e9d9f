"""The part of a study that one figure shows, and which key goes where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.selection import selected
from simstudy_tmle.reporting.figures.choices import Choices
from simstudy_tmle.reporting.figures.style import Style, series_styles
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import chosen, replicate_count, varying_keys
from simstudy_tmle.reporting.tables.rounding import label

if TYPE_CHECKING:
    from simstudy_tmle.core.figure_kinds import Kind


class View:
    """`rows` are rows of the summary, whose index is the number of their group of replicates.

    A series is the rows with one value of the key `colour`.
    """

    def __init__(self, results: Summarised, kind: Kind, choices: Choices) -> None:
        self.results, self.choices, self.labels = results, choices, results.labels
        self.title = kind.title
        self.row_keys = chosen("key", choices.rows, results.keys)
        self.column_keys = chosen("key", choices.columns, results.keys)
        for key in filter(None, (choices.x, choices.colour)):
            if key not in results.keys:
                raise InputError(unknown("key", key, results.keys))
        self.placed = [*self.row_keys, *self.column_keys]
        for key in self.placed:
            if key in (choices.x, choices.colour) or self.placed.count(key) > 1:
                raise InputError(f"'{key}' is given two places in the figure")
        summary = results.summary()
        self.rows = selected(summary, results.keys, choices.where or {})
        self._failures = self.rows.groupby("estimator", sort=False)[["failed", "replicates"]].sum()
        self.notes: list[str] = []
        ratios = self.rows.loc[self.rows["scale"] == "log", "estimand"].unique()
        if "estimand" in (choices.x, choices.colour) and len(ratios):
            self.notes.append(f"On the log scale: {', '.join(map(self.labels, ratios))}.")
        self.colour = choices.colour or "estimator"
        self.styles = series_styles(summary[self.colour].unique().tolist())
        if (values := results.measure(kind.column)).notna().any():
            self.keep(values[self.rows.index].notna())

    def keep(self, wanted: pd.Series) -> None:
        """Leave out the estimators and estimands that have nothing to show, and say so."""
        if not wanted.any():
            raise InputError("the chosen rows have no values for this figure")
        for key in ("estimator", "estimand"):
            shown = self.rows[key].isin(self.rows.loc[wanted, key])
            if not shown.all():
                self.notes.append(f"No values for {', '.join(map(self.labels, self.rows.loc[~shown, key].unique()))}.")
            self.rows, wanted = self.rows[shown], wanted[shown]

    @property
    def names(self) -> list[Any]:
        """Those of the series."""
        return self.rows[self.colour].unique().tolist()

    def name(self, series: Any) -> str:
        return self.labels.heading(self.colour, series)

    def legend(self, horizontal: str | None = None) -> list[tuple[str, Style]]:
        """It is empty where the horizontal axis, or the panels' titles, name the series."""
        if self.colour in (horizontal, *self.placed):
            return []
        return [(self.name(series), self.styles[series]) for series in self.names]

    def series(self, rows: pd.DataFrame) -> Iterator[tuple[Any, Style, pd.DataFrame]]:
        for name, members in rows.groupby(self.colour, sort=False):
            yield name, self.styles[name], members

    def varying(self) -> list[str]:
        """From the slowest to the fastest."""
        return [key for key in varying_keys(self.results) if self.rows[key].nunique() > 1]

    def horizontal_key(self) -> str:
        """The key asked for; else the numeric grid key with the most values, and n on a tie; else the estimator."""
        if self.choices.x:
            return self.choices.x
        free = [key for key in self.varying() if key not in (*self.placed, self.choices.colour)]
        if grid_keys := [key for key in self.results.grid_keys if key in free]:
            numeric = {key: pd.api.types.is_numeric_dtype(self.rows[key]) for key in grid_keys}
            return max(grid_keys, key=lambda key: (numeric[key], self.rows[key].nunique()))
        return next((key for key in ("estimator", "scenario") if key in free), self.colour)

    def subtitle(self, inside: Sequence[str]) -> str:
        keys = [key for key in self.results.keys if key not in inside and self.rows[key].nunique() == 1]
        if list(self.results.summary()["scenario"].unique()) == ["default"]:
            keys = [key for key in keys if key != "scenario"]
        parts = [label(self.results.title), self.heading(keys, self.rows), replicate_count(self.rows)]
        return "  ·  ".join(filter(None, parts))

    def footnotes(self) -> list[str]:
        notes, failing = list(dict.fromkeys(self.notes)), self._failures[self._failures["failed"] > 0]
        counts = [f"{self.labels(name)} {lost:,} of {lost + kept:,}" for name, lost, kept in failing.itertuples()]
        if counts:
            notes.append(f"Failed, and left out: {', '.join(counts)}.")
        return notes

    def heading(self, keys: Sequence[str], rows: pd.DataFrame) -> str:
        """The values of keys that are constant in these rows."""
        log_scale = {"estimand": " (log scale)"} if rows["scale"].iloc[0] == "log" else {}
        return ", ".join(self.labels.heading(key, rows[key].iloc[0]) + log_scale.get(key, "") for key in keys)
