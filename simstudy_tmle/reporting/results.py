"""The results of a study, in memory or in a folder."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where, selected
from simstudy_tmle.reporting.contents import performance_table
from simstudy_tmle.reporting.figures.catalogue import draw, write_figures
from simstudy_tmle.reporting.groups import Groups
from simstudy_tmle.reporting.markup import html_text
from simstudy_tmle.reporting.messages import messages
from simstudy_tmle.reporting.rows import ParquetRows, TableRows
from simstudy_tmle.reporting.spreadsheet import csv_text, write_csv
from simstudy_tmle.reporting.summary import summarize_groups
from simstudy_tmle.reporting.tables import render
from simstudy_tmle.runner.store.manifest import Manifest, read_manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS_PRINTED = 120


class Results:
    """The rows of a study, and the summary and figures that follow from them alone."""

    def __init__(
        self,
        manifest: Manifest,
        study_text: str,
        folder: str | os.PathLike[str] | None = None,
        table: pa.Table | None = None,
    ) -> None:
        self.manifest = manifest
        self.study_text = study_text
        self.folder = None if folder is None else Path(folder)
        self.rows = self._stored_rows() if table is None else TableRows(table)
        self.grid_keys: list[str] = list(manifest["grid_keys"])
        self.keys = [*self.grid_keys, "scenario", "estimator", "estimand"]
        self._where: Where = {}

    @property
    def title(self) -> str:
        return str(self.manifest.get("title") or self.manifest["name"])

    @property
    def unfinished(self) -> str | None:
        """What is missing, unless the latest run finished."""
        if self.manifest.get("status") == "finished":
            return None
        return str(self.manifest.get("unfinished") or "run it again to finish it")

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """One row per cell, scenario, estimator, estimand and replicate."""
        return self.rows.frame()

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.rows, self.keys)

    def summary(self) -> pd.DataFrame:
        """One row of performance measures per cell, scenario, estimator and estimand."""
        return self._summary.copy()

    def narrowed(self, where: Where) -> Results:
        """The same rows, with a summary, figures and messages of only those that match. It writes no files."""
        part = copy.copy(self)
        part.folder, part._summary = None, selected(self._summary, self.keys, where)
        part._where = {key: part._summary[key].unique().tolist() for key in where}
        return part

    def messages(self) -> pd.DataFrame:
        """Each failure or warning with its count, and the keys and replicate of its first row."""
        return messages(self.rows, self.keys, self._where)

    def plot(self, kind: str, x: str | None = None, where: Mapping[str, object] | None = None) -> Figure:
        """A matplotlib figure. `x` is the grid key on the horizontal axis; `where` maps keys to the values to show."""
        return draw(self, kind, x, where)

    def write_summary(self) -> Path:
        path = self.output_folder() / "summary.csv"
        write_csv(path, csv_text(self._summary))
        return path

    def write_figures(
        self,
        kinds: str | Sequence[str] | None = None,
        format: str = "png",
        x: str | None = None,
        where: Mapping[str, object] | None = None,
    ) -> list[Path]:
        """Write `figures/KIND.FORMAT` for the given kinds, or for all that apply.

        With `x` or `where`, as in `plot`, the file is `KIND-selection.FORMAT`.
        """
        return write_figures(self, self.output_folder() / "figures", kinds, format, x, where)

    def output_folder(self) -> Path:
        """The folder, if files made from these rows belong in it."""
        if self.folder is None:
            raise InputError("these results are only in memory; run the study with `out` to write files")
        current = read_manifest(self.folder)
        if "checksums" in current:
            raise InputError(f"{self.folder} is an archive, which is never changed; run its study.yaml instead")
        if current.get("fingerprint") != self.manifest.get("fingerprint"):
            raise InputError(f"{self.folder} now holds the results of another run; read it again")
        return self.folder

    def __repr__(self) -> str:
        lines = render(self).splitlines()
        if len(lines) > MOST_ROWS_PRINTED:
            lines = [*lines[:MOST_ROWS_PRINTED], f"... summary() has all {len(self._summary):,} rows"]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return html_text(performance_table(self), MOST_ROWS_PRINTED)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return summarize_groups(self.groups)

    def _stored_rows(self) -> ParquetRows:
        if self.folder is not None and (path := self.folder / "replicates.parquet").exists():
            return ParquetRows(path)
        if self.unfinished:
            raise InputError(f"the study has no rows yet, since it is unfinished: {self.unfinished}")
        raise InputError(f"{self.folder} has no replicates.parquet; run its study.yaml to compute the rows")


def read_results(path: str | os.PathLike[str]) -> Results:
    """Open a results folder, or an archive that was made with its replicates."""
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    try:
        study_text = (folder / "study.yaml").read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        study_text = None
    except (OSError, UnicodeError) as error:
        raise InputError(f"{folder / 'study.yaml'} cannot be read: {error}") from None
    results = Results(manifest, study_text or "", folder)  # An unfinished run is the likelier fault, so it goes first.
    if study_text is None:
        raise InputError(f"{folder} has no study.yaml; run the study again")
    return results
