"""Expression trees.

The parser makes `Number`, `Name`, `Text`, `Index`, `Range`, `Each`, `Dot` and `Call` (operators are calls too).
Resolving leaves only `Number`, `Name` (now a column), `Call` and `Draw`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.tables import Lookup


@dataclass(frozen=True, slots=True)
class Number:
    value: float


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Text:
    """Quoted text, which is compared with a column of text."""

    text: str


@dataclass(frozen=True, slots=True)
class Dot:
    """The `.` of a formula."""


@dataclass(frozen=True, slots=True)
class Range:
    low: Node
    high: Node


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    args: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Each:
    """`body for name in over`."""

    body: Node
    name: str
    over: Range


@dataclass(frozen=True, slots=True)
class Call:
    """A function or an operator. `keywords` names the last arguments. `a - b` is `+(a, neg(b))`."""

    function: str
    args: tuple[Node, ...]
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Tabled(Call):
    """A function of one argument that is given by a table."""

    table: Lookup


class Drawable(Protocol):
    """What a tree needs of a distribution. `distributions.py`, whose closed forms are trees, provides it."""

    @property
    def name(self) -> str: ...

    @property
    def support(self) -> str: ...

    @property
    def signed(self) -> bool: ...

    @property
    def rule(self) -> str: ...

    @property
    def plugin(self) -> Plugin | None: ...

    @property
    def valid(self) -> Callable[..., Any]: ...

    def draw(self, uniform: Any, args: list[Any]) -> Any: ...

    def draw_in_tails(self, uniform: Any, above: Any, args: list[Any]) -> Any: ...

    def checked(self, values: Any, args: list[Any]) -> Any: ...

    def closed_form(self, which: str, args: tuple[Node, ...], x: Node | None = None) -> Node | None: ...

    def levels(self, args: tuple[Node, ...]) -> int | None: ...

    def mass(self, level: Any, args: list[Any]) -> Any: ...


@dataclass(frozen=True, slots=True)
class Draw:
    """One independent draw. `key` names its stream of uniforms."""

    distribution: Drawable
    args: tuple[Node, ...]
    key: str


Node = Number | Name | Text | Dot | Range | Index | Each | Call | Draw


def call(function: str, *args: Node) -> Call:
    return Call(function, args)


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Call | Draw | Index):
        return node.args
    if isinstance(node, Range):
        return (node.low, node.high)
    return (node.body, node.over) if isinstance(node, Each) else ()


def walk(node: Node) -> Iterator[Node]:
    """Every node of a tree, parents first."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(children(node)))


def names(node: Node) -> set[str]:
    return {part.name for part in walk(node) if isinstance(part, Name)}


def draws(node: Node) -> list[Draw]:
    return [part for part in walk(node) if isinstance(part, Draw)]


def rewrite(node: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to every node of a resolved tree, children first."""
    if isinstance(node, Call | Draw):
        node = replace(node, args=tuple(rewrite(arg, rule) for arg in node.args))
    return rule(node)


def substitute(node: Node, values: dict[str, Node]) -> Node:
    return rewrite(node, lambda part: values.get(part.name, part) if isinstance(part, Name) else part)


def replace_draw(node: Node, key: str, value: Callable[[Draw], Node]) -> Node:
    return rewrite(node, lambda part: value(part) if isinstance(part, Draw) and part.key == key else part)


def show(node: Node) -> str:
    """A resolved tree as text that parses back to it."""
    if isinstance(node, Number):
        return repr(node.value).removesuffix(".0")
    if isinstance(node, Name):
        return node.name
    assert isinstance(node, Call | Draw)
    function = node.function if isinstance(node, Call) else node.distribution.name
    if function in ("neg", "not"):
        return f"({'-' if function == 'neg' else 'not '}{show(node.args[0])})"
    if function.isidentifier() and function not in ("and", "or"):
        return f"{function}({', '.join(map(show, node.args))})"
    return "(" + f" {function} ".join(map(show, node.args)) + ")"
