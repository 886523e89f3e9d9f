"""Choosing cells and rows by `where`: each key with one value or a list, as numbers or as text."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from simstudy_tmle.core.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

Where = Mapping[str, Any]


def chosen_values(where: Where, values: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    """For each key of `where`, those of its `values` that are asked for."""
    chosen = {}
    for key, wanted in where.items():
        if key not in values:
            raise InputError(unknown("key", key, values))
        present = list(dict.fromkeys(values[key]))
        listed = wanted if isinstance(wanted, list | tuple | set) else [wanted]
        chosen[key] = [value for each in listed for value in _matching(key, each, present)]
    return chosen


def selected(frame: pd.DataFrame, keys: Iterable[str], where: Where) -> pd.DataFrame:
    for key, values in chosen_values(where, {key: frame[key].unique().tolist() for key in keys}).items():
        frame = frame[frame[key].isin(values)]
    if frame.empty:
        raise InputError("no row has these values together")
    return frame


def _matching(key: str, wanted: Any, present: Collection[Any]) -> list[Any]:
    """Commas part several values, unless the whole text is one, as `ate(a, b)` is."""
    if found := [value for value in present if _matches(value, wanted)]:
        return found
    if isinstance(wanted, str) and "," in wanted and "(" not in wanted:
        return [value for part in wanted.strip("[]").split(",") for value in _matching(key, part.strip(), present)]
    raise InputError(unknown(f"value of {key}", str(wanted), map(str, present)))


def _matches(value: Any, wanted: Any) -> bool:
    try:
        return str(value) == str(wanted) if isinstance(value, str) else f"{value:.15g}" == f"{float(wanted):.15g}"
    except (TypeError, ValueError):
        return False
