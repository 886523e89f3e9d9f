"""Parsed trees to resolved ones: parameters are filled in, indices and sums expanded, and constants folded."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from typing import Any, cast

import numpy as np

from simstudy_tmle.core.errors import AlreadyReported, InputError, shorten
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language import calls, hints
from simstudy_tmle.language.distributions import DISTRIBUTIONS, Distribution
from simstudy_tmle.language.evaluate import evaluate, explain
from simstudy_tmle.language.functions import ALIASES, FUNCTIONS, OPERATORS
from simstudy_tmle.language.nodes import Call, Dot, Draw, Each, Index, Name, Node, Number, Range, Text, call, names


class BeforeStart(InputError):
    """A lag from before the first time, which a formula leaves out."""


@dataclass
class Budget:
    """Counts expanded nodes, since nested sums and loops multiply."""

    spent: int = 0

    def spend(self, nodes: int = 1) -> None:
        self.spent += nodes
        enforce("operations in a cell's expanded expressions", self.spent, final=True)


@dataclass(frozen=True)
class Scope:
    """What names mean.

    `constants` holds numbers and arrays, and `starts` names those that were written as variables. `refused` says why
    a known name cannot be used here. `broken` holds names, or stems such as the L of L[t], whose definitions have
    errors: they pass for columns, so that their users are checked and not blamed. `levels` holds those of
    each column of text, whose values are their positions. `calls` resolves the functions that only this place knows.
    """

    constants: Mapping[str, Any] = field(default_factory=dict)
    starts: Collection[str] = ()
    columns: Collection[str] = ()
    refused: Mapping[str, str] = field(default_factory=dict)
    indices: Mapping[str, float] = field(default_factory=dict)
    distributions: Mapping[str, Distribution] = field(default_factory=lambda: DISTRIBUTIONS)
    budget: Budget = field(default_factory=Budget)
    draw_keys: Iterator[str] | None = None
    broken: frozenset[str] = frozenset()
    other_cells: Callable[[], Sequence[Mapping[str, Any]]] = tuple  # the constants of each cell of the grid
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    calls: Mapping[str, Callable[[Scope, Call], Node]] = field(default_factory=dict)

    def is_broken(self, name: str) -> bool:
        return name in self.broken or name.rstrip("0123456789_") in self.broken

    def dimensions(self, name: str) -> int:
        """1 for a list, 2 for a matrix, and 0 for any other name."""
        return 0 if name in self.indices else getattr(self.constants.get(name), "ndim", 0)

    def at(self, name: str, value: float) -> Scope:
        return replace(self, indices={**self.indices, name: value})

    def drawing(self, owner: str) -> Scope:
        """Allow draws. Their streams are named after the variable, so other variables can come and go."""
        return replace(self, draw_keys=(f"{owner}#{number}" for number in count()))

    def resolve(self, node: Node) -> Node:
        self.budget.spend()
        if isinstance(node, Number):
            return node
        if isinstance(node, Name):
            return self._name(node.name)
        if isinstance(node, Index):
            if len(values := self.spread(node)) != 1:
                raise InputError(f"a range of '{node.name}' is not one value; write sum({node.name}[j] for j in 1..p)")
            return values[0]
        if isinstance(node, Call):
            return self._call(node)
        if isinstance(node, Text):
            raise InputError('quoted text is only compared with a column of text, as in region == "north"')
        misplaced = {Dot: "'.' belongs in a formula", Range: "a range belongs in [...] or after 'in'"}
        raise InputError(misplaced.get(type(node), "'for' belongs in sum(), min() or max()"))

    def number(self, node: Node) -> float:
        resolved = replace(self, draw_keys=None).resolve(node)
        if used := names(resolved):
            if any(map(self.is_broken, used)):
                raise AlreadyReported
            raise InputError(f"a fixed number is needed here, but '{min(used)}' is a variable")
        value = float(evaluate(resolved, {}))
        if not math.isfinite(value):
            raise InputError(f"invalid value: {explain(resolved, lambda part: evaluate(part, {}))}")
        return value

    def whole(self, node: Node) -> int:
        value = self.number(node)
        if abs(value - round(value)) > 1e-9:
            raise InputError(f"a whole number is needed here, not {value:g}")
        return round(value)

    def span(self, node: Node) -> range:
        if not isinstance(node, Range):
            index = self.whole(node)
            return range(index, index + 1)
        low, high = self.whole(node.low), self.whole(node.high)
        enforce("entries in a range", high - low + 1)
        fixed_start = isinstance(node.low, Number) or (isinstance(node.low, Name) and node.low.name in self.constants)
        if high < low and fixed_start and isinstance(node.high, Number):  # 1..t-1 may be empty, but R's 3:1 is not
            raise InputError(f"a range counts upwards, so {low}..{high} is empty")
        return range(low, max(low, high + 1))

    def subscripts(self, node: Index) -> list[tuple[int, ...]]:
        spans = [self.span(arg) for arg in node.args]
        enforce("entries in a range", math.prod(map(len, spans)))
        return list(product(*spans))

    def column_names(self, node: Node) -> list[str]:
        """The columns that a name, an indexed name or a range stands for."""
        if isinstance(node, Name):
            return [node.name]
        if isinstance(node, Index):
            return [column_name(node.name, subscript) for subscript in self.subscripts(node)]
        raise InputError("a variable's name is needed here, such as x, L[2] or X[1..p]")

    def spread(self, node: Node) -> list[Node]:
        """The values of an argument that may stand for several: a list, a range or a `for`."""
        if isinstance(node, Each):
            self.budget.spend()
            return [self.at(node.name, index).resolve(node.body) for index in self.span(node.over)]
        if isinstance(node, Index):
            subscripts = self.subscripts(node)
            self.budget.spend(len(subscripts))
            return [self._element(node.name, subscript) for subscript in subscripts]
        if isinstance(node, Name) and self.dimensions(node.name) == 1:
            self.budget.spend(len(self.constants[node.name]))
            return [Number(float(value)) for value in self.constants[node.name]]
        return [self.resolve(node)]

    def coded(self, node: Node) -> list[Node]:
        """The same where a column of text may stand for its codes, as in a factor or a stratum."""
        if isinstance(node, Name | Index) and not self.dimensions(node.name):
            return replace(self, levels={}).spread(node)
        return self.spread(node)

    def is_text(self, node: Node) -> bool:
        if not self.levels or not isinstance(node, Name | Index) or is_range(node):
            return False
        return self.column_names(node)[0] in self.levels

    def _compared_with_text(self, node: Call) -> Node:
        column, text = sorted(node.args, key=lambda arg: isinstance(arg, Text))
        assert isinstance(text, Text)
        if not self.is_text(column):
            if any(map(self.is_broken, names(self.resolve(column)))):
                raise AlreadyReported
            raise InputError(f'"{shorten(text.text)}" is compared with numbers; only a column of text can equal it')
        [name] = self.column_names(column)
        if text.text not in self.levels[name]:  # the levels are not listed, since they come from the data
            raise InputError(f"no row of '{name}' holds \"{shorten(text.text)}\"; check its spelling and letter case")
        return call(node.function, *self.coded(column), Number(float(self.levels[name].index(text.text))))

    def _name(self, name: str) -> Node:
        if name in self.indices:
            return Number(float(self.indices[name]))
        if name in self.columns:
            if name in self.levels:
                raise InputError(f"'{name}' holds text, not numbers; compare it, as in {name} == \"...\"")
            return Name(name)
        if name in self.constants:
            if np.ndim(self.constants[name]):
                raise InputError(f"'{name}' is a list; choose an entry, such as {name}[1], or {name}[j] in a loop")
            return Number(float(self.constants[name]))
        if self.is_broken(name):
            return Name(name)
        if name in self.refused:
            raise InputError(f"'{name}' {self.refused[name]}")
        if name.lower() == "pi":
            return Number(math.pi)
        raise InputError(hints.unknown_name(name, [*self.columns, *self.constants, *self.indices, *self.refused]))

    def _element(self, name: str, subscript: tuple[int, ...]) -> Node:
        if self.dimensions(name):
            values = self.constants[name]
            if len(subscript) != values.ndim or min(subscript) < 1 or any(map(operator.gt, subscript, values.shape)):
                size = " by ".join(map(str, values.shape))
                raise InputError(f"{name}{list(subscript)} does not exist: '{name}' has {size} entries, counted from 1")
            return Number(float(values[tuple(index - 1 for index in subscript)]))
        column = column_name(name, subscript)
        if len(subscript) == 1 and not any(column in known for known in (self.columns, self.constants, self.refused)):
            pattern = re.compile(re.escape(name) + "([0-9]{1,9})")
            family = [int(match[1]) for other in (*self.columns, *self.refused) if (match := pattern.fullmatch(other))]
            if family and subscript[0] < min(family) and not self.is_broken(name):
                start = f"{name}[{subscript[0]}]"
                raise BeforeStart(f"{start} is not defined; give the lag a start, such as '{start}: 0'")
        return self._name(name if name in self.broken and column not in self.columns else column)

    def _call(self, node: Call) -> Node:
        if node.function in ("==", "!=") and any(isinstance(arg, Text) for arg in node.args):
            return self._compared_with_text(node)
        if node.function in OPERATORS:
            return fold(node.function, [self.resolve(arg) for arg in node.args])
        name = ALIASES.get(node.function.lower(), node.function.lower())
        if name in self.distributions:
            return self._draw(self.distributions[name], node)
        if name in self.calls:
            return self.calls[name](self, node)
        if name == "sum":
            return fold("+", self._across(node) or [Number(0.0)])
        if name not in FUNCTIONS:
            raise InputError(
                hints.unknown_function(node.function, [*FUNCTIONS, "sum", *self.distributions, *self.calls])
            )
        function = FUNCTIONS[name]
        if function.arguments is None:
            return fold(name, self._across(node, least=1))
        args = calls.bind(node, function.arguments, function.defaults)
        first = self.resolve(args[0])
        if name == "ifelse" and isinstance(first, Number):  # the other branch may name a lag that does not exist yet
            return self.resolve(args[1 if first.value else 2])
        return fold(name, [first, *map(self.resolve, args[1:])])

    def _across(self, node: Call, least: int = 0) -> list[Node]:
        """The arguments of sum, min or max. In R, `max(x)` is the column's maximum; here it would be x itself."""
        args = self._any_number(node, least)
        lone = len(node.args) == 1 and not isinstance(node.args[0], Each) and not is_range(node.args[0])
        if lone and any(not self.is_broken(name) for name in names(args[0])):
            raise InputError(
                f"{node.function}() works within one row, not down a column, so it needs several values, "
                f"as in {node.function}(x1, x2) or {node.function}(X[1..p])"
            )
        return args

    def _any_number(self, node: Call, least: int = 0) -> list[Node]:
        if node.keywords:
            raise InputError(f"{node.function}() takes no arguments by name")
        args = [value for arg in node.args for value in self.spread(arg)]
        if len(args) < least:
            raise InputError(f"{node.function}() needs at least {least} argument{'s' * (least > 1)}")
        return args

    def _draw(self, distribution: Distribution, node: Call) -> Node:
        if self.draw_keys is None:
            raise InputError(f"{distribution.name}() is a random draw, which only a variable or a regime may hold")
        key = next(self.draw_keys)
        if distribution.arguments is None:
            return Draw(distribution, tuple(self._any_number(node, least=2)), key)
        return Draw(distribution, tuple(map(self.resolve, calls.bind(node, distribution.arguments))), key)


def is_range(node: Node) -> bool:
    """Whether this is a range of columns or entries, such as `X[1..p]`."""
    return isinstance(node, Index) and any(isinstance(arg, Range) for arg in node.args)


def column_name(name: str, subscript: tuple[int, ...]) -> str:
    return name + "_".join(str(index).replace("-", "_minus") for index in subscript)


def fold(function: str, args: list[Node]) -> Node:
    """A call, computed now if it is constant. An invalid constant stays a call: it counts only where it is used."""
    if function in ("+", "*") and len(args) == 1:
        return args[0]
    if function == "logit" and isinstance(args[0], Call) and args[0].function == "expit":
        return args[0].args[0]
    node = call(function, *args)
    if all(isinstance(arg, Number) for arg in args) and math.isfinite(value := float(evaluate(node, {}))):
        cancels = function == "+" and abs(value) < 1e-15 * max(abs(cast(Number, arg).value) for arg in args)
        return Number(0.0 if cancels else value)  # 1 - 0.9 - 0.1 is 0
    return node
