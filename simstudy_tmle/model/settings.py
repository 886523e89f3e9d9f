"""The kinds of analysis setting. Each setting is declared once, beside the code that reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.nuisance import Model

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Setting(Generic[T]):
    """`form` is how a study file writes it: `text`, `texts`, `switch`, `choice` or `model`."""

    name: str
    default: T
    description: str
    form: ClassVar[str] = "text"

    def read(self, written: Any, scope: Scope) -> T:
        """The value of what was written. Raises `InputError` if it has none."""
        return written


class Switch(Setting[bool]):
    form = "switch"


@dataclass(frozen=True, eq=False)
class Choice(Setting[str]):
    choices: tuple[str, ...]
    form = "choice"


@dataclass(frozen=True, eq=False)
class Quantity(Setting[Any]):
    """A number, which may be an expression of n and the parameters. A default that is a word may be written too."""

    low: float
    high: float
    whole: bool = False

    def read(self, written: str, scope: Scope) -> Any:
        if written.lower() == self.default:
            return self.default
        return number_between(self.name, written, scope, self.low, self.high, self.whole)


class FormulaTerm(Setting[Formula | None]):
    """A term of the last outcome model's formula."""


@dataclass(frozen=True, eq=False)
class SideModel(Setting[Model | None]):
    """A model whose features are fitted values, and not columns of the data.

    `inputs` gives their names from the other settings. `otherwise` is the setting that is read if this one is absent.
    """

    inputs: Callable[[Mapping[str, Any]], tuple[str, ...]]
    is_probability: bool
    default_features: Callable[[tuple[str, ...]], str]
    otherwise: str = ""
    form = "model"


def number_between(key: str, text: str, scope: Scope, low: float, high: float, whole: bool = False) -> float:
    value = scope.whole(parse(text)) if whole else scope.number(parse(text))
    if not low <= value <= high:
        raise InputError(f"{key} must be between {round(low, 3):g} and {high:g}, not {value:g}")
    return value
