"""The results of a study, in memory or in a folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where
from simstudy_tmle.reporting.figures.catalogue import draw, write_figures
from simstudy_tmle.reporting.figures.choices import Choices
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import Names, performance_table
from simstudy_tmle.reporting.tables.layout import Look
from simstudy_tmle.reporting.tables.markup import html_text
from simstudy_tmle.reporting.tables.render import render
from simstudy_tmle.reporting.tables.spreadsheet import csv_text, write_csv
from simstudy_tmle.reporting.verdicts.explanation import Explanation, explain
from simstudy_tmle.runner.store.manifest import read_manifest

if TYPE_CHECKING:
    from simstudy_tmle.reporting.figures.sheet import StudyFigure

MOST_ROWS_PRINTED = 120


class Results(Summarised):
    """The rows of a study, and the summary, tables and figures that follow from them alone.

    `replicates` is a data frame with a row for each cell, scenario, estimator, estimand and replicate. `manifest` is a
    dict that says what was run, and with which versions.
    """

    def table(
        self,
        format: str = "table",
        *,
        measures: Names = None,
        across: Names = None,
        down: Names = None,
        where: Where | None = None,
        decimals: int | None = None,
        errors: bool = True,
        marks: bool = True,
    ) -> str:
        """The performance table as text, with the study's labels.

        Args:
            format: `table` for a terminal, `csv`, `markdown` or `latex`.
            measures: the columns of the summary to show, as a list or as text with commas.
            across: the keys whose values go across. A key is a grid key, `scenario`, `estimator` or `estimand`.
            down: the keys that go down, in order.
            where: the values to keep, by key, such as `{"n": [100, 400]}`.
            decimals: a fixed number of decimals. By default a number keeps the digits that its error supports.
            errors: whether Monte Carlo errors follow in parentheses.
            marks: whether letters mark the rows that need care.

        Example:
            >>> latex = results.table("latex", measures="bias,coverage", across="n", decimals=3, marks=False)
        """
        rows = self.narrowed(where) if where else self
        return render(rows, format, measures, across, down, Look(decimals, errors, marks))

    def plot(
        self,
        kind: str,
        x: str | None = None,
        where: Where | None = None,
        *,
        rows: Names = None,
        columns: Names = None,
        colour: str | None = None,
        measures: Names = None,
        width: float | str | None = None,
        titles: bool = True,
    ) -> StudyFigure:
        """A matplotlib figure. Its `caption` holds its titles and notes as text.

        Args:
            kind: one of the kinds of figure, such as `coverage`, `bias` or `nested_loop`.
            x: the key on the horizontal axis.
            where: the values to keep, by key.
            rows: the keys that make the rows of panels.
            columns: the keys that make their columns.
            colour: the key that colours and markers tell apart; by default `estimator`.
            measures: the columns of the summary that a nested-loop plot shows.
            width: `single` or `double` for a journal's columns, a length such as `"12cm"`, or a number of inches.
            titles: whether the title and the notes are drawn.

        Example:
            >>> figure = results.plot("coverage", columns="estimator", colour="scenario", width="double", titles=False)
            >>> figure.savefig("coverage.pdf")
        """
        return draw(self, kind, Choices(x, where, rows, columns, colour, measures, width, titles))

    def explain(self, where: Where | None = None) -> Explanation:
        """Which intervals fail, by how much, why, and what to try, as text.

        Args:
            where: the values to keep, by key.

        Example:
            >>> print(results.explain(where={"scenario": "Q_wrong"}))
        """
        return explain(self.narrowed(where) if where else self)

    def write_summary(self) -> Path:
        path = self.output_folder() / "summary.csv"
        write_csv(path, csv_text(self._summary))
        return path

    def write_figures(
        self, kinds: Names = None, format: str = "png", x: str | None = None, where: Where | None = None, **choices: Any
    ) -> list[Path]:
        """Write `figures/KIND.FORMAT` in the results folder, and return the paths.

        Args:
            kinds: the kinds of figure; by default all that apply.
            format: `png`, `pdf` or `svg`.
            x: as in `plot`.
            where: as in `plot`.
            choices: the other arguments of `plot`. With any choice, the file is `KIND-selection.FORMAT`.

        Example:
            >>> results.write_figures("bias", "pdf", width="single")
        """
        return list(write_figures(self, self.output_folder() / "figures", kinds, format, Choices(x, where, **choices)))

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
    """Open a results folder, or an archive that was made with its replicates, as `Results`.

    Args:
        path: the folder.

    Example:
        >>> results = st.read_results("results/first")
    """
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
