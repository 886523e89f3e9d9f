"""What a study is once it has been read: frozen, validated, and with every index and parameter filled in."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simstudy_tmle.core.errors import Place
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.scheme import DataFile


@dataclass(frozen=True)
class Decomposition:
    population: str
    size: int
    required: bool = field(default=False, repr=False)
    place: Place = field(default=Place(), compare=False, repr=False)


@dataclass(frozen=True)
class Cell:
    """One grid point. `keys` holds its value of every grid key; `empirical_influence` is where it was asked for.

    There is one analysis for each scenario, estimator and estimand that it serves.
    """

    keys: dict[str, Any]
    n: int
    seed: int
    process: Process
    estimands: tuple[Estimand, ...]
    analyses: tuple[Analysis, ...]
    decomposition: Decomposition | None
    empirical_influence: Place | None
    notices: tuple[str, ...] = ()
    solved: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.keys.items())


@dataclass(frozen=True, repr=False, eq=False)
class DataSource:
    """`folder` is the study file's, and `given` a path or a data frame that takes the place of `dgp.data.file`."""

    folder: Path | None = None
    given: Any = None


@dataclass(frozen=True)
class Precision:
    """The Monte Carlo errors to reach, by measure, and the size of the pilot that finds the replicates for them."""

    errors: dict[str, float]
    pilot: int


@dataclass(frozen=True, repr=False)
class Study:
    """`text` is the study file with overrides applied, and `data` the same as plain values.

    With `until`, `replicates` is the most that a cell may get, until a run's pilot has set the `counts` of the cells.
    """

    name: str
    title: str
    seed: int
    replicates: int
    cells: tuple[Cell, ...]
    notices: tuple[str, ...]
    text: str
    data: dict[str, Any]
    source: DataSource = field(default_factory=DataSource)
    until: Precision | None = None
    counts: tuple[int, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def sized_cells(self) -> list[tuple[Cell, int]]:
        """Each cell with its number of replicates."""
        return list(zip(self.cells, self.counts or [self.replicates] * len(self.cells), strict=True))

    @property
    def data_file(self) -> DataFile | None:
        scheme = self.cells[0].process.scheme
        return scheme.file if scheme else None

    @property
    def grid_keys(self) -> list[str]:
        return list(self.cells[0].keys)

    @property
    def rows(self) -> int:
        return sum(count * len(cell.analyses) for cell, count in self.sized_cells)

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.cells)} cells, {self.replicates:,} replicates, {self.rows:,} rows>"
