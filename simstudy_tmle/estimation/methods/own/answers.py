"""What a user's estimator returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import shorten

FORMS = "it must return an estimate, (estimate, se), (estimate, one influence value for each row), or a dict"
NUMBERS = ("se", "df", "ci_lower", "ci_upper")
FUNCTIONS = ("outcome", "propensity")


@dataclass
class Answer:
    """`numbers` holds those of `NUMBERS` that were given, and `extras` any others."""

    estimate: float
    influence: Array | None = None
    numbers: dict[str, float] = field(default_factory=dict)
    extras: dict[str, float] = field(default_factory=dict)
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)


def read_answer(returned: Any, n: int) -> Answer:
    """Raises `TypeError` or `ValueError`, which make the replicate a failed row."""
    entries = {name: value for name, value in _as_dict(returned).items() if value is not None}
    if "estimate" not in entries or np.size(entries["estimate"]) != 1:
        raise TypeError(f"{FORMS} with the key estimate")
    answer = Answer(float(np.ravel(entries.pop("estimate"))[0]))
    if "influence" in entries:
        answer.influence = np.asarray(entries.pop("influence"), dtype=float)
        if answer.influence.shape != (n,):
            raise TypeError(f"its influence has the shape {answer.influence.shape}, and not one value for each row")
    for name, value in entries.items():
        if name in FUNCTIONS and callable(value):
            answer.functions[name] = value
        elif name in NUMBERS:
            answer.numbers[name] = _number(name, value)
        elif re.fullmatch(r"\w{1,60}", str(name)):
            answer.extras[str(name)] = _number(name, value)
        else:
            raise ValueError(f"'{shorten(str(name))}' cannot name a column; use up to 60 letters, digits and _")
    _check(answer)
    return answer


def _as_dict(returned: Any) -> Mapping[str, Any]:
    if isinstance(returned, Mapping):
        return returned
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return {"estimate": returned[0], "influence" if np.size(returned[1]) > 1 else "se": returned[1]}
    return {"estimate": returned}


def _number(name: str, value: Any) -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"its '{name}' is not one number")
    return float(np.ravel(value)[0])


def _check(answer: Answer) -> None:
    numbers = answer.numbers
    if numbers.get("se", 0) < 0:
        raise ValueError("its standard error is negative")
    if numbers.get("df", 1) <= 0:
        raise ValueError("its degrees of freedom are not positive")
    if ("ci_lower" in numbers) != ("ci_upper" in numbers):
        raise ValueError("it must give both ci_lower and ci_upper, or neither")
    if numbers.get("ci_lower", 0) > numbers.get("ci_upper", 0):
        raise ValueError("its ci_lower is above its ci_upper")
    if len(answer.functions) == 1:
        raise ValueError("it must give both the functions outcome and propensity, or neither")
