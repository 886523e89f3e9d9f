"""The operators and functions of the language.

An invalid value is NaN, and it travels on unless a branch leaves it out. That is how only the rows that use a value
count.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import expit, logit


def special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, imported on first use."""

    def function(*args: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return function


@dataclass(frozen=True)
class Function:
    """`arguments` is None where any number is taken; the last `len(defaults)` are optional.

    A function is `smooth` unless it has steps or kinks.
    """

    apply: Callable[..., Any]
    arguments: tuple[str, ...] | None = ("x",)
    defaults: tuple[float, ...] = ()
    smooth: bool = True


def _invalid_where(invalid: Any, values: Any) -> Any:
    return np.where(invalid, np.nan, values) if np.any(invalid) else values


def _comparison(compare: Callable[[Any, Any], Any]) -> Function:
    return Function(lambda a, b: _invalid_where(np.isnan(a) | np.isnan(b), compare(a, b) * 1.0), None, smooth=False)


def _truth(x: Any) -> Any:
    return _invalid_where(np.isnan(x), (x != 0) * 1.0)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return _invalid_where(np.isnan(test), np.where(test != 0, yes, no))


def _power(base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) == 0 and exponent in (2, 3):
        return base * base if exponent == 2 else base * base * base
    return _invalid_where(np.isnan(base) | np.isnan(exponent), np.power(base, exponent))


def _round(x: Any, digits: Any) -> Any:
    scale = np.power(10.0, np.rint(digits))
    return np.rint(x * scale) / scale


def _clip(x: Any, low: Any, high: Any) -> Any:
    return _invalid_where(low > high, np.clip(x, low, high))


def _pnorm(q: Any, mean: Any, sd: Any) -> Any:
    return _invalid_where(sd < 0, special("ndtr")(np.divide(q - mean, sd)))


def _qnorm(p: Any, mean: Any, sd: Any) -> Any:
    return _invalid_where(sd < 0, mean + sd * special("ndtri")(p))


def _pbeta(q: Any, a: Any, b: Any) -> Any:
    return special("betainc")(a, b, np.clip(q, 0, 1))


def _pgamma(q: Any, shape: Any, scale: Any) -> Any:
    return _invalid_where(scale <= 0, special("gammainc")(shape, np.divide(np.maximum(q, 0), scale)))


def _folding(combine: Callable[[Any, Any], Any], smooth: bool = True) -> Function:
    return Function(lambda *values: reduce(combine, values), None, smooth=smooth)


COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

OPERATORS = {
    "+": _folding(operator.add),
    "*": _folding(operator.mul),
    "neg": Function(operator.neg),
    "/": Function(np.divide, None),
    "%": Function(np.mod, None, smooth=False),
    "^": Function(_power, None),
    "not": Function(lambda x: 1.0 - _truth(x), smooth=False),
    "and": _folding(lambda a, b: _ifelse(a, _truth(b), 0.0), smooth=False),
    "or": _folding(lambda a, b: _ifelse(a, 1.0, _truth(b)), smooth=False),
    **{symbol: _comparison(compare) for symbol, compare in COMPARISONS.items()},
}

FUNCTIONS = {
    "expit": Function(expit),
    "logit": Function(lambda p: logit(np.asarray(p)), ("p",)),
    "exp": Function(np.exp),
    "log": Function(np.log),
    "sqrt": Function(np.sqrt),
    "abs": Function(np.abs, smooth=False),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tan": Function(np.tan),
    "tanh": Function(np.tanh),
    "floor": Function(np.floor, smooth=False),
    "ceil": Function(np.ceil, smooth=False),
    "round": Function(_round, ("x", "digits"), (0.0,), smooth=False),
    "min": _folding(np.minimum, smooth=False),
    "max": _folding(np.maximum, smooth=False),
    "clip": Function(_clip, ("x", "low", "high"), smooth=False),
    "ifelse": Function(_ifelse, ("test", "yes", "no"), smooth=False),
    "pnorm": Function(_pnorm, ("q", "mean", "sd"), (0.0, 1.0)),
    "qnorm": Function(_qnorm, ("p", "mean", "sd"), (0.0, 1.0)),
    "pbeta": Function(_pbeta, ("q", "a", "b"), smooth=False),
    "pgamma": Function(_pgamma, ("q", "shape", "scale"), smooth=False),
    "pt": Function(lambda q, df: special("stdtr")(df, q), ("q", "df")),
}

ALIASES = {"plogis": "expit", "qlogis": "logit"}

# What closed forms and designs need beyond what a study may write.
INTERNAL = {name: Function(special(name), None) for name in ("gammaln", "gammainc", "betainc", "betaln", "stdtr")}
INTERNAL["given"] = Function(lambda share, x: np.where(share == 0, 0.0, share * x), None)  # 0 silences what is invalid
INTERNAL["table"] = Function(np.negative, smooth=False)  # a `Tabled` call brings its own function

EVERY_FUNCTION = OPERATORS | FUNCTIONS | INTERNAL
