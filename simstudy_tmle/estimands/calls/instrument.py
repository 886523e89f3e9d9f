"""The local average effect: an instrument's effect on the outcome over its effect on the treatment."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.question import Question, last_step
from simstudy_tmle.estimands.regime_mean import RegimeMean
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.nodes import Call, Name, Node, call
from simstudy_tmle.model.layout import constant_regime
from simstudy_tmle.model.nuisance import Need

WEAK = "the instrument is weak in this sample (a first-stage F under 10), so the interval may not hold"


@dataclass(frozen=True, eq=False)
class InstrumentMean(RegimeMean):
    """A mean with the instrument set. Its regressions are written under `key`, and leave out the `treatment`."""

    key: str = ""
    treatment: str = ""

    @cached_property
    def needs(self) -> dict[str, Need]:
        needs = {
            role: Need.of(role, self.layout) for step in self.layout.steps[: self.horizon] for role in step.mechanisms
        }
        needs["propensity"] = Need("propensity", "instrument", self.layout)
        drops = () if self.response else (self.treatment,)
        needs["outcome"] = Need("outcome", self.key, self.layout, self.binary, by_arm=True, drops=drops)
        return needs


def read(node: Call, question: Question) -> Reading:
    layout = question.layout.by_instrument
    if node.args or not layout:
        raise InputError("late takes no arguments, and needs the role instrument")
    [instrument], [treatment] = layout.treatments, question.layout.treatments
    is_binary = next(step.levels == 2 for step in question.layout.steps if step.treatment)

    def effect(key: str, response: Node | None, binary: bool) -> Node:
        horizon = last_step(response, layout) + 1 if response else len(layout.steps)
        arms = (constant_regime(layout, float(value), f"{instrument} = {value}") for value in (1, 0))
        on, off = (
            question.part(InstrumentMean(layout, arm, horizon, binary, None, response, key, treatment)) for arm in arms
        )
        return call("+", on, call("neg", off))

    on_outcome, on_treatment = (
        effect("outcome", None, layout.binary_outcome),
        effect("propensity", Name(treatment), is_binary),
    )
    question.require(on_treatment, "not 0", "late", f"effect of the instrument '{instrument}' on the treatment", WEAK)
    return Reading(call("/", on_outcome, on_treatment))


ESTIMANDS.register("late", EstimandCall(read, "the local average effect, by an instrument"))
