"""An analysis: one scenario and estimator, for one estimand."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.model.estimand import Estimand, Functional
from simstudy_tmle.model.identity import Identified
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.model.settings import Setting

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Analysis(Identified):
    """`settings` holds those that the method reads and that differ from their defaults; `analysis[SETTING]` gives any.

    `by_need` has one model for each step, None where a step needs none. `folds`, `se` and `interval` are the settings
    of those names, with `auto` decided. `context` is what a user's estimator is told of the study.
    """

    scenario: str = field(repr=False)
    estimator: str = field(repr=False)
    method: str
    estimand: Estimand
    settings: dict[str, Any]
    by_need: dict[Need, tuple[Model | None, ...]]
    folds: int | str = 1
    se: str | None = None
    interval: str = ""
    plugin: Plugin | None = None
    params: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, setting: Setting[T]) -> T:
        return self.settings.get(setting.name, setting.default)

    def having(self, setting: Setting[T], value: T) -> Analysis:
        return replace(self, settings=self.settings | {setting.name: value})

    def models_of(self, need: Need | None) -> tuple[Model | None, ...]:
        return self.by_need.get(need, ()) if need else ()

    def fitting(self, part: Functional) -> Hashable:
        """Equal for the analyses that fit a functional in the same way."""
        keys = {need.key for need in part.needs.values()}
        return self._procedure, part, *(models for need, models in self.by_need.items() if need.key in keys)

    @cached_property
    def _procedure(self) -> str:
        return repr((self.method, self.settings))

    @property
    def nuisance_models(self) -> list[Model]:
        """With the members of the models that combine others."""
        return [member for models in self.by_need.values() for model in models if model for member in model.members]

    @property
    def side_models(self) -> list[Model]:
        return [member for value in self.settings.values() if isinstance(value, Model) for member in value.members]

    @property
    def models(self) -> list[Model]:
        return self.nuisance_models + self.side_models

    @property
    def plugins(self) -> list[Plugin]:
        return [plugin for plugin in (self.plugin, *(model.plugin for model in self.models)) if plugin]
