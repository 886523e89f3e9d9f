"""A grid point to its process, with the parameters that are solved for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import InputError, Place, Problems
from simstudy_tmle.language import forms
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.language.resolve import Budget, Scope
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.reading.file.document import Document, mentions
from simstudy_tmle.reading.file.schema import StudySpec
from simstudy_tmle.reading.question.estimands import read_one_estimand
from simstudy_tmle.reading.question.roles import Roles
from simstudy_tmle.reading.world.cohort import Cohort
from simstudy_tmle.reading.world.dgp import VariableReader, read_parameters
from simstudy_tmle.reading.world.fitted import fitted
from simstudy_tmle.reading.world.grid import Point
from simstudy_tmle.reading.world.process import build_process, distributions
from simstudy_tmle.reading.world.solving import Solver, World, equations_of

Written = Mapping[str, tuple[Any, Place]]


class Worlds:
    """Cells that differ only in what the process does not use share it, and its solutions."""

    def __init__(self, spec: StudySpec, seed: int, cohort: Cohort | None, document: Document) -> None:
        self.spec, self.seed, self.cohort, self.document = spec, seed, cohort, document
        self.distributions = distributions()
        self.calls: dict[str, Any] = {**forms.CALLS, "fitted": partial(fitted, cohort)}
        dgp = spec.dgp
        self.uses_n = bool(mentions([dgp.variables, dgp.variants, dgp.keep, dict(spec.roles)], "n"))
        self._worlds: dict[str, World] = {}
        self._solutions: dict[str, dict[str, float] | None] = {}

    def at(self, point: Point, problems: Problems) -> tuple[World, dict[str, float]] | None:
        """The world and its solved parameters, or None if those have no solution."""
        n, variant = point["n"][0], point.get("variant", ("base",))[0]
        written = self._written(point)
        if (solved := self._solved(written, variant, n, problems)) is None:
            return None
        scope = self._parameters(written, solved, n, problems)
        constants = {name: np.asarray(value).tolist() for name, value in scope.constants.items()}
        key = repr((variant, scope.broken, constants if self.uses_n else {**constants, "n": None}))
        if key not in self._worlds:
            self._worlds[key] = self._build(scope, variant, problems)
        return _of_size(self._worlds[key], n), solved

    def _written(self, point: Point) -> Written:
        return {
            name: point[name]
            if name in point and name not in ("n", "variant")
            else (value, self.document.place("dgp", "parameters", name))
            for name, value in self.spec.dgp.parameters.items()
        }

    def constants_at(self, point: Point) -> Mapping[str, Any]:
        """For telling shares from counts, so a parameter that is written `1.0` is taken as another share, a half."""
        written = self._written(point)
        halves = {name: 0.5 for name, (value, _) in written.items() if repr(value) == "1.0"}
        return self._parameters(written, halves, point["n"][0], Problems()).constants

    def _parameters(self, written: Written, solved: Mapping[str, float], n: int, problems: Problems) -> Scope:
        values = {name: (solved.get(name, value), place) for name, (value, place) in written.items()}
        return read_parameters(values, Scope({"n": n}, distributions=self.distributions), problems)

    def _solved(self, written: Written, variant: str, n: int, problems: Problems) -> dict[str, float] | None:
        values = [value for value, _ in written.values()]
        # A statistic within groups may have a limit that depends on their sizes.
        needs_n = (
            self.uses_n or mentions(values, "n") or mentions([self.spec.dgp.variables, self.spec.dgp.variants], "by")
        )
        key = repr((variant, values, n if needs_n else None))

        def world(solved: Mapping[str, float]) -> World:
            own = Problems()
            made = self._build(self._parameters(written, solved, n, own), variant, own)
            own.raise_any()
            if made.process is None:
                raise InputError("solve() needs the roles, which have errors")
            return _of_size(made, n)

        if key not in self._solutions:
            self._solutions[key] = None
            with problems.at(self.document.place("dgp", "parameters")):
                equations = equations_of(written)
                self._solutions[key] = (
                    Solver(equations, world, self._estimand, self.seed).solution() if equations else {}
                )
        return self._solutions[key]

    def _estimand(self, node: Node, world: World) -> Estimand:
        assert world.process
        return read_one_estimand(node, self.spec, world.process, world.scope, self.document)

    def _build(self, scope: Scope, variant: str, problems: Problems) -> World:
        """It has no process if that has problems."""
        dgp, before = self.spec.dgp, problems.count
        from_file = self.cohort.columns if self.cohort else ()
        roles = Roles.read(self.spec.roles, replace(scope, columns=from_file), self.document, problems)
        replacement = None if variant == "base" else (variant, dgp.variants[variant])
        reader = VariableReader(self.document, replace(scope, calls=self.calls), problems, self.cohort)
        variables, whole = reader.read(dgp.variables, replacement, roles.observed, dgp.keep)
        whole = replace(whole, calls={})
        roles.check(whole.columns, whole, problems)
        hidden = dict.fromkeys(roles["hidden"], "is hidden, so estimators and regimes cannot use it")
        observed = dict.fromkeys(name for name in whole.columns if name not in hidden)
        process = None
        if problems.count == before and not whole.broken and not self.document.lost("roles"):
            with problems.at(self.document.place("dgp")):
                if not whole.columns:
                    raise InputError("every variable is a constant")
                process = build_process(variables, roles, self.cohort, self.seed, problems)
        return World(
            process if problems.count == before else None, replace(whole, columns=observed, refused=hidden), whole
        )


def _of_size(world: World, n: int) -> World:
    def with_n(scope: Scope) -> Scope:
        return replace(scope, constants={**scope.constants, "n": n}, budget=Budget())

    process = world.process
    if process and process.scheme and process.scheme.no_limit:
        process = replace(process, scheme=replace(process.scheme, rows=n))
    return World(process, with_n(world.scope), with_n(world.whole_scope))
