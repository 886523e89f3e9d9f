"""Nuisance models."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.model.identity import Identified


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
