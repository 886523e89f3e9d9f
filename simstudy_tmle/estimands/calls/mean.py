"""The mean outcome under a regime, or the mean of a variable."""

from __future__ import annotations

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call, Number
from simstudy_tmle.language.resolve import is_range
from simstudy_tmle.model.layout import BUILT_IN_REGIMES, constant_regime, first_index


def read(node: Call, question: Question) -> Reading:
    layout = question.layout
    node, options = question.options(node)
    [argument] = bind(node, ("regime",))
    if is_range(argument):
        raise InputError("mean() takes one regime or one variable, not a range")
    kind = "expression" if options.keys() - {"time", "over"} else ""
    if question.is_regime(argument):
        return Reading(question.mean(question.regime(argument), options), kind=kind)

    [name] = question.scope.column_names(argument)
    outcomes = [step.outcome for step in layout.steps]
    if name in outcomes and not layout.treatments:  # the mean had nothing been missing
        if layout.survival and "of" not in options:
            options.setdefault("time", Number(float(layout.events.index(name) + first_index(layout.events))))
        return Reading(question.mean(constant_regime(layout, 0.0, name), options), kind=kind)
    if name.lower() in BUILT_IN_REGIMES and name not in layout.columns:
        raise InputError(f"the regime '{name}' sets the treatment, but roles names no treatment")

    if refused := sorted(options.keys() - {"among", "over"}):
        raise InputError(f"{refused[0]}= goes with a regime, and '{name}' is a variable")
    variable, among = question.variable(argument), None
    if "among" in options:
        question.check_complete(among := question.condition(options["among"]))
    return Reading(question.with_over(options).plain_mean(variable, among), kind=kind)


ESTIMANDS.register("mean", EstimandCall(read, "a mean", needs_arguments=True, takes_variable=True))
