"""The call `quantile(x, p)`, where x is a variable or a regime."""

from __future__ import annotations

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.calls.quantile.of_variable import VariableQuantile
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.nodes import Call


def read(node: Call, question: Question) -> Reading:
    argument, written = bind(node, ("x", "q"))
    if not 0 < (probability := question.scope.number(written)) < 1:
        raise InputError(f"a quantile's probability must be between 0 and 1, not {probability:g}")
    return Reading(question.part(VariableQuantile(question.variable(argument), probability=probability)))


ESTIMANDS.register("quantile", EstimandCall(read, "a quantile", needs_arguments=True, takes_variable=True))
