"""What the form of some variables says about the function that they make of their draws."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.functions import EVERY_FUNCTION
from simstudy_tmle.language.nodes import Call, Draw, Node, Number, draws, names, walk


def is_smooth(variables: Iterable[Variable], keys: Collection[str]) -> bool:
    """Whether the draws `keys` are continuous, and no step or kink is applied to anything that moves with them."""
    moving: set[str] = set()

    def moves(node: Node) -> bool:
        return bool(names(node) & moving) or any(draw.key in keys for draw in draws(node))

    for variable in variables:
        for part in walk(variable.tree):
            if isinstance(part, Draw) and part.key in keys and part.distribution.support != "continuous":
                return False
            if isinstance(part, Call) and not EVERY_FUNCTION[part.function].smooth:
                deciding = part.args[:1] if part.function == "ifelse" else part.args
                if any(map(moves, deciding)):
                    return False
        if moves(variable.tree):
            moving.add(variable.name)
    return True


def has_plugin(variables: Iterable[Variable]) -> bool:
    return any(draw.distribution.plugin for variable in variables for draw in draws(variable.tree))


def may_lack_moments(variables: Iterable[Variable]) -> bool:
    """False where only sums, products and tame functions of light-tailed draws occur."""
    return any(_is_wild(part) for variable in variables for part in walk(variable.tree))


def _is_wild(node: Node) -> bool:
    if isinstance(node, Draw):
        if node.distribution.name in ("lognormal", "exponential", "weibull"):
            return not all(isinstance(arg, Number) for arg in node.args)
        return node.distribution.name == "student_t" or node.distribution.plugin is not None
    if not isinstance(node, Call):
        return False
    if node.function == "/":
        return not isinstance(node.args[1], Number)
    if node.function == "^":
        return not (isinstance(node.args[1], Number) and node.args[1].value >= 0)
    return node.function in ("exp", "tan")
