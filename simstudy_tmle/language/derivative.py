"""Derivatives of expressions, for the delta method."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import normal_density, total
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.functions import EVERY_FUNCTION
from simstudy_tmle.language.nodes import Call, Name, Node


def _of_extreme(value: Any, *args: Any) -> list[Any]:
    ties = total((arg == value) * 1.0 for arg in args)
    return [(arg == value) / ties for arg in args]


def _of_product(_: Any, *args: Any) -> list[Any]:
    return [math.prod(args[:index] + args[index + 1 :]) for index in range(len(args))]


def _of_pnorm(_: Any, q: Any, mean: Any, sd: Any) -> list[Any]:
    z = (q - mean) / sd
    density = normal_density(z) / sd
    return [density, -density, -z * density]


def _of_qnorm(value: Any, _: Any, mean: Any, sd: Any) -> list[Any]:
    z = (value - mean) / sd
    return [sd / normal_density(z), 1.0, z]


# From a call's value and its arguments, to its derivative in each argument.
PARTIALS: dict[str, Any] = {
    "+": lambda _, *args: [1.0] * len(args),
    "neg": lambda *_: [-1.0],
    "*": _of_product,
    "/": lambda value, _, below: [1 / below, -value / below],
    "^": lambda value, base, power: [power * base ** (power - 1), value * np.log(base)],
    "exp": lambda value, _: [value],
    "log": lambda _, x: [1 / x],
    "sqrt": lambda value, _: [0.5 / value],
    "expit": lambda value, _: [value * (1 - value)],
    "logit": lambda _, p: [1 / (p * (1 - p))],
    "abs": lambda _, x: [np.sign(x)],
    "sin": lambda _, x: [np.cos(x)],
    "cos": lambda _, x: [-np.sin(x)],
    "tan": lambda value, _: [1 + value**2],
    "tanh": lambda value, _: [1 - value**2],
    "min": _of_extreme,
    "max": _of_extreme,
    "clip": _of_extreme,
    "pnorm": _of_pnorm,
    "qnorm": _of_qnorm,
}


def differentiate(node: Node, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The value of an expression of the functions in `PARTIALS`, and its derivative in each name that it holds."""
    if isinstance(node, Name):
        return np.asarray(values[node.name])[()], {node.name: 1.0}
    if not isinstance(node, Call):
        return evaluate(node, {}), {}
    args, inner = zip(*(differentiate(arg, values) for arg in node.args), strict=True)
    slopes: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        value = EVERY_FUNCTION[node.function].apply(*args)
        for outer, of_argument in zip(PARTIALS[node.function](value, *args), inner, strict=True):
            for name, slope in of_argument.items():
                slopes[name] = slopes.get(name, 0.0) + outer * slope
    return value, slopes
