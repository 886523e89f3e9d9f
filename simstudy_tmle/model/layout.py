"""The process, its observed columns in time order, and the regimes that intervene on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Node, Number, draws, names
from simstudy_tmle.model.identity import Identified

CONTINUOUS = 0
PREDEFINED = {"treated": 1.0, "control": 0.0}


@dataclass(frozen=True)
class Step:
    """One time: a treatment, then censoring, then an outcome, any of which may be absent.

    `history` is every observed column before it, and `past` the part of that which default models use.
    `levels` counts the treatment's values, or is CONTINUOUS.
    """

    time: int
    treatment: str | None
    levels: int
    censoring: str | None
    outcome: str | None
    history: tuple[str, ...]
    past: tuple[str, ...]

    @property
    def mechanisms(self) -> list[str]:
        """The models that this step's weight needs."""
        return [role for role, column in (("propensity", self.treatment), ("censoring", self.censoring)) if column]

    @property
    def known(self) -> tuple[str, ...]:
        """What an outcome regression or a censoring model may condition on."""
        return (*self.history, self.treatment) if self.treatment else self.history


@dataclass(frozen=True, eq=False)
class Layout(Identified):
    """The observed data as estimators see them: columns in time order, and their roles."""

    columns: tuple[str, ...]
    derived: tuple[Variable, ...]
    steps: tuple[Step, ...]
    survival: bool
    binary_outcome: bool

    @cached_property
    def recipes(self) -> dict[str, Node]:
        return {variable.name: variable.tree for variable in self.derived}

    @cached_property
    def inputs(self) -> dict[str, frozenset[str]]:
        """For each column, the columns that are not derived and that it is computed from."""
        inputs = {name: frozenset([name]) for name in self.columns}
        for variable in self.derived:
            inputs[variable.name] = frozenset().union(*(inputs[name] for name in names(variable.tree)))
        return inputs

    @cached_property
    def censoring(self) -> tuple[str, ...]:
        return tuple(step.censoring for step in self.steps if step.censoring)

    @cached_property
    def events(self) -> tuple[str, ...]:
        return tuple(step.outcome for step in self.steps if step.outcome and self.survival)


@dataclass(frozen=True, eq=False)
class Process(Identified):
    """Every variable, hidden and derived ones too, in order."""

    variables: tuple[Variable, ...]
    layout: Layout

    @cached_property
    def plugins(self) -> list[Plugin]:
        laws = {
            draw.distribution.name: draw.distribution for variable in self.variables for draw in draws(variable.tree)
        }
        return [law.plugin for law in laws.values() if law.plugin]


@dataclass(frozen=True, eq=False)
class Regime(Identified):
    """The treatment at each step; None where a step has none."""

    rules: tuple[Node | None, ...]
    name: str = ""
    place: Place = field(default=Place(), repr=False)

    @cached_property
    def stochastic(self) -> bool:
        return any(draws(rule) for rule in self.rules if rule)


def constant_regime(layout: Layout, value: float, name: str = "") -> Regime:
    return Regime(tuple(Number(value) if step.treatment else None for step in layout.steps), name)
