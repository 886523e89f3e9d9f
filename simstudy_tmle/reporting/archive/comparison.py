"""The cells in which two summaries, as CSV text, differ by more than rounding."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from collections.abc import Collection

from simstudy_tmle.core.columns import TERMS
from simstudy_tmle.reporting.tables.rounding import label

# Another processor or BLAS moves an estimate by about 1e-9.
TOLERANCE = 1e-6
ROUGH_TOLERANCE = 0.05
# Measures that may be zero but for rounding, for which a relative tolerance alone would be too strict.
IN_UNITS_OF_THE_ESTIMATE = (
    *TERMS,
    "nonlinear_term",
    "bias",
    "rmse_sharp",
    "median_bias",
    "truth",
    "influence",
    "reference_error",
    "outcome_error",
    "max_update",
    "prediction_range",
)
PERCENTAGES = ("relative_precision", "se_error_percent")
MOST_MEASURES_NAMED = 3

Row = dict[str, str]


def differences(archived: str, rerun: str, keys: list[str], rough: Collection[str] = ()) -> list[str]:
    """One line for each row that differs. Columns that only the rerun has are new measures, and are passed over.

    The columns `rough` need only agree to `ROUGH_TOLERANCE`.
    """
    (columns, old_rows), (new_columns, new_rows) = _read(archived), _read(rerun)
    if lacking := [key for key in keys if key not in columns]:
        return [f"the table has no column {', '.join(lacking)}"]
    lines = [f"the rerun has no column {name}" for name in columns if name not in new_columns]
    measures = [name for name in columns if name in new_columns and name not in keys]
    old, new = ({_cell_name(row, keys): row for row in rows} for rows in (old_rows, new_rows))
    repeats = Counter(_cell_name(row, keys) for row in old_rows)
    for cell in {**old, **new}:
        if cell not in old or cell not in new:
            lines.append(f"{cell}: only in the {'archive' if cell in old else 'rerun'}")
        elif repeats[cell] > 1:
            lines.append(f"{cell}: more than once in the archive")
        elif changed := [name for name in measures if not _agree(name, old[cell], new[cell], name in rough)]:
            lines.append(f"{cell}: {_describe(changed, old[cell], new[cell])}")
    return lines


def _read(text: str) -> tuple[list[str], list[Row]]:
    reader = csv.DictReader(io.StringIO(text, newline=""), restval="")
    return list(reader.fieldnames or ()), list(reader)


def _cell_name(row: Row, keys: list[str]) -> str:
    return ", ".join(f"{key} = {row[key]}" for key in keys)


def _agree(name: str, old: Row, new: Row, is_rough: bool) -> bool:
    if old[name] == new[name]:
        return True
    tolerance = ROUGH_TOLERANCE if is_rough else TOLERANCE
    try:
        return math.isclose(float(old[name]), float(new[name]), rel_tol=tolerance, abs_tol=_negligible(name, new))
    except ValueError:
        return False


def _negligible(name: str, row: Row) -> float:
    if name.startswith(PERCENTAGES):
        return 100 * TOLERANCE
    if name.startswith("due_to"):
        return TOLERANCE
    if name.startswith(IN_UNITS_OF_THE_ESTIMATE) and "coverage" not in name:
        return max(TOLERANCE * float(row.get("mad") or 0), 1e-12)
    return 1e-12


def _describe(changed: list[str], old: Row, new: Row) -> str:
    named = [f"{name} was {_short(old[name])} and is {_short(new[name])}" for name in changed[:MOST_MEASURES_NAMED]]
    others = len(changed) - len(named)
    return "; ".join(named + [f"{others} more"] * bool(others))


def _short(text: str) -> str:
    try:
        return f"{float(text):.8g}"
    except ValueError:
        return label(text) or "empty"
