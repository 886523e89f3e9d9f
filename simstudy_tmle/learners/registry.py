"""What a learner declares, and the questions that other stages ask about a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.core.registry import Registry
from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.base import Fit, Task
from simstudy_tmle.model.nuisance import Model

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[float, Field(gt=0, le=1)]
Folds = Annotated[int, Field(ge=2, le=100)]

Params = dict[str, Any]
Trait = bool | Callable[[Model], bool]  # a function where it depends on the user's own object

SIGNED = "signed response; use a regression for reduced_outcome, and for gr2 set reduced_residual"


@dataclass(frozen=True)
class Response:
    """What a model is fitted to. `name` is `outcome`, `signed` (a residual) or that of another role."""

    name: str
    is_probability: bool


@dataclass(frozen=True)
class Learner:
    """`fit` makes the fits of a task. `params` declares the parameters with their defaults, and is None if any will do.

    `complete` fills in those that depend on the response, and refuses what does not suit it. `library` is the
    distribution that does the fitting: its release is part of a fingerprint, and `module` must import.
    """

    fit: Callable[[Model, Task], Fit]
    params: type[Section] | None = None
    complete: Callable[[Params, Response], Params] = lambda params, _: params
    library: str | None = None
    module: str | None = None
    is_batched: bool = False  # it fits a whole block at once
    is_parametric: bool = False  # a GLM: it needs no cross-fitting, and has a sandwich
    is_tree_based: Trait = False  # its predictions are steps, and it may ignore a feature
    is_preset_smoother: Trait = False  # it averages nearby rows, with weights that the responses do not choose
    takes_weights: Trait = False
    has_members: bool = False  # it combines the models of a `library`


# The learners of a user's own objects, by the name that their models carry. A study file cannot write that name.
ADAPTERS: dict[str, Learner] = {}


def _of_plugin(_: Plugin) -> Learner:
    return ADAPTERS["plugin"]


LEARNERS: Registry[Learner] = Registry("learner", "simstudy_tmle.learners.kinds", _of_plugin)
LEARNERS.reserve("oracle", "known")
DEFAULT = "glm"


def learner_of(model: Model) -> Learner:
    """The learner of a model that is not fixed."""
    return LEARNERS.built_in.get(model.learner) or ADAPTERS[model.learner]


def _fitted_members(model: Model) -> list[tuple[Model, Learner]]:
    return [(member, learner_of(member)) for member in model.members if not member.is_fixed]


def _holds(trait: Trait, model: Model) -> bool:
    return trait(model) if callable(trait) else trait


def is_parametric(model: Model) -> bool:
    """Whether the model is a GLM. A fixed one is not."""
    return not model.is_fixed and learner_of(model).is_parametric


def is_batched(model: Model) -> bool:
    return not model.is_fixed and learner_of(model).is_batched


def is_tree_based(model: Model) -> bool:
    """Whether the model, or any member of it, is."""
    return any(_holds(learner.is_tree_based, member) for member, learner in _fitted_members(model))


def is_preset_smoother(model: Model) -> bool:
    return not model.is_fixed and _holds(learner_of(model).is_preset_smoother, model)


def takes_weights(model: Model) -> bool:
    """Whether the model and all its members honour a task's case weights."""
    return all(_holds(learner.takes_weights, member) for member, learner in _fitted_members(model))


def libraries_of(model: Model) -> set[str]:
    return {learner.library for _, learner in _fitted_members(model) if learner.library}
