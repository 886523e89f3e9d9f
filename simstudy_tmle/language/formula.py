"""R's formula algebra: text to a list of terms, each a product of factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal

from simstudy_tmle.errors import InputError
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call, Dot, Index, Name, Node, Number, Range, names, show, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import BeforeStart, Scope
from simstudy_tmle.limits import enforce

Expansion = Literal["value", "factor", "poly", "ns"]


@dataclass(frozen=True)
class Factor:
    """An expression, and how it becomes columns: itself, indicators, or `size` basis functions."""

    tree: Node
    expansion: Expansion = "value"
    size: int = 1

    def __str__(self) -> str:
        if self.expansion == "value":
            return show(self.tree)
        return f"{self.expansion}({show(self.tree)}{'' if self.expansion == 'factor' else f', {self.size}'})"


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Formula:
    """`takes_default` says that the default columns went in, through `.` or because nothing was written."""

    terms: tuple[Term, ...]
    intercept: bool = True
    takes_default: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def text(self) -> str:
        listed = " + ".join(":".join(map(str, term)) for term in self.terms) or "1"
        return listed if self.intercept else f"{listed} - 1"

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(name for factor in self.factors for name in names(factor.tree))


def split_sides(text: str) -> tuple[Node | None, Node]:
    left, tilde, right = text.partition("~")
    if not tilde:
        return None, parse(text)
    return parse(left) if left.strip() else None, parse(right)


def compile_formula(node: Node, scope: Scope, default: Sequence[Factor]) -> Formula:
    """`default` is what `.` stands for."""
    algebra = _Algebra(scope, default)
    terms = sorted(algebra.terms(node), key=len)
    if not terms and not algebra.intercept:
        raise InputError("the formula has no terms and no intercept")
    return Formula(tuple(terms), algebra.intercept, any(isinstance(part, Dot) for part in walk(node)))


class _Algebra:
    def __init__(self, scope: Scope, default: Sequence[Factor]) -> None:
        self.scope = scope
        self.default = default
        self.intercept = True

    def terms(self, node: Node, removing: bool = False) -> list[Term]:
        if isinstance(node, Dot):
            return [(factor,) for factor in self.default]
        if isinstance(node, Number):
            if node.value not in (0, 1):
                raise InputError(
                    f"a formula names terms and holds no coefficients, so {node.value:g} cannot stand in it; "
                    "write I(...) for arithmetic, or {known: ...} for a fixed function"
                )
            self.intercept = bool(node.value) != removing
            return []
        if not isinstance(node, Call):
            return self._factors(node)
        if node.function in ("+", "neg"):
            return self._sum(node.args if node.function == "+" else (node,), removing)
        if node.function in (":", "*"):
            combine = self._interact if node.function == ":" else self._cross
            return reduce(combine, map(self._operand, node.args))
        if node.function == "^":
            return self._power(*node.args)
        if node.function in ("/", "%", "or", "and"):
            raise InputError(f"'{node.function}' is not a formula operator; put the expression inside I(...)")
        return self._factors(node)

    def _operand(self, node: Node) -> list[Term]:
        if isinstance(node, Number) and node.value in (0, 1):
            raise InputError(f"{node.value:g} cannot be part of an interaction; write I(...) for arithmetic")
        return self.terms(node)

    def _sum(self, parts: Sequence[Node], removing: bool) -> list[Term]:
        terms: list[Term] = []
        for part in parts:
            if isinstance(part, Call) and part.function == "neg":
                removed = set(map(frozenset, self.terms(part.args[0], not removing)))
                terms = [term for term in terms if frozenset(term) not in removed]
            else:
                terms += self.terms(part, removing)
        return _distinct(terms)

    def _interact(self, left: list[Term], right: list[Term]) -> list[Term]:
        self.scope.budget.spend(len(left) * len(right))
        return _distinct([tuple(dict.fromkeys(first + second)) for first in left for second in right])

    def _cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        return _distinct(left + right + self._interact(left, right))

    def _power(self, base: Node, exponent: Node) -> list[Term]:
        terms, order = self._operand(base), self.scope.whole(exponent)
        if order < 1:
            raise InputError("the power in a formula must be 1 or more; write I(...) for arithmetic")
        single = isinstance(base, Name) or (isinstance(base, Index) and not _ranges(base))
        if single and terms and order > 1:  # R reads it as the variable itself, which nobody means
            written = terms[0][0]
            raise InputError(f"in a formula ^ crosses terms; write I({written}^{order}) for a power")
        return reduce(self._cross, [terms] * max(min(order, len(terms)), 1))

    def _factors(self, node: Node) -> list[Term]:
        """One term for each column of a range; a lag from before the first time gives none."""
        if isinstance(node, Index) and node.name not in self.scope.constants:
            subscripts = self.scope.subscripts(node)
            singles: list[Node] = [Index(node.name, tuple(Number(i) for i in subscript)) for subscript in subscripts]
        elif _spreads(node):
            assert isinstance(node, Call)
            first = node.args[0]
            assert isinstance(first, Index)
            elements = [Index(first.name, tuple(Number(i) for i in each)) for each in self.scope.subscripts(first)]
            singles = [Call(node.function, (element, *node.args[1:]), node.keywords) for element in elements]
        else:
            singles = [node]
        terms: list[Term] = []
        for single in singles:
            try:
                factor = self._factor(single)
            except BeforeStart:
                if "t" not in names(node):
                    raise
                continue
            if names(factor.tree):
                terms.append((factor,))
            elif isinstance(single, Name) and single.name not in self.scope.starts:
                raise InputError(f"'{single.name}' is a number, not a column; a formula holds no coefficients")
        return _distinct(terms)

    def _factor(self, node: Node) -> Factor:
        function = node.function.lower() if isinstance(node, Call) else ""
        if not isinstance(node, Call) or function not in ("i", "factor", "poly", "ns"):
            return Factor(self.scope.resolve(node))
        if function in ("i", "factor"):
            return Factor(self.scope.resolve(bind(node, ("x",))[0]), "value" if function == "i" else "factor")
        value, size = bind(node, ("x", "degree" if function == "poly" else "df"))
        if not 1 <= (columns := self.scope.whole(size)) <= 50:
            raise InputError(f"{function}() takes from 1 to 50 basis functions, not {columns}")
        return Factor(self.scope.resolve(value), "poly" if function == "poly" else "ns", columns)


def _ranges(node: Node) -> bool:
    return any(isinstance(part, Range) for part in walk(node))


def _spreads(node: Node) -> bool:
    """Whether this is a function of a range, such as `ns(X[1..p], 3)`, which applies to each column."""
    if not isinstance(node, Call) or not node.args or node.function.lower() in ("sum", "min", "max", "i"):
        return False
    return isinstance(node.args[0], Index) and _ranges(node.args[0])


def _distinct(terms: list[Term]) -> list[Term]:
    kept: dict[frozenset[Factor], Term] = {}
    for term in terms:
        kept.setdefault(frozenset(term), term)
    enforce("terms in a formula", len(kept))
    return list(kept.values())
