"""A data file to numeric columns. Its rows may be patients', so no message holds the value of a cell."""

from __future__ import annotations

import csv
import hashlib
import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy_tmle.core.errors import InputError, shorten
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.model.study import DataSource

if TYPE_CHECKING:
    import pandas as pd

MISSING = ["", " ", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
SEPARATORS = {",": '","', ";": '";"', "\t": "tab", "|": '"|"'}
IN_PYTHON = "a data frame"  # stands for the file in the text of a study that was given one


def locate(source: DataSource, written: str) -> Path:
    if isinstance(source.given, str | Path):
        if not Path(source.given).is_file():
            raise InputError(f"there is no data file '{source.given}'")
        return Path(source.given)
    remedy = "give it with --data FILE, or in Python with data="
    if source.folder is None or written == IN_PYTHON:
        raise InputError(
            f"the study needs its data ({shorten(written) or 'a file'}), which results never hold; {remedy}"
        )
    if not written:
        raise InputError(f"name the data file with the key 'file', or {remedy}")
    path = (source.folder / written).resolve()
    if not path.is_relative_to(source.folder.resolve()):
        raise InputError(f"a data file must lie in or under the study file's folder; move it there, or {remedy}")
    if not path.is_file():
        raise InputError(f"there is no file '{shorten(written)}' in the study file's folder; put it there, or {remedy}")
    return path


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_table(
    path: Path, wanted: Sequence[str], is_used: Callable[[str], bool], separator: str, decimal: str
) -> pd.DataFrame:
    """At least the columns that are used. The index of a .csv file's rows counts its lines."""
    import pandas as pd
    import pyarrow.parquet

    enforce("bytes in a data file", path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return _read_csv(path, wanted, separator, decimal)
    if suffix not in (".parquet", ".dta"):
        raise InputError(f"a data file is a .csv, .parquet or .dta file, not '{shorten(path.name)}'")
    try:
        if suffix == ".dta":
            return pd.read_stata(path)
        with pyarrow.parquet.ParquetFile(path) as file:
            enforce("rows in a data file", file.metadata.num_rows)
            used = [name for name in file.schema_arrow.names if is_used(name.strip())]
            enforce("cells in the used columns of a data file", file.metadata.num_rows * len(used))
            return file.read(used).to_pandas(ignore_metadata=True, self_destruct=True, split_blocks=True)
    except InputError:
        raise
    except Exception as error:  # a library's own words might quote the file
        raise InputError(f"'{path.name}' cannot be read as a {suffix} file ({type(error).__name__})") from None


def _read_csv(path: Path, wanted: Sequence[str], separator: str, decimal: str) -> pd.DataFrame:
    import pandas as pd

    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = _header(list(islice(file, 30)), wanted, separator)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                path,
                sep=separator,
                decimal=decimal,
                encoding="utf-8-sig",
                skiprows=header[0],
                index_col=False,
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except UnicodeDecodeError:
        raise InputError(f"'{path.name}' is not UTF-8 text; save it as CSV UTF-8") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error):
        raise InputError(
            f"a line of '{path.name}' has more cells than the header, or a quote that is not closed; a number with a "
            "decimal comma needs another separator"
        ) from None
    frame.columns, frame.index = pd.Index(header[1]), frame.index + header[0] + 2
    is_blank = frame.isna().all(axis=1)
    return frame[~is_blank] if is_blank.any() else frame


def _header(lines: Sequence[str], wanted: Sequence[str], separator: str) -> tuple[int, list[str]]:
    """The number of blank lines above the header, and its names. Where it is plainly misread, the cause is named."""

    def cells(line: str, separator: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]

    first = next((number for number, line in enumerate(lines) if any(cells(line, separator))), None)
    if first is None:
        raise InputError("the data file is empty")
    if set(wanted).isdisjoint(cells(lines[first], separator)):
        for number, line in enumerate(lines):
            for other in (other for other in {separator: "", **SEPARATORS} if set(wanted) <= set(cells(line, other))):
                if other != separator:
                    raise InputError(f"the file has another separator; add separator: {SEPARATORS[other]} to dgp.data")
                raise InputError(f"the column names are on line {number + 1}; remove the title lines above the header")
    return first, cells(lines[first], separator)
