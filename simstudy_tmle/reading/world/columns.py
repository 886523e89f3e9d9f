"""A column of a data frame to numbers. Text is coded 0, 1, ... by its levels."""

from __future__ import annotations

from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

NUMERIC = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")
TEXTUAL = ("string", "categorical", "mixed", "mixed-integer")
LONGEST_WHOLE = 2**53  # past it, double precision merges neighbours, such as two identifiers
_ODD_NUMBER = r"[-+−(]?\s*[$€£]?\s*[\d.,'’\s]*\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s*[%$€£)]?"


def coded(column: pd.Series, are_labels: bool = False) -> tuple[Array, tuple[str, ...] | None]:
    """The values, with NaN where they are missing, and the levels if it is text or categorical.

    Text that `are_labels`, of clusters for instance, may look like numbers.
    """
    import pandas as pd

    kind = pd.api.types.infer_dtype(column)
    if kind in NUMERIC:
        values = column.to_numpy(dtype=float, na_value=np.nan)
        is_long = kind == "integer" and (np.abs(values) >= LONGEST_WHOLE).any()
        if not is_long or len(np.unique(values[~np.isnan(values)])) == column.nunique():
            return values, None
        if not are_labels:
            raise InputError(f"the column '{column.name}' has numbers with too many digits to tell apart; recode it")
        column, kind = column.astype("string"), "string"
    if kind not in TEXTUAL:
        raise InputError(f"the column '{column.name}' holds {kind} values; turn them into numbers or text")
    codes, found = pd.factorize(column, sort=kind == "categorical")
    texts = [normalize("NFC", str(level)).strip() for level in found]
    in_order = texts if kind == "categorical" else sorted(texts)
    levels = tuple(text for text in dict.fromkeys(in_order) if text)
    number_of = {level: float(number) for number, level in enumerate(levels)}
    values = np.array([*(number_of.get(text, np.nan) for text in texts), np.nan])[codes]
    if kind == "categorical" and levels in (("0", "1"), ("0.0", "1.0")):  # an indicator, whose codes are its values
        return values, None
    if kind != "categorical" and not are_labels:
        _check_text(column, values, levels)
    return values, levels


def _check_text(column: pd.Series, values: Array, levels: tuple[str, ...]) -> None:
    """Numbers that were read as text, and one level that is spelt in two ways, would quietly become factors."""
    import pandas as pd

    name, texts = column.name, pd.Series(levels, dtype=object)
    rows = np.bincount(values[~np.isnan(values)].astype(int), minlength=len(levels))
    is_number = pd.to_numeric(texts, errors="coerce").notna().to_numpy()
    looks_numeric = is_number | texts.str.fullmatch(_ODD_NUMBER).to_numpy(dtype=bool)
    if rows[looks_numeric].sum() > 0.5 * rows.sum() and not is_number.all():
        row = column.index[np.argmax(np.isin(values, np.flatnonzero(~is_number)))]
        if texts.str.fullmatch(r"[-+]?\d*,\d+").any():
            raise InputError(
                f"the column '{name}' has numbers with commas, first in row {row}; remove any thousands marks, and "
                'for decimal commas read the file with decimal: ","'
            )
        raise InputError(
            f"the column '{name}' holds numbers and also other text, first in row {row}; write plain numbers, and "
            "leave a missing cell empty or write NA"
        )
    if is_number.all() and levels:
        raise InputError(
            f"the column '{name}' holds numbers as text; make it numeric, or categorical if it is a factor"
        )
    if len({normalize("NFKC", level).casefold().rstrip(".") for level in levels}) < len(levels):
        raise InputError(
            f"the column '{name}' has levels that differ only in letter case or a full stop; make them agree"
        )
