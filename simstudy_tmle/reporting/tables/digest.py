"""A large study in one row for each estimator and estimand."""

from __future__ import annotations

import pandas as pd

from simstudy_tmle.reporting.summary.marks import marks_among
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import caption, footnotes, marked, varying_keys
from simstudy_tmle.reporting.tables.layout import NOTES, Table, TableCell, TableColumn
from simstudy_tmle.reporting.tables.rounding import MISSING

DECIMALS = {
    "median bias in SDs": 2,
    "largest": 2,
    "lowest coverage": 3,
    "median": 3,
    "highest": 3,
}


def digest_table(results: Summarised) -> Table:
    summary = marked(results)
    summary["is off"] = results.measure("coverage_cause").fillna("none") != "none"
    varying = varying_keys(results)
    keys = ["estimand", "estimator"] if "estimand" in varying else ["estimator"]
    by_estimand = summary.iloc[summary["estimand"].factorize()[0].argsort(kind="stable")]
    groups = dict(iter(by_estimand.groupby(keys, sort=False)))
    rows = pd.DataFrame([_row(cells) for cells in groups.values()])
    columns = [
        TableColumn((), str(name), list(map(TableCell, rows[name])))
        for name in rows
        if name not in ("failed", NOTES) or not rows[name].isin(["", "0"]).all()
    ]
    notes = [
        "The bias is absolute. 'off' counts the cells whose coverage is not nominal, allowing for their number.",
        *footnotes(results, summary, with_marks=True),
    ]
    stubs = [tuple(map(results.labels, names)) for names in groups]
    constant = [key for key in results.keys if key not in varying + keys]
    return Table(list(map(results.labels, keys)), stubs, columns, caption(results, summary, constant), notes)


def _row(cells: pd.DataFrame) -> dict[str, str]:
    bias, coverage = (cells["bias"].abs() / cells["sd"]).dropna(), cells["coverage"].dropna()
    numbers = bias.median(), bias.max(), coverage.min(), coverage.median(), coverage.max()
    return {
        "cells": str(len(cells)),
        **{
            name: MISSING if pd.isna(number) else f"{number:.{decimals}f}"
            for (name, decimals), number in zip(DECIMALS.items(), numbers, strict=True)
        },
        "off": str(cells["is off"].sum()),
        "failed": str(cells["failed"].sum()),
        NOTES: "".join(mark.letter for mark in marks_among(cells[NOTES].tolist())),
    }
