"""The difference of two regimes' means: in everyone, in a subgroup, or in one arm of the treatment."""

from __future__ import annotations

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.nodes import Call, Name, Node, Number, call
from simstudy_tmle.model.layout import PREDEFINED, Layout

ARMS = {"att": 1.0, "atc": 0.0}


def read(node: Call, question: Question) -> Reading:
    (first, second), regimes, options = question.contrasted(node)
    kind = "expression" if options.keys() - {"time", "over"} else "ate"
    if options.keys() - {"over"} == {"among"} and [regime.name for regime in regimes] == list(PREDEFINED):
        among = question.observed(options["among"])
        kind = next((name for name in ARMS if among == _in_arm(name, question.layout)), kind)
    return Reading(call("+", first, call("neg", second)), kind=kind)


def read_in_arm(node: Call, question: Question) -> Reading:
    name, layout = node.function, question.layout
    question.needs_treatment(name)
    rest, _ = question.options(node, ("time", "of", "over"))
    if rest.args or len(layout.treatments) > 1 or not any(step.treatment and step.levels == 2 for step in layout.steps):
        raise InputError(f"{name} takes no regimes, and needs one binary treatment and one time")
    return read(Call(name, (*node.args, _in_arm(name, layout)), (*node.keywords, "among")), question)


def _in_arm(name: str, layout: Layout) -> Node:
    return call("==", Name(layout.treatments[0]), Number(ARMS[name]))


ESTIMANDS.register("ate", EstimandCall(read, "the average treatment effect"))
ESTIMANDS.register("att", EstimandCall(read_in_arm, "the average effect in the treated"))
ESTIMANDS.register("atc", EstimandCall(read_in_arm, "the average effect in the controls"))
