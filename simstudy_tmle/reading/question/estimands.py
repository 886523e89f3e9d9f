"""Regimes and estimands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from simstudy_tmle.core.errors import InputError, Place, Problems
from simstudy_tmle.estimands.expression import check_names, read_estimand
from simstudy_tmle.estimands.question import Examples, Question, check_rules
from simstudy_tmle.language.nodes import Name, Node, names, substitute
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import OBSERVED, PREDEFINED, Layout, Process, Regime, constant_regime
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.file.document import Document
from simstudy_tmle.reading.question.times import per_time, scope_at

NATURAL = "natural"


def read_estimands(
    spec: schema.QuestionSpec, examples: Examples, layout: Layout, scope: Scope, document: Document, problems: Problems
) -> list[Estimand]:
    regimes = _regimes(spec, examples, layout, scope, document, problems)
    estimands = []
    for label, written, place in written_estimands(spec, document):
        with problems.at(place):
            node = parse(written.value)
            check_names(node, regimes, excusing_lost_regimes(scope, document))
            estimand = read_estimand(node, Question(layout, scope, regimes, examples))
            if written.null:
                estimand = replace(estimand, null=scope.number(parse(written.null)))
                if estimand.is_ratio and estimand.null <= 0:
                    raise InputError("the null of a ratio is a ratio, so it must be positive")
            estimands.append(replace(estimand, label=label, place=place))
    return estimands


def read_one_estimand(
    node: Node, spec: schema.QuestionSpec, process: Process, scope: Scope, document: Document
) -> Estimand:
    """One that is not among the study's own, but may name its regimes."""
    examples, problems = Examples(process), Problems()
    regimes = _regimes(spec, examples, process.layout, scope, document, problems)
    problems.raise_any()
    check_names(node, regimes, scope)
    return read_estimand(node, Question(process.layout, scope, regimes, examples))


def written_estimands(
    spec: schema.QuestionSpec, document: Document
) -> Iterator[tuple[str, schema.EstimandSpec, Place]]:
    """The label, entry and place of each estimand."""
    if "estimands" not in spec.model_fields_set and document.lost("estimands"):
        return
    listed = not isinstance(document.data.get("estimands"), dict)
    for index, (label, written) in enumerate(spec.estimands.items()):
        yield label, written, document.place("estimands", index if listed else label)


def excusing_lost_regimes(scope: Scope, document: Document) -> Scope:
    """A regime whose entry was reported and dropped is no further error where it is named."""
    written = document.data.get("regimes")
    lost = {name for name in written if document.lost("regimes", name)} if isinstance(written, dict) else set()
    return replace(scope, broken=scope.broken | lost)


def _regimes(
    spec: schema.QuestionSpec, examples: Examples, layout: Layout, scope: Scope, document: Document, problems: Problems
) -> dict[str, Regime]:
    regimes = {name: constant_regime(layout, value, name) for name, value in PREDEFINED.items()}
    unchanged = tuple(Name(step.treatment) if step.treatment else None for step in layout.steps)
    regimes[OBSERVED] = Regime(unchanged, OBSERVED, shifts=True)
    for name, texts in spec.regimes.items():
        regimes[name] = Regime((), name)  # stays empty after an error, so that its estimands are not blamed
        with problems.at(place := document.place("regimes", name)):
            rules = _rules(name, texts, layout, scope)
            shifts = any(step.treatment in names(rule) for rule, step in zip(rules, layout.steps, strict=True) if rule)
            regime = Regime(rules, name, place, shifts)
            check_rules(regime, layout)
            regimes[name] = regime
    return regimes


def _rules(name: str, texts: list[str], layout: Layout, scope: Scope) -> tuple[Node | None, ...]:
    treated = [index for index, step in enumerate(layout.steps) if step.treatment]
    if not treated:
        raise InputError("a regime sets the treatment, but roles names no treatment")
    if name in PREDEFINED:
        raise InputError(f"the regime '{name}' is predefined; choose another name")
    rules: list[Node | None] = [None] * len(layout.steps)
    for index, text in zip(treated, per_time(texts, treated, layout), strict=True):
        step = layout.steps[index]
        at_step = scope_at(step, step.history, layout, scope).drawing(f"regime:{step.treatment}")
        if NATURAL in at_step.refused or NATURAL in at_step.constants:  # a name is first the user's
            rules[index] = at_step.resolve(parse(text))
        else:
            rules[index] = substitute(with_natural(at_step).resolve(parse(text)), {NATURAL: Name(str(step.treatment))})
    return tuple(rules)


def with_natural(scope: Scope) -> Scope:
    return replace(scope, columns=dict.fromkeys([*scope.columns, NATURAL]))
