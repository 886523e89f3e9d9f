"""Parts to the rows of a study: labelled, in a fixed order, and a bounded number at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy_tmle.core.columns import COMMON, EXTRA, LABELS, Column, free_name
from simstudy_tmle.estimation.registry import method_columns
from simstudy_tmle.estimation.settings import LEVEL
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.runner.store.fingerprints import series_fingerprint
from simstudy_tmle.runner.store.parts import Parts

ROWS_AT_ONCE = 200_000


KINDS = {"number": pa.float64(), "text": pa.string(), "by time": pa.list_(pa.float64())}


def value_columns() -> list[Column]:
    """What follows a row's key, in order."""
    return [*COMMON, *method_columns()]


def schema(keys: Mapping[str, Any], extras: Iterable[str] = ()) -> pa.Schema:
    kinds = {int: pa.int64(), float: pa.float64(), str: pa.string()}
    key = {name: kinds[type(value)] for name, value in keys.items()} | dict.fromkeys(LABELS, pa.string())
    columns = (*value_columns(), *map(Column, extras))
    values = {free_name(column.name, keys): KINDS[column.kind] for column in columns}
    return pa.schema(key | {"replicate": pa.int64()} | values)


def extras_of(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if name.startswith(EXTRA)})


def labelled(table: pa.Table, keys: Mapping[str, Any], analysis: Analysis, whole: pa.Schema) -> pa.Table:
    """A part's rows with every column of the results. What the study says of a row is not stored with it."""
    estimand = analysis.estimand
    constants = {
        "scenario": analysis.scenario,
        "estimator": analysis.estimator,
        "estimand": estimand.label,
        "scale": "log" if estimand.is_ratio else "identity",
        "se_method": analysis.se or "none",
        "method": analysis.method,
        "level": analysis[LEVEL],
        "null": estimand.null,
    }
    constants = {free_name(name, keys): value for name, value in constants.items()} | dict(keys)
    stored = {free_name(name, keys): table[name] for name in table.column_names}
    blank = lru_cache(lambda kind: pa.nulls(len(table), kind))

    def column(field: pa.Field) -> Any:
        if field.name in constants:
            return pa.repeat(pa.scalar(constants[field.name], field.type), len(table))
        return stored[field.name] if field.name in stored else blank(field.type)

    return pa.Table.from_arrays([column(field) for field in whole], schema=whole)


def _series(cell: Cell, count: int, analysis: Analysis, parts: Parts) -> Iterator[pa.Table]:
    """In the order of the replicates, a part at a time."""
    for replicates, part in parts.cover(series_fingerprint(cell, analysis), range(1, count + 1)):
        table = parts.read(part)
        assert part
        yield table.slice(replicates.start - part.replicates.start, len(replicates))


def gather(study: Study, parts: Parts) -> Iterator[pa.Table]:
    series = [(cell, count, analysis) for cell, count in study.sized_cells for analysis in cell.analyses]
    of_plugins = (table for cell, count, each in series if each.plugin for table in _series(cell, count, each, parts))
    whole = schema(study.cells[0].keys, extras_of(name for table in of_plugins for name in table.column_names))
    waiting, count = [], 0
    for cell, replicates, analysis in series:
        for table in _series(cell, replicates, analysis, parts):
            waiting.append(labelled(table, cell.keys, analysis, whole))
            if (count := count + len(table)) >= ROWS_AT_ONCE // 2:
                yield pa.concat_tables(waiting)
                waiting, count = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def write_rows(tables: Iterable[pa.Table], study: Study, path: Path) -> None:
    first = next(tables := iter(tables))
    texts = [field.name for field in first.schema if field.type == pa.string()]
    repetitive = [
        *study.grid_keys,
        *texts,
        "truth",
        "truth_error",
        "level",
        "null",
        "efficient_sd",
        "efficient_sd_error",
    ]
    with pq.ParquetWriter(path, first.schema, use_dictionary=repetitive) as writer:
        for table in chain([first], tables):
            writer.write_table(table.combine_chunks())
