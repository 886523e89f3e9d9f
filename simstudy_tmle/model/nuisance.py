"""Nuisance models."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.model.identity import Identified
from simstudy_tmle.model.layout import Layout


@dataclass(frozen=True, eq=False)
class Model(Identified):
    """A nuisance model. `learner` is a built-in name, `sklearn`, `plugin`, `oracle` or `known`."""

    learner: str
    formula: Formula | None = None
    params: dict[str, Any] = field(default_factory=dict)
    library: tuple[Model, ...] = ()
    known: Node | None = None
    plugin: Plugin | None = None
    template: Any = field(default=None, repr=False)
    template_digest: str = ""
    place: Place = field(default=Place(), repr=False)

    @property
    def is_fixed(self) -> bool:
        return self.learner in ("oracle", "known")

    @property
    def members(self) -> tuple[Model, ...]:
        return (self, *(member for model in self.library for member in model.members))


WEIGHT_ROLES = ("participation", "propensity", "censoring")
ROLES = ("outcome", *WEIGHT_ROLES)


@dataclass(frozen=True)
class Need:
    """A model that a functional or a method asks for, at each step of `layout` that has the role's response.

    `key` is the setting under which it is written. The other fields say how it differs from what is written there.
    """

    role: str
    key: str
    layout: Layout = field(repr=False)
    is_probability: bool | None = None  # of a response other than the role's own
    keeps_family: bool = True
    by_arm: bool = False  # fitted within the arms, whatever `outcome_fit` says
    drops: tuple[str, ...] = ()  # columns whose terms are left out where they are not known
    before_treatment: bool = False  # an outcome model of the history alone
    is_mean: bool = False  # a propensity model of the treatment's mean, whatever its kind
    is_classifier: bool = False  # a propensity model of shifted against observed rows
    unbounded_before: int = 0  # the responses of the steps before this one may take any value
    only_last: bool = False

    @classmethod
    def of(cls, role: str, layout: Layout) -> Need:
        """The role's model as it is written."""
        return cls(role, role, layout)

    @property
    def steps(self) -> list[int]:
        having = [index for index, step in enumerate(self.layout.steps) if self.role in ("outcome", *step.mechanisms)]
        return having[-1:] if self.only_last else having
