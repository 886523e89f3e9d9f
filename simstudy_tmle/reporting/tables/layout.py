"""A summary arranged as a table of text, whatever the format in which it will be written."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy_tmle.core.columns import TERMS
from simstudy_tmle.reporting.tables.rounding import label, significant, with_error

NOTES = "notes"
COUNTS = ("replicates", "failed", "warned", "intervals")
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
class Cell:
    value: str = ""
    error: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.error})" if self.error else self.value


@dataclass(frozen=True)
class Column:
    """`group` has the labels of the keys that go across."""

    group: tuple[str, ...]
    measure: str
    cells: list[Cell]

    @property
    def title(self) -> str:
        return title(self.measure)


@dataclass(frozen=True)
class Table:
    down: list[str]
    stubs: list[tuple[str, ...]]
    columns: list[Column]
    caption: str = ""
    footnotes: list[str] = field(default_factory=list)


def title(measure: str) -> str:
    return TITLES.get(measure) or " ".join(w.upper() if w in ABBREVIATIONS else w for w in measure.split("_"))


def heading(key: str, text: str) -> str:
    """A key's label where no column title says which key it is."""
    return text if key in ("scenario", "estimator", "estimand") else f"{key} = {text}"


def positions(summary: pd.DataFrame, keys: Sequence[str]) -> tuple[list[tuple[str, ...]], list[int]]:
    """The combinations of the keys' labels, each key in order of first appearance, and which one each row has."""
    coded = [pd.factorize(summary[key], use_na_sentinel=False) for key in keys]
    rows = list(zip(*(codes.tolist() for codes, _ in coded), strict=True)) if keys else [()] * len(summary)
    place = {combination: index for index, combination in enumerate(sorted(set(rows)))}
    texts = [[label(value) for value in values] for _, values in coded]
    labels = [tuple(text[code] for text, code in zip(texts, combination, strict=True)) for combination in place]
    return labels, [place[row] for row in rows]


def arrange(
    summary: pd.DataFrame, measures: Sequence[str], down: list[str], across: list[str], bare: Collection[str] = ()
) -> Table:
    """Measures in `bare` are rounded by their Monte Carlo error but do not show it."""
    stubs, row_of = positions(summary, down)
    groups, group_of = positions(summary, across)
    grid = {(group, measure): [Cell()] * len(stubs) for group in range(len(groups)) for measure in measures}
    for measure in measures:
        for row, group, cell in zip(row_of, group_of, _cells(summary, measure), strict=True):
            grid[group, measure][row] = Cell(cell.value) if measure in bare else cell
    columns = [
        Column(tuple(map(heading, across, groups[group])), measure, cells)
        for (group, measure), cells in grid.items()
        if measure not in ("failed", "warned", NOTES) or any(cell.value not in ("", "0") for cell in cells)
    ]
    return Table(down, stubs, columns)


def _cells(summary: pd.DataFrame, measure: str) -> list[Cell]:
    if measure.startswith((*TERMS, "nonlinear_term")) or measure in (
        "bias",
        "bias_sharp",
    ):  # the digits of rounding error mean nothing
        names = [name for name in (measure, f"{measure}_mcse") if name in summary]
        is_noise = summary[names].abs().max(axis=1) < 1e-10 * summary["mad"]
        summary = summary[names].mask(is_noise, 0.0, axis=0)
    values = summary[measure].tolist()
    if measure in (*COUNTS, NOTES, "level") or measure.startswith(WORDS):
        return [Cell(label(value)) for value in values]
    if measure == "truth":
        return [Cell(truth_text(*pair)) for pair in zip(values, summary["truth_error"], strict=True)]
    if f"{measure}_mcse" not in summary:
        return [Cell(significant(value)) for value in values]
    return [Cell(*with_error(*pair)) for pair in zip(values, summary[f"{measure}_mcse"].tolist(), strict=True)]


def truth_text(truth: float, error: float) -> str:
    if error > 1e-5 * abs(truth) and error > 1e-12:
        return with_error(truth, error)[0]
    return significant(round(truth, 12), 5)
