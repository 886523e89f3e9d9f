"""Estimands: differentiable expressions of functionals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from simstudy_tmle.core.errors import Place
from simstudy_tmle.language.derivative import differentiate
from simstudy_tmle.language.nodes import Name, Node, Number, names, substitute
from simstudy_tmle.model.identity import Identified
from simstudy_tmle.model.layout import Layout, Regime
from simstudy_tmle.model.nuisance import Need


class Functional(Identified):
    """One number that a law determines. Equal functionals are fitted once, whichever estimands they are part of."""

    @property
    def needs(self) -> dict[str, Need]:
        """Its nuisance models, by role."""
        return {}

    @property
    def columns(self) -> set[str]:
        """The columns that it reads, apart from the roles' and its models'."""
        return set()

    @property
    def is_probability(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Mean(Functional):
    """The mean of a response after `horizon` steps of a regime with no censoring, in the rows that meet `among`.

    `response` is None for the outcome. `binary` says whether the response is 0 or 1.
    """

    layout: Layout = field(repr=False)
    regime: Regime
    horizon: int
    binary: bool
    among: Node | None = None
    response: Node | None = None

    @cached_property
    def needs(self) -> dict[str, Need]:
        steps = self.layout.steps[: self.horizon]
        needs = {role: Need.of(role, self.layout) for step in steps for role in step.mechanisms}
        needs["outcome"] = Need.of("outcome", self.layout)
        if self.response:
            needs["outcome"] = replace(needs["outcome"], is_probability=self.binary, keeps_family=False)
        if self.regime.shifts and "propensity" in needs:
            needs["propensity"] = replace(needs["propensity"], is_classifier=True)
        return needs

    @property
    def columns(self) -> set[str]:
        return {name for tree in (*self.regime.rules, self.among, self.response) if tree for name in names(tree)}

    @property
    def is_probability(self) -> bool:
        return self.binary

    @property
    def final(self) -> Node:
        """The response of the rows that reach the last step."""
        return self.response or Name(str(self.layout.steps[self.horizon - 1].outcome))

    def after_event(self, index: int) -> Node:
        """The response of a row whose event came at a step. Every later event indicator is then 1."""
        if not self.response:
            return Number(1.0)
        return substitute(
            self.response, {step.outcome: Number(1.0) for step in self.layout.steps[index:] if step.outcome}
        )

    def everyone(self) -> Self:
        return replace(self, among=None)


@dataclass(frozen=True)
class Requirement:
    """What an expression of the parts must be for an estimand to exist: `positive`, `between 0 and 1` or `not 0`.

    Messages read "`who` needs a `subject` that is ...". `if_weak` is a warning for a value that is close to failing.
    """

    tree: Node
    must_be: str
    who: str
    subject: str
    if_weak: str = ""

    def holds(self, value: Any, margin: Any) -> Any:
        if self.must_be == "not 0":
            return abs(value) > margin
        if self.must_be == "positive":
            return value > margin
        return (value > margin) & (value < 1 - margin)


def part_name(index: int) -> str:
    return f"#{index}"


@dataclass(frozen=True, eq=False)
class Estimand(Identified):
    """`combine` is an expression of the parts, each under its `part_name`. For a bare ratio it is the logarithm.

    `kind` is the name of a lone call, `constant` or `expression`. `null` is the value that `power` tests.
    `over` says whose truth each part is, unless all are the population's.
    """

    kind: str
    parts: tuple[Functional, ...]
    combine: Node
    is_ratio: bool = False
    requirements: tuple[Requirement, ...] = ()
    over: tuple[str, ...] = ()
    null: float = field(default=0.0, repr=False)
    label: str = field(default="", repr=False)
    place: Place = field(default=Place(), repr=False)

    @property
    def means(self) -> list[Mean]:
        return [part for part in self.parts if isinstance(part, Mean)]

    @property
    def overs(self) -> tuple[str, ...]:
        return self.over or ("population",) * len(self.parts)

    @property
    def is_lone(self) -> bool:
        """Whether it is one functional as it stands."""
        return isinstance(self.combine, Name)

    def at(self, values: Sequence[Any], tree: Node | None = None) -> tuple[Any, list[Any]]:
        """The value of `combine`, or of another expression, and its slope in each part."""
        value, slopes = differentiate(tree or self.combine, {part_name(i): each for i, each in enumerate(values)})
        return value, [slopes.get(part_name(index), 0.0) for index in range(len(values))]
