"""R's formula algebra: text to a list of terms, each a product of factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal, cast

from simstudy_tmle.core.errors import AlreadyReported, InputError
from simstudy_tmle.core.limits import LIMITS, enforce
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.functions import COMPARISONS
from simstudy_tmle.language.nodes import Call, Dot, Index, Name, Node, Number, names, show, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import BeforeStart, Scope, is_range

CUBIC = 3  # the columns of bs() with no inner knot
Expansion = Literal["value", "factor", "poly", "ns", "bs"]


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

# Stands for columns that cannot be known while the study has errors elsewhere.
UNKNOWN = Factor(Name("..."))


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
        self.default = [Factor(each.tree, "factor") if scope.is_text(each.tree) else each for each in default]
        self.intercept = True

    def terms(self, node: Node, removing: bool = False) -> list[Term]:
        if isinstance(node, Dot):
            self.scope.budget.spend(len(self.default))
            return [(factor,) for factor in self.default]
        if isinstance(node, Number):
            if node.value not in (0, 1):
                raise InputError(
                    f"a formula names terms and holds no coefficients, so {node.value:g} cannot stand in it; "
                    "write I(...) for arithmetic, or {known: ...} for a fixed function"
                )
            self.intercept = bool(node.value) != removing
            return []
        if removing and isinstance(node, Name) and self._is_withheld(node.name):
            return []  # R's idiom `a ~ . - y`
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
        if node.function in COMPARISONS and any(_is_call(arg, "+", "*", ":") for arg in node.args):
            raise InputError(f"'{node.function}' would make one term of all beside it; put the comparison in I(...)")
        return self._factors(node)

    def _is_withheld(self, name: str) -> bool:
        return name in self.scope.refused and name not in self.scope.columns

    def _operand(self, node: Node) -> list[Term]:
        if isinstance(node, Number) and node.value in (0, 1):
            raise InputError(f"{node.value:g} cannot be part of an interaction; write I(...) for arithmetic")
        if _is_call(node, "neg"):
            raise InputError("a negative cannot be part of an interaction; write I(...) for arithmetic")
        return self.terms(node)

    def _sum(self, parts: Sequence[Node], removing: bool) -> list[Term]:
        terms: list[Term] = []
        for part in parts:
            if isinstance(part, Call) and part.function == "neg":
                removed = {frozenset(term) for term in self._with_factors(self.terms(part.args[0], not removing))}
                self.scope.budget.spend(len(terms))
                terms = [term for term in terms if frozenset(term) not in removed]
            else:
                terms += self.terms(part, removing)
            if len(terms) > LIMITS["terms in a formula"]:
                terms = _distinct(terms)
        return _distinct(terms)

    def _with_factors(self, terms: list[Term]) -> list[Term]:
        """`.` holds a categorical treatment as a factor, which `. - a` must remove too."""
        as_default = {Factor(factor.tree): factor for factor in self.default}
        return terms + [tuple(as_default.get(factor, factor) for factor in term) for term in terms]

    def _interact(self, left: list[Term], right: list[Term]) -> list[Term]:
        self.scope.budget.spend(len(left) * len(right))
        return _distinct([tuple(dict.fromkeys(first + second)) for first in left for second in right])

    def _cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        return _distinct(left + right + self._interact(left, right))

    def _power(self, base: Node, exponent: Node) -> list[Term]:
        terms, order = self._operand(base), self.scope.whole(exponent)
        if order < 1:
            raise InputError("the power in a formula must be 1 or more; write I(...) for arithmetic")
        single = not (isinstance(base, Dot) or is_range(base) or _spreads(base) or _is_call(base, "+", "*", ":", "^"))
        if single and terms and order > 1:  # R reads it as the variable itself, which nobody means
            written = terms[0][0]
            raise InputError(f"in a formula ^ crosses terms; write I({written}^{order}) for a power")
        return reduce(self._cross, [terms] * max(min(order, len(terms)), 1))

    def _factors(self, node: Node) -> list[Term]:
        """One term for each column of a range; a lag from before the first time gives none."""
        try:
            return _distinct([(factor,) for single in self._singles(node) if (factor := self._column(single, node))])
        except AlreadyReported:
            return [(UNKNOWN,)]

    def _singles(self, node: Node) -> list[Node]:
        if isinstance(node, Index):
            return [Index(node.name, tuple(map(Number, subscript))) for subscript in self.scope.subscripts(node)]
        if isinstance(node, Call) and _spreads(node):
            return [Call(node.function, (each, *node.args[1:]), node.keywords) for each in self._singles(node.args[0])]
        return [node]

    def _column(self, single: Node, written: Node) -> Factor | None:
        try:
            factor = self._factor(single)
        except BeforeStart:
            if "t" not in names(written):
                raise
            return None
        if names(factor.tree):
            return factor
        if isinstance(single, Name | Index) and not self._is_start(single):
            raise InputError(f"'{single.name}' is a number, not a column; a formula holds no coefficients")
        return None

    def _is_start(self, node: Name | Index) -> bool:
        return self.scope.column_names(node)[0] in self.scope.starts

    def _factor(self, node: Node) -> Factor:
        function = node.function.lower() if isinstance(node, Call) else ""
        column = _bare(bind(node, ("x",))[0]) if isinstance(node, Call) and function == "factor" else node
        if self.scope.is_text(column):
            return Factor(self.scope.coded(column)[0], "factor")
        if not isinstance(node, Call) or function not in ("i", "factor", "poly", "ns", "bs"):
            return Factor(self.scope.resolve(node))
        if function in ("i", "factor"):
            return Factor(self.scope.resolve(_bare(bind(node, ("x",))[0])), "value" if function == "i" else "factor")
        least = CUBIC if function == "bs" else 1
        defaults = [CUBIC] if function == "bs" else []
        value, size = bind(node, ("x", "degree" if function == "poly" else "df"), defaults)
        if (columns := self.scope.whole(size)) < least:
            raise InputError(f"{function}() needs at least {least} basis function{'s' * (least > 1)}, not {columns}")
        enforce("basis functions in poly or ns", columns)
        return Factor(self.scope.resolve(_bare(value)), cast(Expansion, function), columns)


def _bare(node: Node) -> Node:
    """An argument is arithmetic already, but R users wrap it in I() all the same."""
    return bind(node, ("x",))[0] if isinstance(node, Call) and node.function.lower() == "i" else node


def _is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def _spreads(node: Node) -> bool:
    """Whether this is a function of a range, such as `ns(X[1..p], 3)`, which applies to each column."""
    if not isinstance(node, Call) or not node.args or node.function.lower() in ("sum", "min", "max", "i"):
        return False
    return is_range(node.args[0])


def _distinct(terms: list[Term]) -> list[Term]:
    kept: dict[frozenset[Factor], Term] = {}
    for term in terms:
        kept.setdefault(frozenset(term), term)
    enforce("terms in a formula", len(kept))
    return list(kept.values())
