"""The process, its observed columns in time order, and the regimes that intervene on it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Node, Number, draws, names, substitute
from simstudy_tmle.model.identity import Identified
from simstudy_tmle.model.scheme import Scheme

CONTINUOUS = 0
# A view of rows that sets this column stands for everyone, as if in the trial (1) or not (0).
IN_TRIAL = "in the trial"
PREDEFINED = {"treated": 1.0, "control": 0.0}
OBSERVED = "observed"  # the regime that changes nothing
BUILT_IN_REGIMES = (*PREDEFINED, OBSERVED)


@dataclass(frozen=True)
class Step:
    """One time: a treatment, then censoring, then an outcome, any of which may be absent.

    `history` is every observed column before it, and `past` the part of that which default models use.
    `levels` counts the treatment's values, or is CONTINUOUS, which stands for a count with no last level too.
    Only the first step may have `participation`: where that is 0, its treatment and all that follows are blank.
    """

    time: int
    treatment: str | None
    levels: int
    censoring: str | None
    outcome: str | None
    history: tuple[str, ...]
    past: tuple[str, ...]
    participation: str | None = None
    is_count: bool = False

    @property
    def mechanisms(self) -> list[str]:
        """The models that this step's weight needs."""
        columns = {"participation": self.participation, "propensity": self.treatment, "censoring": self.censoring}
        return [role for role, column in columns.items() if column]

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
    cluster: str | None = None
    strata: tuple[str, ...] = ()
    by_instrument: Layout | None = None  # the same columns, with the instrument in the treatment's place
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each column of text, coded from 0
    is_private: bool = field(default=False, repr=False)  # the rows come from a data file, so messages show no value

    @property
    def participation(self) -> str | None:
        return self.steps[0].participation if self.steps else None

    @property
    def treatments(self) -> tuple[str, ...]:
        return tuple(step.treatment for step in self.steps if step.treatment)

    @property
    def of_trial(self) -> tuple[str, ...]:
        """The columns that are blank where participation is 0: the first treatment and all that follow it."""
        if not self.participation:
            return ()
        later = self.columns[self.columns.index(self.treatments[0]) :]
        return tuple(
            name for name in later if name != self.cluster and not self.inputs[name] <= set(self.steps[0].history)
        )

    @property
    def is_point_treatment(self) -> bool:
        """Whether there is one treatment, and an outcome that is always seen."""
        return len(self.steps) == 1 and self.steps[0].mechanisms == ["propensity"]

    def in_free_columns(self, tree: Node) -> Node:
        """An expression with each derived column replaced by what it is computed from."""
        for variable in reversed(self.derived):
            if variable.name in names(tree):
                tree = substitute(tree, {variable.name: variable.tree})
        return tree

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
    """Every variable, hidden and derived ones too, in order. With a `scheme`, they are the limit of many rows."""

    variables: tuple[Variable, ...]
    layout: Layout
    scheme: Scheme | None = None

    @cached_property
    def as_written(self) -> Process:
        """With the calls that see the whole sample, which only a drawn data set can evaluate."""
        return Process(self.scheme.variables, self.layout, self.scheme) if self.scheme else self

    @property
    def fewest_rows(self) -> int:
        return self.scheme.fewest_rows if self.scheme else 1

    @cached_property
    def plugins(self) -> list[Plugin]:
        laws = {
            draw.distribution.name: draw.distribution for variable in self.variables for draw in draws(variable.tree)
        }
        return [law.plugin for law in laws.values() if law.plugin]


@dataclass(frozen=True, eq=False)
class Regime(Identified):
    """The treatment at each step; None where a step has none.

    A regime that `shifts` reads the value that the treatment would take, under the treatment's own name. One that is
    `stepwise` leaves the earlier treatments as observed in each regression, as a random or a shifting one does.
    """

    rules: tuple[Node | None, ...]
    name: str = ""
    place: Place = field(default=Place(), repr=False)
    shifts: bool = False
    stepwise: bool = False

    @cached_property
    def stochastic(self) -> bool:
        return self.shifts or self.stepwise or any(draws(rule) for rule in self.rules if rule)


def constant_regime(layout: Layout, value: float, name: str = "") -> Regime:
    return Regime(tuple(Number(value) if step.treatment else None for step in layout.steps), name)


def first_number(columns: Sequence[str]) -> int | None:
    """Where the numbering starts, if the columns are numbered one by one."""
    numbers = [int(match[0]) for name in columns if (match := re.search(r"[0-9]{1,9}$", name))]
    return numbers[0] if numbers and numbers == [numbers[0] + index for index in range(len(columns))] else None


def first_index(columns: Sequence[str]) -> int:
    """0 for columns numbered 0, 1, 2, ..., so that time counts as they do; else 1."""
    return 0 if first_number(columns) == 0 else 1
