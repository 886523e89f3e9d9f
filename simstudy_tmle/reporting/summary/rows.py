"""Result rows, read one column at a time so that a large file is never in memory whole."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy_tmle.core.errors import InputError

BATCH_ROWS = 1 << 17
LARGEST_COPIED_BYTES = 1 << 25


class StoredRows(ABC):
    names: list[str]
    count: int

    @abstractmethod
    def column(self, name: str) -> pd.Series: ...

    @abstractmethod
    def batches(self, name: str) -> Iterator[pa.Array]: ...

    def numbers(self, name: str) -> np.ndarray:
        """A numeric column with NaN for what is missing, be that a cell or the whole column."""
        values = np.full(self.count, np.nan)
        if name not in self.names:
            return values
        start = 0
        for batch in self.batches(name):
            if batch.null_count < len(batch):
                values[start : start + len(batch)] = batch.to_numpy(zero_copy_only=False)
            start += len(batch)
        return values

    def equals(self, name: str, text: str) -> np.ndarray:
        if name not in self.names:
            return np.zeros(self.count, dtype=bool)
        return self.column(name).isin([text]).to_numpy(dtype=bool)

    def by_time(self, name: str) -> Iterator[tuple[int, np.ndarray]]:
        """A column of lists in pieces: the first row's position, and a (row, time) matrix padded with NaN."""
        if name not in self.names:
            return
        start = 0
        for batch in self.batches(name):
            if batch.null_count < len(batch) and len(values := batch.flatten()):
                lengths = batch.value_lengths().fill_null(0).to_numpy()
                matrix = np.full((len(batch), lengths.max()), np.nan)
                matrix[np.arange(lengths.max()) < lengths[:, None]] = values.to_numpy(zero_copy_only=False)
                yield start, matrix
            start += len(batch)


class FrameRows(StoredRows):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self.names = list(frame.columns)
        self.count = len(frame)

    def column(self, name: str) -> pd.Series:
        return self._frame[name]

    def batches(self, name: str) -> Iterator[pa.Array]:
        yield pa.array(self._frame[name].to_numpy(dtype=object), pa.list_(pa.float64()), from_pandas=True)

    def numbers(self, name: str) -> np.ndarray:
        if name not in self.names:
            return np.full(self.count, np.nan)
        try:
            return pd.to_numeric(self._frame[name]).to_numpy(dtype=float, na_value=np.nan, copy=True)
        except (TypeError, ValueError) as error:
            raise InputError(f"the column '{name}' must hold numbers: {error}") from None


class TableRows(StoredRows):
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.names = table.column_names
        self.count = table.num_rows

    def column(self, name: str) -> pd.Series:
        return self._table[name].to_pandas()

    def batches(self, name: str) -> Iterator[pa.Array]:
        yield from self._table[name].chunks

    def frame(self) -> pd.DataFrame:
        return self._table.to_pandas()

    def save(self, path: Path) -> None:
        pq.write_table(self._table, path, compression="zstd")


class ParquetRows(StoredRows):
    """The file as it is now: a later run into the same folder does not change what this object reads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # A small file is copied, since on Windows an open file could not be replaced by the next run.
            small = path.stat().st_size <= LARGEST_COPIED_BYTES
            self._source = pa.BufferReader(path.read_bytes()) if small else pa.OSFile(str(path))
            plain = pq.ParquetFile(self._source)
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(error) from None
        self.names = plain.schema_arrow.names
        self.count = plain.metadata.num_rows
        self._plain = plain
        self._coded = pq.ParquetFile(self._source, metadata=plain.metadata, read_dictionary=_text_columns(plain))

    def column(self, name: str) -> pd.Series:
        return self._read(self._coded, [name])[name].to_pandas()

    def batches(self, name: str) -> Iterator[pa.Array]:
        try:
            for batch in self._plain.iter_batches(BATCH_ROWS, columns=[name], use_threads=False):
                yield batch[name]
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(error) from None

    def frame(self) -> pd.DataFrame:
        return self._read(self._plain, None).to_pandas()

    def save(self, path: Path) -> None:
        self._source.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._source, file)

    def _read(self, file: pq.ParquetFile, names: list[str] | None) -> pa.Table:
        try:
            return file.read(names, use_threads=names is None)
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self._path} cannot be read ({error}); run the study again to rebuild it")


def _text_columns(file: pq.ParquetFile) -> list[str]:
    return [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
