"""The results of a study, in memory or in a folder."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.figures.catalogue import draw, write_figures
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import performance_table
from simstudy_tmle.reporting.tables.markup import html_text
from simstudy_tmle.reporting.tables.render import render
from simstudy_tmle.reporting.tables.spreadsheet import csv_text, write_csv
from simstudy_tmle.reporting.verdicts.explanation import Explanation, explain
from simstudy_tmle.runner.store.manifest import read_manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS_PRINTED = 120


class Results(Summarised):
    """The rows of a study, and the summary and figures that follow from them alone."""

    def plot(self, kind: str, x: str | None = None, where: Mapping[str, object] | None = None) -> Figure:
        """A matplotlib figure. `x` is the grid key on the horizontal axis; `where` maps keys to the values to show."""
        return draw(self, kind, x, where)

    def explain(self, where: Mapping[str, object] | None = None) -> Explanation:
        """Which intervals fail, by how much, why, and what to try, as text. `where` is as in `plot`."""
        return explain(self.narrowed(where) if where else self)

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
