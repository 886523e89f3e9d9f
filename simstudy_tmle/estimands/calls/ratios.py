"""The ratio and the odds ratio of two regimes' means. Alone, each is judged on the log scale."""

from __future__ import annotations

from functools import partial

from simstudy_tmle.estimands.question import Question
from simstudy_tmle.estimands.registry import ESTIMANDS, EstimandCall, Reading
from simstudy_tmle.language.nodes import Call, call


def _read(link: str, must_be: str, node: Call, question: Question) -> Reading:
    means, regimes, options = question.contrasted(node)
    for mean, regime in zip(means, regimes, strict=True):
        question.require(mean, must_be, node.function, f"mean under '{regime.name}'")
    logarithm = call("+", call(link, means[0]), call("neg", call(link, means[1])))
    return Reading(call("exp", logarithm), logarithm, "expression" if options.keys() - {"time", "over"} else "")


ESTIMANDS.register("rr", EstimandCall(partial(_read, "log", "positive"), "the ratio of means"))
ESTIMANDS.register("or", EstimandCall(partial(_read, "logit", "between 0 and 1"), "the odds ratio"))
