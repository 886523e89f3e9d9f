"""Formulas as R writes them, for users' estimators to hand to other packages."""

from __future__ import annotations

import re

from simstudy_tmle.language.formula import Factor, Formula
from simstudy_tmle.language.nodes import Call, Name, Node, show

IN_R = {"expit": "plogis", "logit": "qlogis", "min": "pmin", "max": "pmax", "ceil": "ceiling"}
OPERATORS_IN_R = {"and": "&", "or": "|", "%": "%%"}
RESERVED = frozenset("if else repeat while function for in next break TRUE FALSE NULL Inf NaN NA".split())  # noqa: SIM905


def as_r(response: str, formula: Formula) -> str:
    terms = " + ".join(":".join(map(_factor, term)) for term in formula.terms) or "1"
    return f"{_name(response)} ~ {terms}" + ("" if formula.intercept else " - 1")


def _name(name: str) -> str:
    """A column's name is always read as a name, whatever it holds."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and name not in RESERVED:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def _factor(factor: Factor) -> str:
    text = _expression(factor.tree, is_outermost=True)
    if factor.expansion == "factor":
        return f"factor({text})"
    if factor.expansion != "value":
        return f"{'' if factor.expansion == 'poly' else 'splines::'}{factor.expansion}({text}, {factor.size})"
    return text if isinstance(factor.tree, Name) else f"I({text})"


def _expression(node: Node, is_outermost: bool = False) -> str:
    if isinstance(node, Name):
        return _name(node.name)
    if not isinstance(node, Call):
        return show(node) if is_outermost or not show(node).startswith("-") else f"({show(node)})"
    function, args = node.function, [_expression(arg) for arg in node.args]
    if function == "clip":
        return f"pmin(pmax({args[0]}, {args[1]}), {args[2]})"
    if function == "pgamma":  # R's third argument is the rate
        return f"pgamma({args[0]}, {args[1]}, scale = {args[2]})"
    if function in ("neg", "not"):
        text = ("-" if function == "neg" else "!") + args[0]
    elif function.isidentifier() and function not in OPERATORS_IN_R:
        return f"{IN_R.get(function, function)}({', '.join(args)})"
    else:
        text = ("^" if function == "^" else f" {OPERATORS_IN_R.get(function, function)} ").join(args)
    return text if is_outermost else f"({text})"
