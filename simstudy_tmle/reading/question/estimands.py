"""Regimes and estimands."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypeVar

from simstudy_tmle.core.errors import AlreadyReported, InputError, Place, Problems, unknown
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call, Name, Node, Number, draws
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope, is_range
from simstudy_tmle.model.layout import CONTINUOUS, PREDEFINED, Layout, Regime, Step, constant_regime
from simstudy_tmle.model.study import Estimand, Mean
from simstudy_tmle.reading.file.document import Document
from simstudy_tmle.reading.file.schema import Question
from simstudy_tmle.reading.question.roles import first_index, first_number

Entry = TypeVar("Entry")

KINDS = ("mean", "ate", "att", "rr", "or", "variance", "quantile")


def scope_at(step: Step, known: Collection[str], layout: Layout, scope: Scope) -> Scope:
    """The scope of a rule or a model that may use the columns `known`, and what is derived from them."""
    given = set(known)
    columns = dict.fromkeys(name for name in layout.columns if layout.inputs[name] <= given)
    when = f" at time {step.time}" if len(layout.steps) > 1 else ""
    future = dict.fromkeys(layout.columns, f"is not yet known{when}: it is, or is computed from, the future")
    scope = replace(scope, columns=columns, refused={**scope.refused, **future})
    if "t" in scope.refused or "t" in scope.constants:  # a name is first the user's
        return scope
    if len(layout.steps) > 1 and (first := first_number([each.treatment or "" for each in layout.steps]) or 0) > 1:
        why = f"counts times from 1, but the treatments are numbered from {first}; number them from 0 or 1"
        return replace(scope, refused={**scope.refused, "t": why})
    return scope.at("t", step.time)


def read_estimands(
    spec: Question, layout: Layout, scope: Scope, document: Document, problems: Problems
) -> list[Estimand]:
    regimes = {name: constant_regime(layout, value, name) for name, value in PREDEFINED.items()}
    for name, texts in spec.regimes.items():
        regimes[name] = Regime((), name)  # stays empty after an error, so that its estimands are not blamed
        with problems.at(place := document.place("regimes", name)):
            regimes[name] = Regime(_rules(name, texts, layout, scope), name, place)
    estimands = []
    for label, text, place in written_estimands(spec, document):
        with problems.at(place):
            check_names(node := parse(text), regimes, scope, document)
            estimands.append(replace(_Reader(layout, scope, regimes).estimand(node), label=label, place=place))
    return estimands


def written_estimands(spec: Question, document: Document) -> Iterator[tuple[str, str, Place]]:
    """The label, text and place of each estimand."""
    if "estimands" not in spec.model_fields_set and document.lost("estimands"):
        return
    listed = not isinstance(document.data.get("estimands"), dict)
    for index, (label, text) in enumerate(spec.estimands.items()):
        yield label, text, document.place("estimands", index if listed else label)


def check_names(node: Node, regimes: Collection[str], scope: Scope, document: Document) -> None:
    """Check an estimand's kind and the regimes that it names, which needs no layout."""
    call = _as_call(node)
    if (kind := call.function.lower()) not in KINDS:
        if kind in ("ato", "atc", "atu", "atm", "cate", "late"):  # each is one letter from another quantity
            raise InputError(f"the estimand '{call.function}' is not available; the choices are {', '.join(KINDS)}")
        hint = "; write quantile(x, 0.5)" if kind == "median" else ""
        raise InputError(unknown("estimand", call.function, KINDS) + hint)
    if kind not in ("mean", "ate", "rr", "or"):
        return
    variables = [*scope.columns, *scope.refused] if kind == "mean" else []
    known = [*PREDEFINED, *regimes, *variables]
    for name in (arg.name for arg in call.args[: len(call.args) - len(call.keywords)] if isinstance(arg, Name)):
        if name not in known and name.lower() not in PREDEFINED:
            if document.lost("regimes", name) or scope.is_broken(name):
                raise AlreadyReported
            raise InputError(unknown("regime or variable" if variables else "regime", name, known))


def _as_call(node: Node) -> Call:
    if isinstance(node, Name):
        return Call(node.name, ())
    if not isinstance(node, Call) or not node.function.isidentifier():
        raise InputError("an estimand is written like ate, mean(always) or rr(always, never)")
    return node


def _rules(name: str, texts: list[str], layout: Layout, scope: Scope) -> tuple[Node | None, ...]:
    treated = [step for step in layout.steps if step.treatment]
    if not treated:
        raise InputError("a regime sets the treatment, but roles names no treatment")
    if name in PREDEFINED:
        raise InputError(f"the regime '{name}' is predefined; choose another name")
    rules: dict[str | None, Node] = {}
    for step, text in zip(treated, per_time(texts, treated, layout), strict=True):
        rule = scope_at(step, step.history, layout, scope).drawing(f"regime:{step.treatment}").resolve(parse(text))
        _check_rule(rule, step)
        rules[step.treatment] = rule
    return tuple(rules.get(step.treatment) for step in layout.steps)


