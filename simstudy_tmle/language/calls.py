"""Matching a call's arguments to their names."""

from __future__ import annotations

from collections.abc import Sequence

from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.language.hints import DECIMAL_COMMA
from simstudy_tmle.language.nodes import Call, Node, Number


def bind(node: Call, arguments: Sequence[str], defaults: Sequence[float] = ()) -> list[Node]:
    """The arguments of a call in the order of their names."""
    signature = f"{node.function}({', '.join(arguments)})"
    positional = node.args[: len(node.args) - len(node.keywords)]
    if len(positional) > len(arguments):
        raise InputError(f"{signature} was given {len(node.args)} arguments; check the brackets, and {DECIMAL_COMMA}")
    given: dict[str, Node] = dict(zip(arguments, positional, strict=False))
    by_lower = {argument.lower(): argument for argument in arguments}
    for keyword, value in zip(node.keywords, node.args[len(positional) :], strict=True):
        if keyword.lower() not in by_lower:
            raise InputError(f"in {signature}: {unknown('argument', keyword, arguments)}")
        if by_lower[keyword.lower()] in given:
            raise InputError(f"in {signature}: '{keyword}' is given twice")
        given[by_lower[keyword.lower()]] = value
    for argument, default in zip(reversed(arguments), reversed(defaults), strict=False):
        given.setdefault(argument, Number(default))
    if missing := [argument for argument in arguments if argument not in given]:
        raise InputError(f"{signature} needs '{missing[0]}'")
    return [given[argument] for argument in arguments]
