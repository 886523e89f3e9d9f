"""Variables and roles to a process, tried out on a pilot sample."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.language.distributions import DISTRIBUTIONS, Distribution
from simstudy_tmle.language.evaluate import Variable, simulate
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
    values = simulate(variables, _tried_out, (PILOT_ROWS,), layout.censoring, layout.events)
    return Process(tuple(variables), roles.with_kinds(layout, values, _declared_levels(variables), problems))


def _tried_out(draw: Draw, args: list[Any]) -> Any:
    """A draw on the pilot. A plugin is given whole blocks and populations, so each row's value must be its own."""
    law, uniforms = draw.distribution, pilot_uniforms(draw.key)
    values = law.draw(uniforms, args)
    if law.plugin:
        some = slice(1, None, 3)
        again = law.draw(uniforms[some], [arg[some] if np.ndim(arg) else arg for arg in args])
        if not np.allclose(np.broadcast_to(values, uniforms.shape)[some], again, rtol=1e-6, atol=1e-9, equal_nan=True):
            raise InputError(
                f"the distribution {law.name} gives a row a value that depends on other rows or on random numbers of "
                "its own; it must be a function of the row's uniform and arguments alone"
            )
    return values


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
    return Distribution(
        plugin.name, arguments, quantile, lambda *_: True, "", mean, support="unknown", plugin=plugin, signed=True
    )
