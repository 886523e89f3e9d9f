"""Finished work: one immutable Parquet file for each series and range of replicates.

A series is one cell under one analysis, which has one estimand. A file is
`parts/FINGERPRINT/FIRST-LAST-BYTES.parquet`, so that a listing shows what exists and whether it is whole.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.files import atomic
from simstudy_tmle.estimation.inference.intervals import Columns

_NAME = re.compile(r"([0-9]+)-([0-9]+)-([0-9]+)\.parquet")


class DamagedPart(Exception):
    """A part could not be read. It has been set aside, so planning again will recompute it."""


def has_parts(folder: Path) -> bool:
    return any(_NAME.fullmatch(path.name) for path in folder.glob("*/*.parquet"))


def to_table(columns: Columns) -> pa.Table:
    """NaN becomes null, and an empty column is left out."""
    arrays = {name: _arrow(values) for name, values in columns.items()}
    return pa.table({name: values for name, values in arrays.items() if values.null_count < len(values)})


def _arrow(values: Array) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, _arrow(values.ravel()), mask=pa.array(np.isnan(values).all(axis=1)))


def encode(columns: Columns) -> bytes:
    sink = pa.BufferOutputStream()
    options = {"use_dictionary": ["status", "message"], "write_statistics": False, "write_page_checksum": True}
    pq.write_table(to_table(columns), sink, **options)
    return bytes(sink.getvalue())


@dataclass(frozen=True)
class Part:
    replicates: range
    source: Path | bytes


class Parts:
    """The parts in a folder, or with no folder in memory."""

    def __init__(self, folder: Path | None, notify: Callable[[str], None]) -> None:
        self.folder, self.notify = folder, notify
        self._in_memory: dict[str, list[Part]] = {}

    def add(self, series: str, replicates: range, content: bytes) -> None:
        if self.folder is None:
            self._in_memory.setdefault(series, []).append(Part(replicates, content))
            return
        path = self.folder / series / f"{replicates[0]:08d}-{replicates[-1]:08d}-{len(content)}.parquet"
        if not path.exists():
            with atomic(path) as temporary:
                temporary.write_bytes(content)

    def _listing(self, series: str) -> Iterator[Part]:
        if self.folder is None:
            yield from self._in_memory.get(series, [])
            return
        for path in (self.folder / series).glob("*.parquet"):
            if match := _NAME.fullmatch(path.name):
                first, last, size = map(int, match.groups())
                if path.stat().st_size == size:
                    yield Part(range(first, last + 1), path)
                else:
                    self._set_aside(path, "truncated")

    def _set_aside(self, path: Path, why: str) -> None:
        self.notify(f"{path} is {why}, so its replicates are recomputed")
        path.replace(path.with_suffix(".damaged"))

    def cover(self, series: str, wanted: range) -> list[tuple[range, Part | None]]:
        """`wanted` in consecutive ranges, each with one part that holds it, or None. Parts may overlap."""
        pieces: list[tuple[range, Part | None]] = []
        start = wanted.start
        for part in sorted(self._listing(series), key=lambda part: (part.replicates.start, -len(part.replicates))):
            first, stop = max(part.replicates.start, start), min(part.replicates.stop, wanted.stop)
            if first < stop:
                pieces += [(range(start, first), None), (range(first, stop), part)]
                start = stop
        return [piece for piece in (*pieces, (range(start, wanted.stop), None)) if piece[0]]

    def missing(self, series: str, wanted: range) -> list[range]:
        return [replicates for replicates, part in self.cover(series, wanted) if part is None]

    def read(self, part: Part | None) -> pa.Table:
        if part is None:  # another process has set it aside since the plan was made
            raise DamagedPart
        try:
            content = part.source if isinstance(part.source, bytes) else part.source.read_bytes()
            return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)
        except (OSError, pa.ArrowException, UnicodeError) as error:
            if isinstance(part.source, bytes) or isinstance(error, PermissionError):
                raise
            if part.source.exists():
                self._set_aside(part.source, "damaged")
            raise DamagedPart from error
