"""One grid point to one cell."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.estimands.question import Examples
from simstudy_tmle.estimation.settings import REPEATS
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Budget, Scope
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.sizes import values_per_row
from simstudy_tmle.model.study import Cell, Decomposition
from simstudy_tmle.reading.file.document import Document, mentions
from simstudy_tmle.reading.file.schema import StudySpec
from simstudy_tmle.reading.question.analyses import AnalysisReader
from simstudy_tmle.reading.question.estimands import read_estimands
from simstudy_tmle.reading.question.proofreading import proofread
from simstudy_tmle.reading.question.roles import Roles
from simstudy_tmle.reading.world.dgp import VariableReader, read_parameters
from simstudy_tmle.reading.world.grid import Point
from simstudy_tmle.reading.world.process import build_process, distributions

POPULATION_SIZE = {"quadrature": 8192, "sample": 500_000}
LARGEST_DEFAULT_SIZE = 2**20


class CellBuilder:
    def __init__(self, spec: StudySpec, seed: int, document: Document, problems: Problems) -> None:
        self.spec, self.seed, self.document, self.problems = spec, seed, document, problems
        self.distributions = distributions()
        self.processes: dict[str, tuple[Process | None, Scope]] = {}
        self.examples: dict[Process, Examples] = {}
        self.process_uses_n = bool(mentions([spec.dgp.variables, spec.dgp.variants, dict(spec.roles)], "n"))

    def cell(self, point: Point, grid_keys: list[str]) -> Cell | None:
        """The cell, or None after problems that leave nothing to go on with."""
        n, variant = point["n"][0], point.get("variant", ("base",))[0]
        written = {
            name: point[name]
            if name in point and name not in ("n", "variant")
            else (value, self.document.place("dgp", "parameters", name))
            for name, value in self.spec.dgp.parameters.items()
        }
        scope = read_parameters(written, Scope({"n": n}, distributions=self.distributions), self.problems)
        process, scope = self._process(scope, variant)
        scope = replace(scope, constants={**scope.constants, "n": n}, budget=Budget())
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
        with self.problems.at(point["n"][1]):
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
        )

    def _process(self, scope: Scope, variant: str) -> tuple[Process | None, Scope]:
        """Cells that differ only in what the process does not use share it."""
        constants = {name: np.asarray(value).tolist() for name, value in scope.constants.items()}
        key = repr((variant, scope.broken, constants if self.process_uses_n else {**constants, "n": None}))
        if key not in self.processes:
            self.processes[key] = self._build(scope, variant)
        return self.processes[key]

    def _build(self, scope: Scope, variant: str) -> tuple[Process | None, Scope]:
        """The process, unless it has problems, and the scope of the analysis."""
        dgp, problems, before = self.spec.dgp, self.problems, self.problems.count
        roles = Roles.read(self.spec.roles, scope, self.document, problems)
        replacement = None if variant == "base" else (variant, dgp.variants[variant])
        reader = VariableReader(self.document, scope, problems)
        variables, scope = reader.read(dgp.variables, replacement, roles.observed)
        roles.check(scope.columns, scope, problems)
        hidden = dict.fromkeys(roles["hidden"], "is hidden, so estimators and regimes cannot use it")
        observed = dict.fromkeys(name for name in scope.columns if name not in hidden)
        process = None
        if problems.count == before and not scope.broken and not self.document.lost("roles"):
            with problems.at(self.document.place("dgp")):
                if not variables:
                    raise InputError("every variable is a constant")
                process = build_process(variables, roles, problems)
        return process if problems.count == before else None, replace(scope, columns=observed, refused=hidden)

    def _decomposition(self, n: int, scope: Scope) -> Decomposition | None:
        spec, place = self.spec.decomposition, self.document.place("decomposition")
        if not spec.enabled:
            return None
        size = max(POPULATION_SIZE[spec.population], min(2 ** math.ceil(math.log2(4 * n)), LARGEST_DEFAULT_SIZE))
        if spec.size:
            with self.problems.at(self.document.place("decomposition", "size")):
                if (size := scope.whole(parse(spec.size))) < 64:
                    raise InputError(f"the population needs at least 64 points, not {size}")
                enforce("points in a reference population", size)
        return Decomposition(spec.population, size, "decomposition" in self.spec.model_fields_set, place)


def _label(value: Any) -> Any:
    """A grid value as a results cell: a whole number, a number, or a list as text."""
    if np.ndim(value):
        return "[" + ", ".join(str(_label(entry)) for entry in value) + "]"
    return int(value) if float(value).is_integer() and abs(value) < 1e15 else float(value)
