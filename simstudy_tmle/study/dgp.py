"""The `dgp` section to parameters and an ordered list of variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy_tmle.errors import InputError, Place, Problems, shorten, unknown
from simstudy_tmle.language import matrices
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Index, Name, Node, Number, Range
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.limits import LimitError, enforce
from simstudy_tmle.study.document import Document, KeyPath

_LOOP = re.compile(r"for\s+(\w+)\s+in\s+(.+)", re.DOTALL)
_SAMPLE_SIZE = "'n' is the sample size, which the grid sets; choose another name"
_RESERVED = ("and", "or", "not")


def expression(value: Any) -> Node:
    if isinstance(value, int | float):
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
    for name, (value, place) in written.items():
        with problems.at(place):
            _check_name(name)
            constants[name] = _parameter(value, replace(scope, constants=constants, refused=later))
    return replace(scope, constants=constants)


def _parameter(value: Any, scope: Scope) -> Any:
    if not isinstance(value, list):
        return matrices.constant(expression(value), scope)
    entries = [_parameter(entry, scope) for entry in value]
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

    def read(
        self, variables: Any, variant: tuple[str, Any] | None, with_role: Collection[str]
    ) -> tuple[list[Variable], Scope]:
        """The variables that are not constants, and the scope with those that are."""
        definitions = self._definitions(variables, ("dgp", "variables"))
        if variant:
            self._replace(definitions, self._definitions(variant[1], ("dgp", "variants", variant[0])))
        return self._resolve(definitions, with_role)

    def _definitions(self, block: Any, path: KeyPath) -> dict[str, _Definition]:
        definitions: dict[str, _Definition] = {}
        for definition in self._expand(block, path, self.scope):
            with self.problems.at(definition.place):
                for column in definition.columns:
                    _check_name(column)
                    if column in definitions:
                        line = definitions[column].place.line
                        raise InputError(f"'{column}' is defined twice" + (f", first on line {line}" if line else ""))
                    if column in self.scope.constants:
                        raise InputError(f"'{column}' is already a parameter")
                    definitions[column] = definition
            self._stop_past("variables", len(definitions), definition.place)
        return definitions

    def _stop_past(self, limit: str, count: int, place: Place) -> None:
        try:
            enforce(limit, count)
        except LimitError as error:
            self.problems.add(place, str(error))
            self.problems.raise_any()

    def _expand(self, block: Any, path: KeyPath, scope: Scope) -> Iterator[_Definition]:
        for key, value in block.items():
            place = self.document.place(*path, key)
            self._stop_past("operations in a study's expanded expressions", scope.budget.spent, place)
            with self.problems.at(place):
                if loop := _LOOP.fullmatch(key):
                    for index in self._turns(loop[1], parse(loop[2]), value, scope):
                        yield from self._expand(value, (*path, key), scope.at(loop[1], index))
                    continue
                if isinstance(value, dict):
                    raise InputError("only a 'for t in 1..T' key holds a block; a variable is one expression")
                if not isinstance(target := parse(key), Name | Index):
                    raise InputError(f"'{shorten(key)}' is not a variable's name, such as x, L[t] or X[1..p]")
                yield _Definition(tuple(scope.column_names(target)), value, scope.indices, place)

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
        later = dict.fromkeys(definitions, "is used before it is defined; variables go in time order")
        joint: dict[str, Node] = {}
        for column, definition in definitions.items():
            scope = replace(
                self.scope, constants=constants, columns=variables, refused=later, indices=definition.indices
            )
            tree: Node = Name(column)  # after an error it stays a variable, so that its users are not blamed
            with self.problems.at(definition.place):
                node = expression(definition.value)
                if matrices.is_mvnormal(node) and column not in joint:
                    laws = matrices.mvnormal(node, list(definition.columns), scope)
                    joint.update(zip(definition.columns, laws, strict=True))
                tree = joint.get(column) or scope.drawing(column).resolve(node)
            self._stop_past("operations in a study's expanded expressions", scope.budget.spent, definition.place)
            if isinstance(tree, Number) and column not in with_role:
                constants[column] = tree.value
            else:
                variables[column] = Variable(column, tree, definition.place)
        starts = set(constants) - set(self.scope.constants)
        return list(variables.values()), replace(self.scope, constants=constants, starts=starts)