def per_time(entries: list[Entry], steps: list[Step], layout: Layout) -> list[Entry]:
    """One entry for each of `steps`, from one for all, one for each, or one for every time."""
    if len(entries) == len(layout.steps):
        return [entry for entry, step in zip(entries, layout.steps, strict=True) if step in steps]
    if len(entries) not in (1, len(steps)):
        raise InputError(f"expected one entry, or one for each of {len(steps)} time(s), but there are {len(entries)}")
    return entries * (len(steps) // len(entries))


def _check_rule(rule: Node, step: Step) -> None:
    if step.levels == CONTINUOUS and not draws(rule):
        raise InputError(
            f"the treatment '{step.treatment}' is continuous, so a regime must be a distribution, such as normal(1, 1)"
        )
    if step.levels and isinstance(rule, Number) and rule.value not in range(step.levels):
        raise InputError(
            f"the treatment '{step.treatment}' takes the values 0 to {step.levels - 1}, not {rule.value:g}"
        )


class _Reader:
    def __init__(self, layout: Layout, scope: Scope, regimes: dict[str, Regime]) -> None:
        self.layout, self.scope, self.regimes = layout, scope, regimes
        self.has_treatment = any(step.treatment for step in layout.steps)

    def estimand(self, node: Node) -> Estimand:
        kind = (node := _as_call(node)).function.lower()
        node, time = self._without_time(node)
        if kind == "quantile":
            variable, probability = bind(node, ("x", "q"))
            if not 0 < (q := self.scope.number(probability)) < 1:
                raise InputError(f"a quantile's probability must be between 0 and 1, not {q:g}")
            return Estimand(kind, variable=self._variable(variable, time), probability=q)
        if kind == "variance":
            return Estimand(kind, variable=self._variable(bind(node, ("x",))[0], time))
        if kind == "mean":
            return self._mean(bind(node, ("regime",))[0], time)
        return self._contrast(kind, node, time)

    def _without_time(self, node: Call) -> tuple[Call, int | None]:
        if not node.keywords or node.keywords[-1].lower() != "time":
            return node, None
        return Call(node.function, node.args[:-1], node.keywords[:-1]), self.scope.whole(node.args[-1])

    def _horizon(self, time: int | None) -> int:
        if time is None:
            return len(self.layout.steps)
        if not self.layout.survival:
            raise InputError("time= needs a survival outcome: a list of event indicators under roles.outcome")
        ends = [index + 1 for index, step in enumerate(self.layout.steps) if step.outcome]
        horizons = dict(enumerate(ends, first_index(self.layout.events)))
        if time not in horizons:
            raise InputError(f"time must be from {min(horizons)} to {max(horizons)}, not {time}")
        return horizons[time]

    def _mean(self, argument: Node, time: int | None) -> Estimand:
        if is_range(argument):
            raise InputError("mean() takes one regime or one variable, not a range")
        [name] = self.scope.column_names(argument)
        is_predefined = name.lower() in PREDEFINED and name not in self.layout.columns
        if (name in self.regimes or is_predefined) and self.has_treatment:
            if name in self.layout.columns and name not in (step.treatment for step in self.layout.steps):
                raise InputError(f"'{name}' is both a regime and a variable; rename one of them")
            return Estimand("mean", (Mean(self._regime(argument), self._horizon(time)),))
        outcomes = [step.outcome for step in self.layout.steps]
        if name in outcomes and not self.has_treatment:
            horizon = outcomes.index(name) + 1 if time is None else self._horizon(time)
            return Estimand("mean", (Mean(constant_regime(self.layout, 0.0, name), horizon),))
        if is_predefined:
            raise InputError(f"the regime '{name}' sets the treatment, but roles names no treatment")
        return Estimand("mean", variable=self._variable(argument, time))

    def _contrast(self, kind: str, node: Call, time: int | None) -> Estimand:
        if not self.has_treatment:
            raise InputError(f"{kind} needs a treatment; give roles, or ask for other estimands, such as mean(x)")
        if kind == "att" and (node.args or len(self.layout.steps) > 1 or self.layout.steps[0].levels != 2):
            raise InputError("att takes no regimes, and needs one binary treatment and one time")
        arguments = bind(node, ("r1", "r0")) if node.args else [Name("treated"), Name("control")]
        horizon = self._horizon(time)
        return Estimand(kind, tuple(Mean(self._regime(name), horizon, kind == "att") for name in arguments))

    def _regime(self, node: Node) -> Regime:
        if not isinstance(node, Name):
            raise InputError("name a regime here: treated, control, or one defined under regimes")
        name = node.name if node.name in self.regimes else node.name.lower()
        if name not in self.regimes or (name != node.name and name not in PREDEFINED):
            raise InputError(unknown("regime", node.name, self.regimes))
        for rule, step in zip(self.regimes[name].rules, self.layout.steps, strict=False):
            if rule:
                _check_rule(rule, step)
        return self.regimes[name]

    def _variable(self, node: Node, time: int | None) -> str:
        resolved = self.scope.resolve(node)
        if not isinstance(resolved, Name) or time is not None:
            raise InputError("name one variable here; define it under dgp.variables if it is an expression")
        stops = {*self.layout.censoring, *self.layout.events}
        if stops & set(self.layout.columns[: self.layout.columns.index(resolved.name)]):
            raise InputError(f"'{resolved.name}' is missing after censoring or an event, so it has no plain summary")
        return resolved.name
