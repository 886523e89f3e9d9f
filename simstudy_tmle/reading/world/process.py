"""Variables and roles to a process, tried out on a pilot sample."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from simstudy_tmle.core import plugins
from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, Problem, Problems, StudyError, located
from simstudy_tmle.language import forms
from simstudy_tmle.language.distributions import DISTRIBUTIONS, Distribution
from simstudy_tmle.language.evaluate import Variable, evaluate, simulate
from simstudy_tmle.language.functions import FUNCTIONS
from simstudy_tmle.language.nodes import Draw, Name, Node, Number, call, draws, names, rewrite
from simstudy_tmle.language.resolve import fold
from simstudy_tmle.language.tables import FILE_ROW
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Process
from simstudy_tmle.model.scheme import KEPT, Scheme
from simstudy_tmle.process.designs.limits import scheme_of
from simstudy_tmle.process.designs.source import SampleSource
from simstudy_tmle.process.pilot import PILOT_ROWS, pilot_uniforms
from simstudy_tmle.process.streams import Streams
from simstudy_tmle.reading.question.roles import Roles
from simstudy_tmle.reading.world.cohort import Cohort


def build_process(
    variables: list[Variable], roles: Roles, cohort: Cohort | None, seed: int, problems: Problems
) -> Process:
    layout = _layout(variables, roles, cohort)
    variables = [_allocated_in_trial(variable, layout) for variable in variables]
    scheme, limit = None, variables
    if cohort or any(variable.name == KEPT or forms.forms(variable.tree) for variable in variables):
        limit, scheme = scheme_of(variables, partial(_is_seen, layout, variables), layout.treatments, seed)
        if cohort:
            scheme = replace(scheme, checksum=cohort.file.sha256, file=cohort.file)
    values = _pilot(variables, scheme, layout)
    return Process(tuple(limit), roles.with_kinds(layout, values, _declared_levels(limit), problems), scheme)


def _layout(variables: list[Variable], roles: Roles, cohort: Cohort | None) -> Layout:
    """A statistic of observed columns is in no default model. But no row can compute it, so it is not derived."""
    hidden, with_role = {*roles["hidden"], FILE_ROW, KEPT}, roles.observed
    observed = [variable for variable in variables if variable.name not in hidden]
    computed = [
        variable
        for variable in observed
        if variable.name not in with_role and not forms.own_draws(variable.tree) and not variable.parents & hidden
    ]
    statistics = {variable.name for variable in computed if draws(variable.tree)}
    columns = [variable.name for variable in observed]
    if statistics and "covariates" not in roles.columns:
        covariates = [name for name in columns if name not in (*statistics, *roles["cluster"])]
        roles = replace(roles, columns={**roles.columns, "covariates": covariates})
    layout = roles.layout(columns, [variable for variable in computed if variable.name not in statistics])
    return roles.with_text(layout, cohort.text, is_private=True) if cohort else layout


def _allocated_in_trial(variable: Variable, layout: Layout) -> Variable:
    """With the role participation, the fixed numbers of an allocation of rows hold among those in the trial."""
    if not layout.participation or variable.name not in layout.treatments:
        return variable
    in_trial = Name(layout.participation)

    def within(node: Node) -> Node:
        is_of_rows = isinstance(node, Draw) and node.distribution == forms.ALLOCATE and node.args[2] == forms.ABSENT
        if isinstance(node, Draw) and is_of_rows and in_trial not in forms.by_of(node):
            return replace(node, args=(*node.args, in_trial))
        return node

    return replace(variable, tree=rewrite(variable.tree, within))


def _is_seen(layout: Layout, variables: list[Variable], name: str) -> Node:
    """1 in the rows with no censoring and no event before a variable."""
    earlier = takewhile(lambda variable: variable.name != name, variables)
    stops = [variable.name for variable in earlier if variable.name in (*layout.censoring, *layout.events)]
    return fold("*", [Number(1.0), *(call("+", Number(1.0), call("neg", Name(stop))) for stop in stops)])


def _pilot(variables: list[Variable], scheme: Scheme | None, layout: Layout) -> dict[str, Array]:
    if scheme is None:
        source = partial(_tried_out, pilot_uniforms)
        return simulate(variables, source, (PILOT_ROWS,), layout.censoring, layout.events)
    n = max(PILOT_ROWS, scheme.fewest_rows)
    sample = SampleSource(scheme, [Streams(0, n, 0)], n)
    owners = {form.key: variable for variable in scheme.variables for form in forms.forms(variable.tree)}

    def whole(draw: Draw, args: list[Any]) -> Any:
        if draw.key not in owners:
            return _tried_out(sample.uniform, draw, args)
        with located(owners[draw.key].place):
            return sample(draw, args)

    values = simulate(scheme.variables, whole, sample.shape, layout.censoring, layout.events)
    for form in (form for form in scheme.forms if form.distribution == forms.SHARED):
        groups = sample.groups([evaluate(tree, values) for tree in forms.by_of(form)])
        for name in sorted(names(form.args[0])):
            if not groups.is_constant(values[name].ravel()):
                cause = f"shared() makes one draw for many rows, but '{name}' differs between them"
                raise StudyError(Problem(owners[form.key].place, cause))
    return values


def _tried_out(uniform: Callable[[str], Array], draw: Draw, args: list[Any]) -> Any:
    """A draw on the pilot. A plugin is given whole blocks and populations, so each row's value must be its own."""
    law, uniforms = draw.distribution, uniform(draw.key)
    values = law.draw(uniforms, args)
    if law.plugin:
        some = ..., slice(1, None, 3)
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
