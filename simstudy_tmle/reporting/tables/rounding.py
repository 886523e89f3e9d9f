"""Numbers and labels as text. A number keeps the digits that its error supports."""

from __future__ import annotations

import math
import re

import pandas as pd

MISSING = "-"


def with_error(value: float, error: float) -> tuple[str, str]:
    """Both rounded at the error's first digit, or at its second if the error then reads 10 to 35."""
    if not math.isfinite(value):
        return significant(value), ""
    if not 0 < error < math.inf:
        return significant(value), "0" if error == 0 else ""
    mantissa, exponent = f"{error:.2e}".split("e")
    last = int(exponent) - (float(mantissa) < 3.55)
    size = max(abs(value), error)
    first = math.floor(math.log10(size))
    if first - last > 7:
        return significant(value, 7), significant(error, 1)
    if 1e-5 <= size < 1e7:
        return _fixed(value, last), _fixed(error, last)
    return f"{_fixed(value / 10.0**first, last - first)}e{first}", significant(error, 1 + int(exponent) - last)


def at_decimals(value: float, error: float, decimals: int) -> tuple[str, str]:
    """Both with a fixed number of decimals. An error that would read as zero is written as less than one unit."""
    if not abs(value) < 1e15:
        return with_error(value, error)
    if not error < math.inf:
        return _fixed(value, -decimals), ""
    if error > 0 and round(error, decimals) == 0:
        return _fixed(value, -decimals), f"<{_fixed(10.0**-decimals, -decimals)}"
    return _fixed(value, -decimals), _fixed(error, -decimals)


def significant(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return MISSING
    text = f"{float(f'{value:.{digits}g}') + 0.0:.{max(digits, 7)}g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def label(value: object) -> str:
    """A key's value on one line. Numbers are not rounded, so that different cells keep different labels."""
    if isinstance(value, str):
        return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", value)
    if pd.isna(value):
        return MISSING
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def shortened(text: str, room: int) -> str:
    """Without its middle, since long labels tend to differ at one end."""
    keep = (room - 3) // 2
    return text if len(text) <= room else f"{text[:keep]}...{text[-keep:]}"


def _fixed(value: float, last: int) -> str:
    return f"{round(value, -last) + 0.0:.{max(-last, 0)}f}"
