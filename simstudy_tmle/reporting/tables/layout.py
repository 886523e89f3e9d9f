"""A summary arranged as a table of text, whatever the format in which it will be written."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy_tmle.core.columns import TERMS
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.tables.labels import Labels
from simstudy_tmle.reporting.tables.rounding import at_decimals, label, significant, with_error

NOTES = "notes"
COUNTS = ("replicates", "failed", "warned", "intervals")
SHARES = ("coverage", "bias_eliminated_coverage", "power")
MOST_DECIMALS = 12
TYPE_ONE = "type_one_error"
WORDS = ("scale", "coverage_cause", "bias_source")
TITLES = {
    TYPE_ONE: "type I error",
    "se_error_percent": "SE error %",
    "relative_precision": "relative precision %",
    "bias_eliminated_coverage": "bias-eliminated coverage",
    "max_weight_median": "median max weight",
    "max_weight_max": "max weight",
    "max_update_median": "median max update",
    "prediction_range_median": "median prediction range",
}
ABBREVIATIONS = ("sd", "se", "mse", "rmse", "ci", "mad", "iqr")


@dataclass(frozen=True)
class Look:
    """How a table is written. Without `decimals`, each number keeps the digits that its error supports."""

    decimals: int | None = None
    errors: bool = True
    marks: bool = True

    def __post_init__(self) -> None:
        if self.decimals is not None and self.decimals not in range(MOST_DECIMALS + 1):
            raise InputError(f"decimals must be a whole number from 0 to {MOST_DECIMALS}, not {self.decimals}")


USUAL = Look()


@dataclass(frozen=True)
class TableCell:
    value: str = ""
    error: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.error})" if self.error else self.value


@dataclass(frozen=True)
class TableColumn:
    """`group` has the labels of the keys that go across."""

    group: tuple[str, ...]
    measure: str
    cells: list[TableCell]
    label: str = ""

    @property
    def title(self) -> str:
        return self.label or title(self.measure)


@dataclass(frozen=True)
class Table:
    down: list[str]
    stubs: list[tuple[str, ...]]
    columns: list[TableColumn]
    caption: str = ""
    footnotes: list[str] = field(default_factory=list)


def title(measure: str) -> str:
    return TITLES.get(measure) or " ".join(w.upper() if w in ABBREVIATIONS else w for w in measure.split("_"))


def positions(summary: pd.DataFrame, keys: Sequence[str]) -> tuple[list[tuple[object, ...]], list[int]]:
    """The combinations of the keys' values, each key in order of first appearance, and which one each row has."""
    coded = [pd.factorize(summary[key], use_na_sentinel=False) for key in keys]
    rows = list(zip(*(codes.tolist() for codes, _ in coded), strict=True)) if keys else [()] * len(summary)
    place = {combination: index for index, combination in enumerate(sorted(set(rows)))}
    values = [list(each) for _, each in coded]
    combinations = [tuple(each[code] for each, code in zip(values, codes, strict=True)) for codes in place]
    return combinations, [place[row] for row in rows]


def arrange(
    summary: pd.DataFrame,
    measures: Sequence[str],
    down: list[str],
    across: list[str],
    labels: Labels,
    look: Look = USUAL,
    bare: Collection[str] = (),
) -> Table:
    """Measures in `bare` are rounded by their Monte Carlo error but do not show it."""
    stubs, row_of = positions(summary, down)
    groups, group_of = positions(summary, across)
    grid = {(group, measure): [TableCell()] * len(stubs) for group in range(len(groups)) for measure in measures}
    for measure in measures:
        shows_error = look.errors and measure not in bare
        for row, group, cell in zip(row_of, group_of, _cells(summary, measure, look.decimals), strict=True):
            grid[group, measure][row] = cell if shows_error else TableCell(cell.value)
    columns = [
        TableColumn(
            tuple(map(labels.heading, across, groups[group])), measure, cells, label(labels.texts.get(measure, ""))
        )
        for (group, measure), cells in grid.items()
        if measure not in ("failed", "warned", NOTES) or any(cell.value not in ("", "0") for cell in cells)
    ]
    return Table(list(map(labels, down)), [tuple(map(labels, stub)) for stub in stubs], columns)


def _cells(summary: pd.DataFrame, measure: str, decimals: int | None) -> list[TableCell]:
    if measure.startswith((*TERMS, "nonlinear_term")) or measure in ("bias", "bias_sharp"):
        summary = _without_rounding_error(summary, measure)
    values = summary[measure].tolist()
    if measure in (*COUNTS, NOTES, "level") or measure.startswith(WORDS):
        return [TableCell(label(value)) for value in values]
    errors = summary.get(f"{measure}_mcse", pd.Series(math.nan, summary.index)).tolist()
    if measure in SHARES:
        return list(map(share_cell, values, errors, summary["intervals"], [decimals] * len(values)))
    if decimals is not None:
        return [TableCell(*at_decimals(value, error, decimals)) for value, error in zip(values, errors, strict=True)]
    if measure == "truth":
        return [TableCell(truth_text(*pair)) for pair in zip(values, summary["truth_error"], strict=True)]
    return [TableCell(*with_error(*pair)) for pair in zip(values, errors, strict=True)]


def _without_rounding_error(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    names = [name for name in (measure, f"{measure}_mcse") if name in summary]
    is_noise = summary[names].abs().max(axis=1) < 1e-10 * summary["mad"]
    return summary[names].mask(is_noise, 0.0, axis=0)


def share_cell(share: float, error: float, count: int, decimals: int | None = None) -> TableCell:
    """The formula gives a share of 0 or 1 no error, though it has one. It then gets the digits of one miss."""
    if share in (0, 1):
        digits = max(2, math.ceil(math.log10(count))) if decimals is None else decimals
        return TableCell(f"{share:.{digits}f}")
    return TableCell(*with_error(share, error)) if decimals is None else TableCell(*at_decimals(share, error, decimals))


def truth_text(truth: float, error: float) -> str:
    if error > 1e-5 * abs(truth) and error > 1e-12:
        return with_error(truth, error)[0]
    return significant(round(truth, 12), 5)
