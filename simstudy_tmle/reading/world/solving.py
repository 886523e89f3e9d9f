"""Parameters written as `solve(ESTIMAND == VALUE)`: the values that make their equations hold together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, Place, Problem, StudyError, located
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.diagnostics.truth import true_value
from simstudy_tmle.language.nodes import Call, Each, Name, Node, Number, call, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs.population_means import population_means
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.integrate import roughly
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.reading.world.roots import RootSearch

# Rough values have a seed that no study has, so that none is ever taken from a cache for a true one.
ROUGH_SEED = 2**400


@dataclass(frozen=True)
class World:
    """A process, with the scope of its analysis and the scope that holds the hidden variables too."""

    process: Process | None
    scope: Scope
    whole_scope: Scope


@dataclass(frozen=True)
class Equation:
    left: Node
    right: Node
    text: str
    place: Place


def equations_of(written: Mapping[str, tuple[Any, Place]]) -> dict[str, Equation]:
    """By the name of the parameter."""
    equations = {}
    for name, (value, place) in written.items():
        if not (isinstance(value, str) and value.lstrip().lower().startswith("solve")):
            continue
        with located(place):
            node = parse(value)
            if not isinstance(node, Call) or node.function.lower() != "solve":
                continue
            sides = node.args[0] if len(node.args) == 1 else None
            if not isinstance(sides, Call) or sides.function != "==":
                raise InputError("solve() takes one equation with ==, as in solve(mean(y) == 0.1)")
            equations[name] = Equation(sides.args[0], sides.args[1], value.strip()[len("solve") :].strip()[1:-1], place)
            enforce("solved parameters", len(equations))
    return equations


@dataclass
class Solver:
    """`world` makes the process at some values of the parameters, or raises its problems."""

    equations: Mapping[str, Equation]
    world: Callable[[Mapping[str, float]], World]
    read_estimand: Callable[[Node, World], Estimand]
    seed: int
    first_error: InputError | None = None

    def solution(self) -> dict[str, float]:
        """It is found on few points, which are quick, and then polished on as many as a truth gets."""
        search = RootSearch(lambda point: self._sides(point, ROUGH_SEED))
        with roughly(), np.errstate(all="ignore"):
            point = search.root(len(self.equations))
            if point is not None:
                search.measure_slopes(point)
        if point is not None:
            self.first_error, search.sides = None, lambda point: self._sides(point, self.seed)
            with np.errstate(all="ignore"):
                point = search.newton(point, share_of_error=0.5)
            if point is None and self.first_error:
                raise self.first_error
        if point is None:
            raise self._failure(search.reached)
        return dict(zip(self.equations, point.tolist(), strict=True))

    def _sides(self, point: Array, seed: int) -> Array | None:
        try:
            world = self.world(dict(zip(self.equations, point.tolist(), strict=True)))
            columns = []
            for equation in self.equations.values():
                with located(equation.place):
                    left, right = (self._value(side, world, seed) for side in (equation.left, equation.right))
                columns.append([left[0], right[0], np.hypot(left[1], right[1])])
        except InputError as error:
            if error.final:
                raise
            self.first_error = self.first_error or error
            return None
        return np.array(columns).T

    def _value(self, node: Node, world: World, seed: int) -> tuple[float, float]:
        """With its error. That of a moment inside a larger expression is carried over by a difference."""
        assert world.process
        moments = {part: _moment(part, world, seed) for part in walk(node) if _is_moment(part, world.whole_scope)}

        def value_at(shifted: Node | None) -> tuple[float, float]:
            numbers = {part: Number(value + error * (part == shifted)) for part, (value, error) in moments.items()}
            estimand = self.read_estimand(_replaced(node, numbers), world)
            if {"sample", "covariates"} & set(estimand.over):
                raise InputError("solve() needs a population's value, and this one varies by replicate")
            truth = true_value(world.process, estimand, seed)  # type: ignore[arg-type]
            if estimand.is_ratio:
                return float(np.exp(truth.value)), float(np.exp(truth.value) * truth.error)
            return truth.value, truth.error

        value, error = value_at(None)
        carried = [value_at(part)[0] - value for part, (_, own) in moments.items() if own]
        return value, float(np.linalg.norm([error, *carried]))

    def _failure(self, reached: list[Array]) -> InputError:
        if not reached:
            assert self.first_error
            return self.first_error
        lefts, problems = np.array(reached)[:, 0], []
        together = "" if len(self.equations) == 1 else f", together with {', '.join(self.equations)} solved"
        for index, (name, equation) in enumerate(self.equations.items()):
            seen = lefts[:, index]
            seen = np.where(np.abs(seen) < 1e-12 * min(np.abs(seen).max(), 1), 0.0, seen)  # rounding
            low, high = seen.min(), seen.max()
            found = (
                f"its left side stays at {low:.6g}" if low == high else f"its left side reached {low:.6g} to {high:.6g}"
            )
            problems.append(Problem(equation.place, f"no value of '{name}' gives {equation.text}{together}; {found}"))
        return StudyError(*problems)


def _is_moment(node: Node, scope: Scope) -> bool:
    """Whether this is the mean or variance of a variable, and not of a regime."""
    if not isinstance(node, Call) or node.function.lower() not in ("mean", "variance") or len(node.args) != 1:
        return False
    if isinstance(node.args[0], Name):
        return node.args[0].name in scope.columns
    try:
        scope.resolve(node.args[0])
    except InputError:  # it is an index of a loop, or a mistake that the estimand's reader will name
        return False
    return True


def _moment(node: Node, world: World, seed: int) -> tuple[float, float]:
    assert isinstance(node, Call)

    def mean_of(tree: Node) -> Array:
        assert world.process
        return population_means(world.process, lambda process: [Expectation(process.variables, tree)], seed)[0]

    sets = mean_of(tree := world.whole_scope.resolve(node.args[0]))
    if node.function.lower() == "variance":
        sets = mean_of(call("^", call("+", tree, Number(-float(sets.mean()))), Number(2.0)))
    if not np.isfinite(sets).all():
        raise InputError(f"the {node.function} that solve() is given is not finite")
    return float(sets.mean()), float(error_of_sets(sets))


def _replaced(node: Node, numbers: Mapping[Node, Node]) -> Node:
    if node in numbers:
        return numbers[node]
    if isinstance(node, Each):
        return replace(node, body=_replaced(node.body, numbers))
    return replace(node, args=tuple(_replaced(arg, numbers) for arg in node.args)) if isinstance(node, Call) else node
