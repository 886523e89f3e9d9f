"""CSV text at full precision, in which a label can never be taken for a formula."""

from __future__ import annotations

import csv
import io
from pathlib import Path

import pandas as pd

from simstudy_tmle.core.files import write_text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(frame: pd.DataFrame) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, frame.columns))
    writer.writerows(map(_cell, row) for row in frame.to_numpy(dtype=object, na_value=None).tolist())
    return text.getvalue()


def write_csv(path: Path, text: str) -> None:
    # Without the mark Excel misreads UTF-8; with it, R puts it into the first column's name. So only when needed.
    write_text(path, text if text.isascii() else "\ufeff" + text)


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
