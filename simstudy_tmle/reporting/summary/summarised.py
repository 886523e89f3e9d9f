"""A study's rows with their summary: all that tables, verdicts and figures are made from."""

from __future__ import annotations

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy_tmle.core.columns import free_name
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where, selected
from simstudy_tmle.reporting.summary.groups import Groups
from simstudy_tmle.reporting.summary.marks import SUSPECT
from simstudy_tmle.reporting.summary.messages import messages
from simstudy_tmle.reporting.summary.rows import ParquetRows, TableRows
from simstudy_tmle.reporting.summary.table import summarize_groups
from simstudy_tmle.reporting.tables.labels import Labels
from simstudy_tmle.runner.store.in_force import ANALYSIS, Record
from simstudy_tmle.runner.store.manifest import Manifest


class Summarised:
    """The rows are in `table`, or else in `folder`."""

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
        self.labels = Labels(manifest.get("labels"))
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
        """A data frame with one row of performance measures for each cell, scenario, estimator and estimand.

        Example:
            >>> coverage = results.summary().pivot_table("coverage", ["scenario", "n"], "estimator")
        """
        return self._summary.copy()

    def measure(self, name: str) -> pd.Series:
        """A column of the summary by its usual name, even if a grid key has taken that; blank if there is none."""
        summary, name = self._summary, free_name(name, self.keys)
        return summary[name] if name in summary else pd.Series(np.nan, summary.index)

    def analyses(self) -> list[Record | None]:
        """For each row of the summary, the models and settings in force. Releases before 0.3.0 recorded none."""
        records = self.manifest.get("analyses", [])
        series = self.manifest["series"] if records else []
        numbers = {tuple(each[key] for key in self.keys): each[ANALYSIS] for each in series}
        rows = self._summary[self.keys].itertuples(index=False, name=None)
        return [records[numbers[row]] if row in numbers else None for row in rows]

    def warnings(self) -> list[str]:
        """What casts doubt on the numbers themselves."""
        with np.errstate(all="ignore"):
            suspect = self._summary[SUSPECT.applies(self._summary)]
        if suspect.empty:
            return []
        first = self.groups.describe(suspect.index[0])
        others = f" and {len(suspect) - 1:,} more" if len(suspect) > 1 else ""
        return [
            f"{SUSPECT.meaning} ({first}{others}). Check the truth by simulating the process, and report the study."
        ]

    def narrowed(self, where: Where) -> Self:
        """The same results, with a summary, figures and messages of only the rows that match. It writes no files.

        Args:
            where: the values to keep, by key.

        Example:
            >>> print(results.narrowed({"n": 100, "estimator": "tmle"}))
        """
        part = copy.copy(self)
        part.folder, part._summary = None, selected(self._summary, self.keys, where)
        part._where = {key: part._summary[key].unique().tolist() for key in where}
        return part

    def messages(self) -> pd.DataFrame:
        """A data frame of each failure or warning, with its count and the keys and replicate of its first row.

        Example:
            >>> failures = results.messages().query("status == 'failed'")
        """
        return messages(self.rows, self.keys, self._where)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return summarize_groups(self.groups)

    def _stored_rows(self) -> ParquetRows:
        if self.folder is not None and (path := self.folder / "replicates.parquet").exists():
            return ParquetRows(path)
        if self.unfinished:
            raise InputError(f"the study has no rows yet, since it is unfinished: {self.unfinished}")
        raise InputError(f"{self.folder} has no replicates.parquet; run its study.yaml to compute the rows")
