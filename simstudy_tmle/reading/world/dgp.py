"""The `dgp` section to parameters and an ordered list of variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import AlreadyReported, InputError, Place, Problems, shorten, unknown
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language import matrices
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Index, Name, Node, Number, Range
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.scheme import KEPT
from simstudy_tmle.reading.file.document import Document, KeyPath
from simstudy_tmle.reading.world.cohort import Cohort

_LOOP = re.compile(r"for\s+(\w+)\s+in\s+(.+)", re.DOTALL)
_SAMPLE_SIZE = "'n' is the sample size, which the grid sets; choose another name"
_RESERVED = ("and", "or", "not")


def expression(value: Any) -> Node:
    if isinstance(value, int | float):
        if not abs(value) <= 1e308:
            raise InputError("a number must be finite")
        return Number(float(value))
    if not isinstance(value, str):
        raise InputError(
            "this is empty" if value is None else f"expected an expression, not {shorten(repr(value), 50)}"
        )
    return parse(value)


def _check_name(name: str) -> None:
    if name == "n":
        raise InputError(_SAMPLE_SIZE)
    if not name.isidentifier() or name in _RESERVED:
        raise InputError(f"'{shorten(name)}' cannot be a name; use letters, digits and _, and start with a letter")


def read_parameters(written: Mapping[str, tuple[Any, Place]], scope: Scope, problems: Problems) -> Scope:
    constants = dict(scope.constants)
    later = dict.fromkeys(written, "is used before it is defined; move it up")
    scope = replace(scope, constants=constants)
    for name, (value, place) in written.items():
        before = problems.count
        with problems.at(place):
            _check_name(name)
            constants[name] = _parameter(value, replace(scope, refused=later))
        if problems.count > before:
            scope = replace(scope, broken=scope.broken | {name})
    return scope


def _parameter(value: Any, scope: Scope) -> Any:
    if not isinstance(value, list):
        return matrices.constant(expression(value), scope)
    entries = [_parameter(entry, scope) for entry in value]
    scope.budget.spend(sum(map(np.size, entries)) // 10)
    if len({np.shape(entry) for entry in entries}) != 1 or np.ndim(entries[0]) > 1:
        raise InputError("a list must hold numbers, or rows of equal length")
    return np.array(entries, dtype=float)


@dataclass(frozen=True)
class _Definition:
    """One line of `variables` at one turn of its loops."""

    columns: tuple[str, ...]
    value: Any
    indices: Mapping[str, float]
    place: Place


@dataclass
class VariableReader:
    document: Document
    scope: Scope
    problems: Problems
    cohort: Cohort | None = None
    broken: set[str] = field(default_factory=set)

    def read(
        self, variables: Any, variant: tuple[str, Any] | None, with_role: Collection[str], keep: str = ""
    ) -> tuple[list[Variable], Scope]:
        """The variables that are not constants, and the scope of all. After a problem, only the scope is of use."""
        definitions = self._definitions(variables, ("dgp", "variables"))
        if variant:
            self._replace(definitions, self._definitions(variant[1], ("dgp", "variants", variant[0])))
        resolved, scope = self._resolve(definitions, with_role)
        if self.cohort:
            resolved.insert(0, self.cohort.row(self.document.place("dgp", "data")))
        if keep:
            with self.problems.at(place := self.document.place("dgp", "keep")):
                condition = Variable(KEPT, scope.drawing(KEPT).resolve(parse(keep)), place)
                last = max((index for index, each in enumerate(resolved) if each.name in condition.parents), default=-1)
                resolved.insert(last + 1, condition)
        return resolved, scope

    def _definitions(self, block: Any, path: KeyPath) -> dict[str, _Definition]:
        definitions: dict[str, _Definition] = {}
        for definition in self._expand(block, path, self.scope):
            with self.problems.at(definition.place):
                enforce("variables", len(definitions) + len(definition.columns), final=True)
                for column in definition.columns:
                    self._check_new(column, definitions)
                    definitions[column] = definition
        return definitions

    def _check_new(self, column: str, definitions: Mapping[str, _Definition]) -> None:
        _check_name(column)
        if column in definitions:
            first = definitions[column]
            where = f", first on line {first.place.line}" if first.place.line else ""
            hint = "; in a loop, give it an index, as in L[t]" if first.indices else ""
            raise InputError(f"'{column}' is defined twice{where}{hint}")
        if column in self.scope.constants:
            raise InputError(f"'{column}' is already a parameter")
        if self.cohort and column in self.cohort.columns:
            raise InputError(f"'{column}' already comes from the data file; to simulate it, leave it out of columns")

    def _expand(self, block: Any, path: KeyPath, scope: Scope) -> Iterator[_Definition]:
        for key, value in block.items():
            before = self.problems.count
            with self.problems.at(place := self.document.place(*path, key)):
                scope.budget.spend()
                if loop := _LOOP.fullmatch(key):
                    for index in self._turns(loop[1], parse(loop[2]), value, scope):
                        yield from self._expand(value, (*path, key), scope.at(loop[1], index))
                        if self.problems.count > before:  # later turns would repeat the problem
                            break
                else:
                    yield _Definition(self._columns(key, value, scope), value, scope.indices, place)
            if self.problems.count > before:
                self.broken.update(_stems(key, value))

    def _columns(self, key: str, value: Any, scope: Scope) -> tuple[str, ...]:
        if isinstance(value, dict) or re.match(r"for[\s(]", key):
            raise InputError("a variable is one expression; only a key written like 'for t in 1..T' holds a block")
        if not isinstance(target := parse(key), Name | Index):
            raise InputError(f"'{shorten(key)}' is not a variable's name, such as x, L[t] or X[1..p]")
        if isinstance(target, Index) and scope.dimensions(target.name):
            raise InputError(f"'{target.name}' is already a list among the parameters")
        return tuple(scope.column_names(target))

    def _turns(self, name: str, over: Node, block: Any, scope: Scope) -> range:
        _check_name(name)
        if not isinstance(over, Range):
            raise InputError("a loop runs over a range, written with two dots: for t in 1..T")
        if not isinstance(block, dict) or not block:
            raise InputError("a 'for' key holds an indented block of variables")
        return scope.span(over)

    def _replace(self, definitions: dict[str, _Definition], replacements: dict[str, _Definition]) -> None:
        for column, replacement in replacements.items():
            with self.problems.at(replacement.place):
                if column not in definitions and self.broken:
                    raise AlreadyReported
                if column not in definitions:
                    raise InputError(f"a variant replaces variables, but {unknown('variable', column, definitions)}")
                old = definitions[column]
                joint = isinstance(old.value, str) and old.value.lstrip().lower().startswith("mvnormal")
                if joint and not set(old.columns) <= set(replacements):
                    raise InputError(f"'{column}' is part of an mvnormal, which a variant replaces as a whole")
                definitions[column] = replacement

    def _resolve(self, definitions: dict[str, _Definition], with_role: Collection[str]) -> tuple[list[Variable], Scope]:
        constants = dict(self.scope.constants)
        variables: dict[str, Variable] = {}
        levels: Mapping[str, tuple[str, ...]] = {}
        if self.cohort:
            variables, levels = self.cohort.variables(place := self.document.place("dgp", "data")), self.cohort.text
            for name in variables.keys() & constants.keys():
                self.problems.add(place, f"'{name}' is both a column and a parameter; rename the parameter")
        later = dict.fromkeys(definitions, "is used before it is defined; variables go in time order")
        joint: dict[str, Node] = {}
        failed: set[Place] = set()
        broken = self.scope.broken | self.broken
        whole = replace(self.scope, constants=constants, columns=variables, refused=later, broken=broken, levels=levels)
        for column, definition in definitions.items():
            tree: Node = Name(column)  # after an error it stays a variable, so that its users are not blamed
            if definition.place not in failed:
                before = self.problems.count
                with self.problems.at(definition.place):
                    tree = _tree(column, definition, replace(whole, indices=definition.indices), joint)
                if self.problems.count > before:
                    failed.add(definition.place)
            if isinstance(tree, Number) and column not in with_role:
                constants[column] = tree.value
            else:
                variables[column] = Variable(column, tree, definition.place)
        starts = set(constants) - set(self.scope.constants)
        return list(variables.values()), replace(whole, refused={}, starts=starts)


def _tree(column: str, definition: _Definition, scope: Scope, joint: dict[str, Node]) -> Node:
    """`joint` keeps the laws of an mvnormal from its first column to the others."""
    node = expression(definition.value)
    if not matrices.is_mvnormal(node):
        return scope.drawing(column).resolve(node)
    if column not in joint:
        joint.update(zip(definition.columns, matrices.mvnormal(node, list(definition.columns), scope), strict=True))
    if any(name not in scope.columns for name in definition.columns[: definition.columns.index(column)]):
        raise InputError("an mvnormal must list its variables in the order of the process")
    return joint[column]


def _stems(key: str, value: Any) -> Iterator[str]:
    """The names, less their indices, that an entry may have been meant to define."""
    yield from re.findall(r"^\w+", key)
    if isinstance(value, dict):
        for entry in value.items():
            yield from _stems(*entry)
