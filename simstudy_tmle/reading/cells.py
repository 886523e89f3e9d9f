"""One grid point to one cell."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.estimands.question import Examples
from simstudy_tmle.estimation.settings import REPEATS
from simstudy_tmle.language.nodes import draws
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.language.tables import FILE_ROW
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.sizes import values_per_row
from simstudy_tmle.model.study import Cell, Decomposition
from simstudy_tmle.reading.file.document import Document
from simstudy_tmle.reading.file.schema import StudySpec
from simstudy_tmle.reading.question.analyses import AnalysisReader
from simstudy_tmle.reading.question.estimands import read_estimands
from simstudy_tmle.reading.question.proofreading import proofread
from simstudy_tmle.reading.world.cohort import Cohort
from simstudy_tmle.reading.world.grid import Point
from simstudy_tmle.reading.world.worlds import Worlds

POPULATION_SIZE = {"quadrature": 8192, "sample": 500_000}
SMALL_N = 256
LARGEST_DEFAULT_SIZE = 2**20


class CellBuilder:
    def __init__(
        self,
        points: list[Point],
        spec: StudySpec,
        seed: int,
        cohort: Cohort | None,
        document: Document,
        problems: Problems,
    ) -> None:
        self.spec, self.seed, self.document, self.problems = spec, seed, document, problems
        self.worlds = Worlds(spec, seed, cohort, document)
        self.all_constants = cache(lambda: [self.worlds.constants_at(point) for point in points])
        self.examples: dict[Process, Examples] = {}

    def cell(self, point: Point, grid_keys: list[str]) -> Cell | None:
        """The cell, or None after problems that leave nothing to go on with."""
        n, variant = point["n"][0], point.get("variant", ("base",))[0]
        if (found := self.worlds.at(point, self.problems)) is None:
            return None
        process, scope, solved = found[0].process, found[0].scope, found[1]
        scope = replace(scope, other_cells=self.all_constants)
        decomposition = self._decomposition(n, scope)
        if process is None:
            proofread(self.spec, scope, self.document, self.problems)
            return None
        examples = self.examples.setdefault(process, Examples(process))
        estimands = read_estimands(self.spec, examples, process.layout, scope, self.document, self.problems)
        reader = AnalysisReader(self.document, process.layout, scope, estimands, self.problems)
        analyses = reader.read(self.spec)
        if decomposition and (repeated := [each for each in analyses if each[REPEATS] > 1]):
            reader.notices.append(
                f"estimator '{repeated[0].estimator}': a median over repeats has no one set of fits, so the error "
                "terms are empty, except for linear_term and nonlinear_term"
            )
        reader.notices += _own_treatment(process)
        with self.problems.at(point["n"][1]):
            if n < process.fewest_rows:
                raise InputError(f"{process.fewest_rows:,} clusters need at least as many rows, but n is {n:,}")
            values = n * values_per_row(len(process.variables), process.layout, analyses)
            enforce("bytes of memory for one replicate", 8 * values)
        keys = {key: variant if key == "variant" else _label(scope.constants[key]) for key in grid_keys}
        influence = self.document.place("empirical_influence") if self.spec.empirical_influence else None
        return Cell(
            keys,
            n,
            self.seed,
            process,
            tuple(estimands),
            tuple(analyses),
            decomposition,
            influence,
            tuple(dict.fromkeys(reader.notices)),
            solved,
        )

    def _decomposition(self, n: int, scope: Scope) -> Decomposition | None:
        spec, place = self.spec.decomposition, self.document.place("decomposition")
        if not spec.enabled:
            return None
        size = _default_size(spec.population, n)
        if spec.size:
            with self.problems.at(self.document.place("decomposition", "size")):
                if (size := scope.whole(parse(spec.size))) < 64:
                    raise InputError(f"the population needs at least 64 points, not {size}")
                enforce("points in a reference population", size)
        return Decomposition(spec.population, size, "decomposition" in self.spec.model_fields_set, place)


def _default_size(population: str, n: int) -> int:
    """The terms shrink as n grows, so the population's error must too. Half the points do for a quarter of the rows."""
    usual = POPULATION_SIZE[population]
    if population == "quadrature" and n <= SMALL_N:
        return usual // 2
    return max(usual, min(2 ** math.ceil(math.log2(4 * n)), LARGEST_DEFAULT_SIZE))


def _own_treatment(process: Process) -> list[str]:
    """A notice for each treatment that is a function of the data file's row alone."""
    fixed = {FILE_ROW}
    for variable in process.variables:
        if variable.parents and variable.parents <= fixed and not draws(variable.tree):
            fixed.add(variable.name)
    return [
        f"the treatment '{name}' is the data file's own. Each of the file's rows then has one treatment and no chance "
        "of another, which breaks positivity and is unfair to methods that weight; simulate it with "
        "bernoulli(fitted(...))"
        for name in process.layout.treatments
        if name in fixed
    ]


def _label(value: Any) -> Any:
    """A grid value as a results cell: a whole number, a number, or a list as text."""
    if np.ndim(value):
        return "[" + ", ".join(str(_label(entry)) for entry in value) + "]"
    return int(value) if float(value).is_integer() and abs(value) < 1e15 else float(value)
