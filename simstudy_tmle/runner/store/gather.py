"""Parts to the rows of a study: labelled, in a fixed order, and a bounded number at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy_tmle.core.columns import BY_TIME, LABELS, TEXT, VALUES
from simstudy_tmle.model.study import Analysis, Cell, Estimand, Study
from simstudy_tmle.runner.block import constant_columns
from simstudy_tmle.runner.store.fingerprints import series_fingerprint
from simstudy_tmle.runner.store.parts import Parts

ROWS_AT_ONCE = 200_000


def schema(keys: Mapping[str, Any]) -> pa.Schema:
    kinds = {int: pa.int64(), float: pa.float64(), str: pa.string()}
    values = {
        name: pa.string() if name in TEXT else pa.list_(pa.float64()) if name in BY_TIME else pa.float64()
        for name in VALUES
    }
    key = {name: kinds[type(value)] for name, value in keys.items()} | dict.fromkeys(LABELS, pa.string())
    return pa.schema(key | {"replicate": pa.int64()} | values)


def labelled(
    table: pa.Table, keys: Mapping[str, Any], estimands: Sequence[Estimand], analysis: Analysis, whole: pa.Schema
) -> pa.Table:
    """A part's rows with every column of the results."""
    constants = [{**keys, **constant_columns(estimand, analysis)} for estimand in estimands]
    which, present = table["estimand"], set(table.column_names)
    blank = lru_cache(lambda kind: pa.nulls(len(table), kind))

    def column(field: pa.Field) -> Any:
        if field.name in constants[0]:
            return pa.array([each[field.name] for each in constants], field.type).take(which)
        return table[field.name] if field.name in present else blank(field.type)

    return pa.Table.from_arrays([column(field) for field in whole], schema=whole)


def _series(study: Study, cell: Cell, analysis: Analysis, parts: Parts) -> Iterator[pa.Table]:
    """By estimand and then replicate, within windows of replicates that depend on the study alone."""
    pieces = parts.cover(series_fingerprint(cell, analysis), range(1, study.replicates + 1))
    window = max(ROWS_AT_ONCE // len(cell.estimands), 1)
    for start in range(1, study.replicates + 1, window):
        tables = []
        for replicates, part in pieces:
            if (first := max(replicates.start, start)) < (stop := min(replicates.stop, start + window)):
                table = parts.read(part)
                numbers = table["replicate"].to_numpy()
                tables.append(
                    table
                    if part and part.replicates == range(first, stop)
                    else table.filter((numbers >= first) & (numbers < stop))
                )
        table = pa.concat_tables(tables, promote_options="default")
        yield table.take(np.argsort(table["estimand"].to_numpy(), kind="stable")) if len(tables) > 1 else table


def gather(study: Study, parts: Parts) -> Iterator[pa.Table]:
    whole, waiting, count = schema(study.cells[0].keys), [], 0
    for cell in study.cells:
        for analysis in cell.analyses:
            for table in _series(study, cell, analysis, parts):
                waiting.append(labelled(table, cell.keys, cell.estimands, analysis, whole))
                if (count := count + len(table)) >= ROWS_AT_ONCE // 2:
                    yield pa.concat_tables(waiting)
                    waiting, count = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def write_rows(tables: Iterable[pa.Table], study: Study, path: Path) -> None:
    repetitive = [*study.grid_keys, *LABELS, *TEXT, "truth", "truth_error", "level", "efficient_sd"]
    with pq.ParquetWriter(path, schema(study.cells[0].keys), use_dictionary=repetitive) as writer:
        for table in tables:
            writer.write_table(table.combine_chunks())
