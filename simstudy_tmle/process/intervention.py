"""The process under a regime and without censoring."""

from __future__ import annotations

from functools import lru_cache
from typing import cast

import numpy as np

from simstudy_tmle.core.errors import Problem, StudyError, located
from simstudy_tmle.language.evaluate import Variable, simulate
from simstudy_tmle.language.nodes import Call, Name, Node, Number, call, names, rewrite, substitute
from simstudy_tmle.language.resolve import fold
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.process.operators.choice import policy_of
from simstudy_tmle.process.operators.policy import check_treatment
from simstudy_tmle.process.sampling import pilot_source


def intervened(process: Process, regime: Regime, enrolled: bool = False) -> list[Variable]:
    """With `enrolled`, everyone is in the trial too. A treatment that is shifted is first drawn as it would be."""
    steps = process.layout.steps
    trees: dict[str | None, Node] = {step.censoring: Number(0.0) for step in steps}
    trees |= {step.treatment: rule for step, rule in zip(steps, regime.rules, strict=True) if rule}
    if enrolled:
        trees[process.layout.participation] = Number(1.0)
    variables = []
    for variable in process.variables:
        tree = trees.get(variable.name)
        if tree and variable.name in names(tree):
            variables.append(natural(variable))
            tree = substitute(tree, {variable.name: Name(variables[-1].name)})
        variables.append(Variable(variable.name, tree, regime.place) if tree else variable)
    return variables


def natural(treatment: Variable) -> Variable:
    """The treatment as it would be without intervention, under a name that no study can use."""
    return Variable(f"natural {treatment.name}", treatment.tree, treatment.place)


def counterfactual(process: Process, mean: Mean, first_step: int = 0) -> tuple[list[Variable], Node]:
    """The intervened variables, and the expression whose expectation is the mean for rows at risk at `first_step`.

    With survival, later variables matter only on the event-free path. There the risk is 1 - prod(1 - event), which
    is affine in each event.
    """
    layout, variables = process.layout, intervened(process, mean.regime)
    if not layout.survival:
        return variables, mean.final
    event_free: dict[str, Node] = dict.fromkeys(layout.events, Number(0.0))
    variables = [
        Variable(variable.name, substitute(variable.tree, event_free), variable.place) for variable in variables
    ]
    events = {index: Name(step.outcome) for index, step in enumerate(layout.steps[: mean.horizon]) if step.outcome}
    events = {index: event for index, event in events.items() if index >= first_step}
    if not mean.response:
        return variables, _one_less(call("*", *map(_one_less, events.values())))

    ways: list[Node] = []
    survived: list[Node] = []
    for index, event in events.items():
        if index < mean.horizon - 1:
            ways.append(call("*", *survived, event, substitute(mean.after_event(index), event_free)))
            survived.append(_one_less(event))
    event_free.pop(layout.steps[mean.horizon - 1].outcome or "", None)
    return variables, call("+", *ways, call("*", *survived, substitute(mean.final, event_free)))


def _one_less(tree: Node) -> Node:
    return call("+", Number(1.0), call("neg", tree))


def in_subgroup(process: Process, condition: Node) -> tuple[list[Variable], Node]:
    """The indicator of a condition without intervention, with the variable that it needs beside the intervened ones.

    It is written as a sum over the values of a binary treatment or participation, whose draws then average out.
    """
    step, indicator = process.layout.steps[0], cast(Node, call("!=", condition, Number(0.0)))
    for name in (step.treatment if step.levels == 2 else None, step.participation):
        if name and name in names(indicator):
            no, yes = (rewrite(substitute(indicator, {name: Number(value)}), _folded) for value in (0.0, 1.0))
            indicator = call("+", call("*", Name(name), yes), call("*", _one_less(Name(name)), no))
    copies = [natural(each) for each in process.variables if each.name == step.treatment]
    return copies, substitute(indicator, {str(step.treatment): Name(copies[0].name)} if copies else {})


def _folded(node: Node) -> Node:
    return fold(node.function, list(node.args)) if isinstance(node, Call) else node


@lru_cache(maxsize=256)
def check_regime(process: Process, regime: Regime) -> None:
    """Run the process under a regime, where arguments may be invalid that never are in the observed data."""
    layout, (source, shape) = process.layout, pilot_source(process)
    try:
        columns = simulate(intervened(process.as_written, regime), source, shape, (), layout.events)
    except StudyError as error:
        causes = (Problem(each.place, f"under the regime '{regime.name}', {each.cause}") for each in error.problems)
        raise StudyError(*causes) from None
    with located(regime.place):
        policy_of(regime, layout)
        for step in (step for step in layout.steps if step.treatment):
            values = columns[str(step.treatment)]
            check_treatment(regime, step, values[~np.isnan(values)], layout.is_private)
