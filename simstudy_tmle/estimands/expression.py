"""An estimand as written to an expression of functionals."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from simstudy_tmle.core.errors import AlreadyReported, InputError, unknown
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS
from simstudy_tmle.language.derivative import PARTIALS
from simstudy_tmle.language.functions import ALIASES, EVERY_FUNCTION
from simstudy_tmle.language.nodes import Call, Each, Name, Node, Number, names, walk
from simstudy_tmle.language.resolve import Scope, fold
from simstudy_tmle.model.estimand import Estimand, part_name
from simstudy_tmle.model.layout import BUILT_IN_REGIMES

# What a function needs of its first argument, or a division of its second.
DOMAINS = {"log": "positive", "sqrt": "positive", "logit": "between 0 and 1", "qnorm": "between 0 and 1"}


def read_estimand(node: Node, question: Question) -> Estimand:
    """`question` must be new: it collects this estimand's parts."""
    if lone := as_call(node, question.scope):
        reading = ESTIMANDS[lone.function].read(lone, question)
        kind, tree, is_ratio = reading.kind or lone.function, reading.logarithm or reading.tree, bool(reading.logarithm)
    else:
        tree, is_ratio = _expression(node, question), False
        kind = "expression" if question.parts else "constant"
        if not question.parts:
            tree = Number(question.scope.number(tree))
    requirements = tuple(dict.fromkeys(question.requirements))
    over = tuple(question.overs) if set(question.overs) - {"population"} else ()
    return Estimand(kind, tuple(question.parts), tree, is_ratio, requirements, over, null=float(is_ratio))


def as_call(node: Node, scope: Scope) -> Call | None:
    """The call of an estimand that a node is, if any. A bare name means the estimand, even if a parameter shares it."""
    if isinstance(node, Call) and node.function.lower() in ESTIMANDS:
        return replace(node, function=node.function.lower())
    if not isinstance(node, Name) or node.name.lower() not in ESTIMANDS or node.name in scope.indices:
        return None
    if ESTIMANDS[node.name.lower()].needs_arguments and node.name in scope.constants:
        return None
    return Call(node.name.lower(), ())


def _expression(node: Node, question: Question) -> Node:
    scope = question.scope
    scope.budget.spend()
    if found := as_call(node, scope):
        return ESTIMANDS[found.function].read(found, question).tree
    if not any(as_call(part, scope) for part in walk(node)):
        check_names(node, question.regimes, scope)
        return Number(scope.number(node))
    if not isinstance(node, Call):
        raise InputError("an estimand cannot stand here; 'for' belongs in sum(), min() or max()")

    args: list[Node] = []
    for arg in node.args:
        if isinstance(arg, Each):  # each turn adds to the same parts
            args += [
                _expression(arg.body, replace(question, scope=scope.at(arg.name, i))) for i in scope.span(arg.over)
            ]
        else:
            args.append(_expression(arg, question))
    if node.function.lower() == "sum":
        return fold("+", args or [Number(0.0)])
    if len(args) == 1 and node.function.lower() in ("min", "max"):
        return args[0]
    parts = [part_name(index) for index in range(len(question.parts))]
    tree = replace(scope, columns=parts).resolve(replace(node, args=tuple(args)))
    _check_smooth(tree, args, question)
    return tree


def _check_smooth(tree: Node, args: Sequence[Node], question: Question) -> None:
    if not isinstance(tree, Call) or tree in args:
        return
    if tree.function not in PARTIALS:
        raise InputError(f"'{tree.function}' jumps, so an estimand made with it has no standard error")
    if tree.function == "/" and names(tree.args[1]):
        question.require(tree.args[1], "not 0", "the estimand", "denominator")
    if tree.function in DOMAINS and names(tree.args[0]):
        question.require(tree.args[0], DOMAINS[tree.function], "the estimand", f"argument of {tree.function}()")


def check_names(node: Node, regimes: Collection[str], scope: Scope) -> None:
    """Check the calls and the regimes that an estimand names, which needs no layout."""
    if found := as_call(node, scope):
        _check_regimes(found, regimes, scope)
    elif isinstance(node, Name) and not _is_a_number(node.name, scope):
        if node.name in scope.columns:
            raise InputError(f"'{node.name}' is a variable, and not an estimand; write mean({node.name})")
        raise InputError(_unknown_estimand(node.name))
    elif isinstance(node, Each):
        check_names(node.body, regimes, scope.at(node.name, 1))
    elif isinstance(node, Call):
        name = node.function.lower()
        if name.isidentifier() and name not in (*EVERY_FUNCTION, *ALIASES, "sum", *scope.distributions):
            raise InputError(_unknown_estimand(node.function))
        for arg in node.args:
            check_names(arg, regimes, scope)


def _is_a_number(name: str, scope: Scope) -> bool:
    return name in scope.constants or name in scope.indices or name.lower() == "pi" or scope.is_broken(name)


def _unknown_estimand(name: str) -> str:
    if name.lower() in ("atu", "atm", "cate"):  # each is one letter from another quantity
        return f"the estimand '{name}' is not available; the choices are {', '.join(ESTIMANDS)}"
    return unknown("estimand", name, ESTIMANDS) + ("; write quantile(x, 0.5)" if name.lower() == "median" else "")


def _check_regimes(found: Call, regimes: Collection[str], scope: Scope) -> None:
    takes_variable = ESTIMANDS[found.function].takes_variable
    known = [*BUILT_IN_REGIMES, *regimes, *([*scope.columns, *scope.refused] if takes_variable else [])]
    positional = found.args[: len(found.args) - len(found.keywords)]
    if takes_variable:
        positional = positional[:1]
    for arg in positional:
        if isinstance(arg, Name) and arg.name not in known and arg.name.lower() not in BUILT_IN_REGIMES:
            if scope.is_broken(arg.name):
                raise AlreadyReported
            raise InputError(unknown("regime or variable" if takes_variable else "regime", arg.name, known))
