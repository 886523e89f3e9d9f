"""What a call of an estimand declares, and the table of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simstudy_tmle.core.registry import Registry
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.language.nodes import Call, Node
from simstudy_tmle.model.settings import Setting


@dataclass(frozen=True)
class Reading:
    """A call as an expression of functionals.

    Where the call stands alone, the estimand is judged on the scale of `logarithm`, if there is one, and its kind is
    `kind`, if that is not the call's name.
    """

    tree: Node
    logarithm: Node | None = None
    kind: str = ""


@dataclass(frozen=True)
class EstimandCall:
    """`settings` are the analysis settings that its functionals read."""

    read: Callable[[Call, Question], Reading]
    title: str
    needs_arguments: bool = False
    takes_variable: bool = False
    settings: tuple[Setting[Any], ...] = ()


ESTIMANDS: Registry[EstimandCall] = Registry("estimand", "simstudy_tmle.estimands.calls")
