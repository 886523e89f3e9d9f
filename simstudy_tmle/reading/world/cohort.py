"""`dgp.data`: the rows of a file as the first variables of a process."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, Place, nearest
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.forms import POSITION
from simstudy_tmle.language.nodes import Call, Draw, Index, Name, Number, Tabled, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.language.tables import FILE_ROW, Lookup
from simstudy_tmle.model.scheme import DataFile
from simstudy_tmle.model.study import DataSource
from simstudy_tmle.reading.file.schema import DataSpec, Dgp
from simstudy_tmle.reading.world.columns import coded
from simstudy_tmle.reading.world.data_file import IN_PYTHON, checksum, locate, read_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Cohort:
    """`tables` holds every used column: those in `columns`, which become variables, and those that `fitted` names."""

    columns: tuple[str, ...]
    tables: Mapping[str, Lookup]
    levels: Mapping[str, tuple[str, ...]]
    file: DataFile
    fits: Memo = field(default_factory=Memo)

    @property
    def text(self) -> dict[str, tuple[str, ...]]:
        """The levels of the variables that hold text."""
        return {name: self.levels[name] for name in self.columns if name in self.levels}

    def row(self, place: Place) -> Variable:
        return Variable(FILE_ROW, Draw(POSITION, (Number(float(self.file.rows)),), FILE_ROW), place)

    def variables(self, place: Place) -> dict[str, Variable]:
        return {
            name: Variable(name, Tabled("table", (Name(FILE_ROW),), table=self.tables[name]), place)
            for name in self.columns
        }

    def __getitem__(self, name: str) -> Array:
        return self.tables[name].values.astype(float, copy=False)


def read_cohort(dgp: Dgp, source: DataSource) -> Cohort:
    spec = dgp.data
    assert spec
    columns = _listed(spec)
    is_used = _uses(columns, [dgp.variables, dgp.variants, dgp.keep])
    frame, name, sha256 = _frame(spec, columns, is_used, source)
    present = [str(column).strip() for column in frame.columns]
    for column in columns:
        if column not in present:
            close = nearest(column, present)
            raise InputError(f"the data have no column '{column}'" + (f"; did you mean '{close}'?" if close else ""))
    used = [column for column in present if is_used(column)]
    if repeated := [column for column in used if used.count(column) > 1]:
        raise InputError(f"the data have two columns called '{repeated[0]}'")
    enforce("rows in a data file", len(frame))
    enforce("cells in the used columns of a data file", len(frame) * len(used))

    values, levels = {}, {}
    for column in used:
        values[column], found = coded(frame.iloc[:, present.index(column)].rename(column))
        if np.isinf(values[column]).any():
            raise InputError(f"the column '{column}' has an infinite value")
        if found is not None:
            levels[column] = _few(column, found)
    if _ends_in_totals(frame, [values[column] for column in used if column not in levels]):
        raise InputError(f"the last row, {frame.index[-1]}, holds totals; remove it")
    dropped, filled = _complete(values, levels, spec.missing, frame.index)
    if (rows := len(frame) - dropped) < 2:
        raise InputError(f"the data have {rows} complete row(s), and need at least 2")
    tables = {column: Lookup.of(_compact(values.pop(column))) for column in used}
    sha256 = sha256 or hashlib.sha256(repr((tables, levels)).encode()).hexdigest()
    return Cohort(tuple(columns), tables, levels, DataFile(name, sha256, rows, dropped, filled))


def _listed(spec: DataSpec) -> list[str]:
    columns: list[str] = []
    for text in spec.columns:
        is_range = re.fullmatch(r"\w+\[\s*\d+\s*\.\.\s*\d+\s*\]", text)
        columns += Scope().column_names(parse(text)) if is_range else [text.strip("` ")]
    enforce("variables", len(columns))
    if "n" in columns:
        raise InputError("'n' is the sample size, so no column can have that name; rename it in the file")
    if len(set(columns)) < len(columns):
        raise InputError(f"the column '{next(name for name in columns if columns.count(name) > 1)}' is listed twice")
    return columns


def _uses(columns: list[str], written: Any) -> Callable[[str], bool]:
    """Whether a column is listed, or named in a call of `fitted`, perhaps by an index."""
    named, stems = set(columns), set()
    for text in _texts(written):
        try:
            calls = [part for part in walk(parse(text)) if isinstance(part, Call) and part.function.lower() == "fitted"]
        except InputError:  # it is reported where it stands
            continue
        parts = [part for each in calls for part in walk(each)]
        named |= {part.name for part in parts if isinstance(part, Name)}
        stems |= {part.name for part in parts if isinstance(part, Index)}
    return lambda name: name in named or (name[-1:].isdigit() and name.rstrip("0123456789_") in stems)


def _texts(written: Any) -> Iterator[str]:
    if isinstance(written, str) and "fitted" in written.lower():
        yield written
    elif isinstance(written, dict):
        yield from _texts(list(written.values()))
    elif isinstance(written, list):
        for entry in written:
            yield from _texts(entry)


def _frame(
    spec: DataSpec, columns: list[str], is_used: Callable[[str], bool], source: DataSource
) -> tuple[pd.DataFrame, str, str]:
    """The table, its name, and its file's checksum if it has a file."""
    import pandas as pd

    if isinstance(source.given, pd.DataFrame):
        return source.given.set_axis(range(1, len(source.given) + 1)), IN_PYTHON, ""
    if not isinstance(source.given, str | Path | None):
        raise InputError(f"the data are a path or a pandas data frame, not {type(source.given).__name__}")
    separator = "\t" if spec.separator.lower() in ("tab", "\\t") else spec.separator
    if len(separator) != 1 or separator in '\r\n"' or spec.decimal not in (".", ","):
        raise InputError('the separator is one character or tab, and decimal is "." or ","')
    path = locate(source, spec.file)
    frame = read_table(path, columns, is_used, separator, spec.decimal)
    if path.suffix.lower() != ".csv":
        frame.index = pd.RangeIndex(1, len(frame) + 1)
    return frame, path.name, checksum(path)


