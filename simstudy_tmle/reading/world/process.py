"""Variables and roles to a process, tried out on a pilot sample."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.language.distributions import DISTRIBUTIONS, Distribution
from simstudy_tmle.language.evaluate import Variable, from_uniforms, simulate
from simstudy_tmle.language.functions import FUNCTIONS
from simstudy_tmle.language.nodes import Draw, draws, names
from simstudy_tmle.model.layout import CONTINUOUS, Process
from simstudy_tmle.process.pilot import PILOT_ROWS, pilot_uniforms
from simstudy_tmle.reading.question.roles import Roles


def build_process(variables: list[Variable], roles: Roles, problems: Problems) -> Process:
    hidden, with_role = set(roles["hidden"]), roles.observed
    observed = [variable for variable in variables if variable.name not in hidden]
    derived = [
        variable
        for variable in observed
        if variable.name not in with_role and not draws(variable.tree) and not names(variable.tree) & hidden
    ]
    layout = roles.layout([variable.name for variable in observed], derived)
    values = simulate(variables, from_uniforms(pilot_uniforms), (PILOT_ROWS,), layout.censoring, layout.events)
    return Process(tuple(variables), roles.with_kinds(layout, values, _declared_levels(variables), problems))


def _declared_levels(variables: list[Variable]) -> dict[str, int | None]:
    return {
        variable.name: CONTINUOUS if tree.distribution.support == "continuous" else tree.distribution.levels(tree.args)
        for variable in variables
        if isinstance(tree := variable.tree, Draw) and tree.distribution.support != "unknown"
    }


def distributions() -> dict[str, Distribution]:
    """The built-in distributions and the user's."""
    own = plugins.registered("distribution", [*DISTRIBUTIONS, *FUNCTIONS])
    return DISTRIBUTIONS | {name: _plugged(plugins.pinned(plugin)) for name, plugin in own.items()}


def _plugged(plugin: plugins.Plugin) -> Distribution:
    def quantile(uniform: Any, *args: Any) -> Any:
        try:
            return np.asarray(plugin.function(uniform, *args), dtype=float)
        except Exception as error:
            raise InputError(f"the distribution {plugin.name} raised {type(error).__name__}: {error}") from error

    arguments = tuple(inspect.signature(plugin.function).parameters)[1:]
    mean = plugin.option("mean")
    return Distribution(plugin.name, arguments, quantile, lambda *_: True, "", mean, support="unknown", plugin=plugin)
