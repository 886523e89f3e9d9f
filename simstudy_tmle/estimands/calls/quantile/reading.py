"""The call `quantile(x, p)`, where x is a variable or a regime."""

from __future__ import annotations

from dataclasses import replace

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.calls.quantile.of_regime import RegimeQuantile
from simstudy_tmle.estimands.calls.quantile.of_variable import VariableQuantile
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call, Name, show
from simstudy_tmle.model.layout import OBSERVED, constant_regime


def read(node: Call, question: Question) -> Reading:
    node, options = question.options(node, ("among",))
    node = replace(node, keywords=tuple("q" if keyword.lower() == "p" else keyword for keyword in node.keywords))
    argument, written = bind(node, ("x", "q"))
    if not 0 < (probability := question.scope.number(written)) < 1:
        raise InputError(f"a quantile's probability must be between 0 and 1, not {probability:g}")
    layout = question.layout
    is_missing_outcome = not layout.treatments and argument in [Name(str(step.outcome)) for step in layout.steps]
    if not question.is_regime(argument) and not is_missing_outcome:
        if options:
            raise InputError("among= goes with the quantile of a regime, and this is a variable's")
        return Reading(question.part(VariableQuantile(question.variable(argument), probability=probability)))

    regime = constant_regime(layout, 0.0, show(argument)) if is_missing_outcome else question.regime(argument)
    if layout.binary_outcome:
        raise InputError("the outcome is binary, so its quantiles are 0 or 1, and have no standard error; use a mean")
    if regime.shifts and regime.name == OBSERVED and layout.is_point_treatment and not options:
        outcome = Name(str(layout.steps[0].outcome))
        return Reading(question.part(VariableQuantile(outcome, True, probability)))
    if len(layout.steps) > 1 or regime.shifts:
        raise InputError("the quantile of a regime needs one time, and a regime that does not use natural")
    among = question.subgroup(options["among"]) if options else None
    return Reading(
        question.part(RegimeQuantile(layout, regime, probability, among)), kind="expression" if options else ""
    )


ESTIMANDS.register("quantile", EstimandCall(read, "a quantile", needs_arguments=True, takes_variable=True))