def _few(column: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    try:
        enforce("levels of a factor", len(levels))
    except InputError as error:
        raise InputError(f"the column '{column}' holds text, which is a factor, but there are {error}") from None
    return levels


def _ends_in_totals(frame: pd.DataFrame, numbers: list[Array]) -> bool:
    """Whether the last row says so, or holds the sums of the numeric columns above it."""
    if len(frame) < 10:
        return False
    if any(str(cell).strip(" :").casefold() in ("total", "totals", "grand total", "sum") for cell in frame.iloc[-1]):
        return True
    sums = [(column[-1], column[:-1]) for column in numbers if np.count_nonzero(column[:-1]) > 5]
    return bool(sums) and all(np.isclose(last, np.nansum(rest)) and last > np.nanmax(rest) for last, rest in sums)


def _complete(values: dict[str, Array], levels: Mapping[str, Any], missing: str, labels: Any) -> tuple[int, int]:
    """Deal with the missing cells, and count the rows dropped and the cells filled."""
    incomplete, filled = np.zeros(len(labels), bool), 0
    for name, column in values.items():
        gaps = np.isnan(column)
        if not gaps.any():
            continue
        if missing == "error" or gaps.all():
            advice = "" if gaps.all() else "; add missing: drop or missing: fill to dgp.data"
            raise InputError(
                f"the column '{name}' has {gaps.sum():,} missing cell(s), first in row {labels[gaps.argmax()]}{advice}"
            )
        if missing == "drop":
            incomplete |= gaps
        else:
            values[name], filled = np.where(gaps, _typical(column[~gaps], name in levels), column), filled + gaps.sum()
    if incomplete.any():
        for name, column in values.items():
            values[name] = column[~incomplete]
    return int(incomplete.sum()), int(filled)


def _typical(seen: Array, is_text: bool) -> float:
    """The mode of text or of two values, whose median could lie between them, and else the median."""
    levels, counts = np.unique(seen, return_counts=True)
    return float(levels[counts.argmax()] if is_text or len(levels) <= 2 else np.median(seen))


def _compact(values: Array) -> Array:
    """The shortest type that holds them exactly, since they travel to every worker."""
    for kind in (np.int8, np.float32):
        with np.errstate(all="ignore"):
            if np.array_equal(short := values.astype(kind), values):
                return short
    return values.copy()
