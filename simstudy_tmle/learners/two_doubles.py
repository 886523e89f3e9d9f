"""Sums and products with twice the digits of a double, on every processor: a number is a rounded part and its error."""

from __future__ import annotations

from functools import reduce
from typing import Any

from simstudy_tmle.language.evaluate import evaluate as evaluate_plainly
from simstudy_tmle.language.nodes import Call, Name, Node, Number
from simstudy_tmle.process.rows import Rows

Pair = tuple[Any, Any]

HIGHEST_POWER = 16


def add(first: Pair, second: Pair) -> Pair:
    """By Knuth's exact sum."""
    high = first[0] + second[0]
    taken = high - first[0]
    error = (first[0] - (high - taken)) + (second[0] - taken)
    return high, error + first[1] + second[1]


def _halves(values: Any) -> Pair:
    spread = values * (2.0**27 + 1)
    upper = spread - (spread - values)
    return upper, values - upper


def multiply(first: Pair, second: Pair) -> Pair:
    """By Dekker's exact product, in which the halves of two doubles multiply without rounding."""
    high, (a, b), (c, d) = first[0] * second[0], _halves(first[0]), _halves(second[0])
    error = ((a * c - high) + a * d + b * c) + b * d
    return high, error + first[0] * second[1] + first[1] * second[0] + first[1] * second[1]


def _negative(pair: Pair) -> Pair:
    return -pair[0], -pair[1]


def _divide(first: Pair, second: Pair) -> Pair:
    high = first[0] / second[0]
    left = add(first, multiply((-high, 0.0), second))
    return high, (left[0] + left[1]) / second[0]


def evaluate(node: Node, rows: Rows) -> Pair:
    """Arithmetic and whole powers keep the extra digits, through derived columns too. Other functions are rounded."""
    if isinstance(node, Name) and (recipe := rows.layout.recipes.get(node.name)):
        return evaluate(recipe, rows)
    if isinstance(node, Call):
        if operation := {"+": add, "*": multiply, "/": _divide}.get(node.function):
            return reduce(operation, (evaluate(arg, rows) for arg in node.args))
        if node.function == "neg":
            return _negative(evaluate(node.args[0], rows))
        power = node.args[-1]
        if node.function == "^" and isinstance(power, Number) and power.value in range(1, HIGHEST_POWER + 1):
            return reduce(multiply, [evaluate(node.args[0], rows)] * int(power.value))
    return evaluate_plainly(node, rows), 0.0
