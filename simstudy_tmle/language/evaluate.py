"""Resolved trees to arrays: one expression, or a sequence of variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from simstudy_tmle.core.arrays import Array, both
from simstudy_tmle.core.errors import Place, Problem, StudyError
from simstudy_tmle.language.functions import EVERY_FUNCTION
from simstudy_tmle.language.nodes import Call, Draw, Name, Node, Number, Tabled, names
from simstudy_tmle.language.tables import FILE_ROW

# Gives a draw its value, from its evaluated arguments. Asked twice, it answers the same.
Source = Callable[[Draw, list[Any]], Any]


class Columns(Protocol):
    def __getitem__(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Variable:
    name: str
    tree: Node
    place: Place = field(default=Place(), repr=False, compare=False)

    @cached_property
    def parents(self) -> set[str]:
        return names(self.tree)


def from_uniforms(uniform: Callable[[str], Array]) -> Source:
    return lambda draw, args: draw.distribution.draw(uniform(draw.key), args)


def evaluate(node: Node, columns: Columns, source: Source | None = None) -> Any:
    with np.errstate(all="ignore"):
        return _evaluate(node, columns, source)


def _evaluate(node: Node, columns: Columns, source: Source | None) -> Any:
    if isinstance(node, Number):
        return np.float64(node.value)
    if isinstance(node, Name):
        return columns[node.name]
    assert isinstance(node, Call | Draw)
    if isinstance(node, Call) and node.function == "+":  # term by term, so that a long sum needs no more memory
        total = _evaluate(node.args[0], columns, source)
        for arg in node.args[1:]:
            total = total + _evaluate(arg, columns, source)
        return total
    args = [_evaluate(arg, columns, source) for arg in node.args]
    if isinstance(node, Tabled):
        return node.table(*args)
    if isinstance(node, Call):
        return EVERY_FUNCTION[node.function].apply(*args)
    assert source is not None
    return source(node, args)


def simulate(
    variables: Iterable[Variable],
    source: Source,
    shape: tuple[int, ...],
    censoring: Collection[str] = (),
    events: Collection[str] = (),
    given: Mapping[str, Any] | None = None,
    counts: Callable[[], Any] = lambda: True,
) -> dict[str, Array]:
    """Every variable in order, with blanks after censoring or an event, and events carried forward as 1.

    An invalid value is an error, in the rows that are not blank and that `counts`.
    """
    columns = dict(given or {})
    followed: Array | None = None
    had_event: Any = False
    for variable in variables:
        values = np.broadcast_to(evaluate(variable.tree, columns, source), shape)
        if not np.isfinite(values).all():
            invalid = both(followed, ~np.isfinite(values) & counts())
            if invalid is not None and invalid.any():
                raise _invalid(variable, columns, source, invalid)
        if followed is not None:
            values = np.where(followed, values, np.where(had_event, 1.0, np.nan) if variable.name in events else np.nan)
        columns[variable.name] = values
        if variable.name in events:
            had_event = values == 1
        if variable.name in censoring or variable.name in events:
            followed = both(followed, values == 0)
    return columns


def _invalid(variable: Variable, columns: Mapping[str, Any], source: Source, invalid: Array) -> StudyError:
    row = np.unravel_index(np.argmax(invalid), invalid.shape)

    def value(node: Node) -> float:
        return float(np.broadcast_to(evaluate(node, columns, source), invalid.shape)[row])

    cause = explain(variable.tree, value, is_private=FILE_ROW in columns)
    return StudyError(Problem(variable.place, f"variable '{variable.name}' has an invalid value: {cause}"))


def explain(node: Node, value: Callable[[Node], float], is_private: bool = False) -> str:
    """Find the innermost call that went wrong in one row. Of a row from a data file, it shows no value."""
    if not isinstance(node, Call | Draw):
        return f"{value(node):g}"
    args = [np.float64(value(arg)) for arg in node.args]
    suspects: list[tuple[Node, Any]] = list(zip(node.args, args, strict=True))
    if isinstance(node, Call) and node.function == "ifelse":
        suspects = [suspects[0], suspects[1 if args[0] else 2]]
    for child, child_value in suspects:
        if not np.isfinite(child_value):
            return explain(child, value, is_private)
    listed = ["..." if is_private and names(tree) else f"{arg:.6g}" for tree, arg in zip(node.args, args, strict=True)]
    if isinstance(node, Draw):
        rule = "the result is not finite" if np.all(node.distribution.valid(*args)) else node.distribution.rule
        return f"{node.distribution.name}({', '.join(listed)}); {rule}"
    if node.function.isidentifier():
        return f"{node.function}({', '.join(listed)}) is not a finite number"
    return f"{f' {node.function} '.join(listed)} is not a finite number"
