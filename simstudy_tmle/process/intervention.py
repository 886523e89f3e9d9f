"""The process under a regime and without censoring."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.errors import Problem, StudyError, located
from simstudy_tmle.language.evaluate import Variable, from_uniforms, simulate
from simstudy_tmle.language.nodes import Name, Node, Number, call, substitute
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.model.study import Mean
from simstudy_tmle.process.pilot import PILOT_ROWS, pilot_uniforms
from simstudy_tmle.process.policy import Policy, check_treatment


def intervened(process: Process, regime: Regime) -> list[Variable]:
    steps = process.layout.steps
    trees: dict[str | None, Node] = {
        step.treatment: rule for step, rule in zip(steps, regime.rules, strict=True) if rule
    }
    trees |= {step.censoring: Number(0.0) for step in steps}
    return [
        Variable(variable.name, trees[variable.name], regime.place) if variable.name in trees else variable
        for variable in process.variables
    ]


def counterfactual(process: Process, mean: Mean, first_step: int = 0) -> tuple[list[Variable], Node]:
    """The intervened variables, and the expression whose expectation is the mean for rows at risk at `first_step`.

    With survival, later variables matter only on the event-free path. There the risk is 1 - prod(1 - event), which
    is affine in each event.
    """
    layout, variables = process.layout, intervened(process, mean.regime)
    outcomes = [Name(step.outcome) for step in layout.steps[first_step : mean.horizon] if step.outcome]
    if not layout.survival:
        return variables, outcomes[0]
    event_free: dict[str, Node] = dict.fromkeys(layout.events, Number(0.0))
    variables = [
        Variable(variable.name, substitute(variable.tree, event_free), variable.place) for variable in variables
    ]
    survival = call("*", *(call("+", Number(1.0), call("neg", outcome)) for outcome in outcomes))
    return variables, call("+", Number(1.0), call("neg", survival))


def check_regime(process: Process, regime: Regime) -> None:
    """Run the process under a regime, where arguments may be invalid that never are in the observed data."""
    layout = process.layout
    try:
        columns = simulate(intervened(process, regime), from_uniforms(pilot_uniforms), (PILOT_ROWS,), (), layout.events)
    except StudyError as error:
        causes = (Problem(each.place, f"under the regime '{regime.name}', {each.cause}") for each in error.problems)
        raise StudyError(*causes) from None
    with located(regime.place):
        Policy(regime, layout)
        for step in (step for step in layout.steps if step.treatment):
            values = columns[str(step.treatment)]
            check_treatment(regime, step, values[~np.isnan(values)])
