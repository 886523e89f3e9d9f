"""The true nuisance functions, derived from the process."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.forms import forms
from simstudy_tmle.language.nodes import Draw, Name, Node, Number, call, draws, names
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Process
from simstudy_tmle.process.designs import selection
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.intervention import counterfactual
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import example_rows

# A probability ends up in a denominator, so where it needs Sobol points it gets many.
MECHANISM_POINTS = 1024


class Underivable(InputError):
    """A true nuisance function cannot be derived from the process."""


class Oracle:
    def __init__(self, process: Process) -> None:
        self.process, self.layout = process, process.layout
        self._once = Memo()

    def under(self, layout: Layout) -> Oracle:
        """The same process, with other roles."""
        if layout == self.layout:
            return self
        return self._once(layout, lambda: Oracle(replace(self.process, layout=layout)))

    def regression(self, mean: Mean, index: int) -> Conditional:
        """Q_t: the mean response given the history and treatment at a step, under the regime from then on."""
        later = None if index == mean.horizon - 1 else (mean.regime.rules, mean.horizon, mean.response)
        return self._once(("regression", mean.final, later, index), lambda: self._regression(mean, index))

    def given_history(self, target: Node) -> Conditional:
        """The mean of an expression given the columns before the first treatment, with no intervention."""
        known = self.layout.steps[0].history
        return self._once(
            ("given history", target), lambda: self._given(known, list(self.process.variables), target, 0)
        )

    def treatment(self, index: int) -> list[Conditional]:
        """The probabilities of the levels from 1, or the density at the treatment in the rows."""
        return self._once(("treatment", index), lambda: self._treatment(index))

    def count_levels(self, index: int) -> int:
        """How many values of a step's treatment are worth summing over; 0 if it is continuous."""
        step = self.layout.steps[index]
        if not step.is_count:
            return step.levels
        return 2 * int(np.nanmax(self._pilot[str(step.treatment)], initial=0)) + 20

    def censoring(self, index: int) -> list[Conditional]:
        step = self.layout.steps[index]
        name = str(step.censoring)
        return self._once(("censoring", index), lambda: self._mechanism(name, step.known, index, [Name(name)]))

    def participation(self) -> list[Conditional]:
        step = self.layout.steps[0]
        name = str(step.participation)
        if later := [
            each.name for each in self.process.variables if name in each.parents and each.name in step.history
        ]:
            raise Underivable(f"the covariate '{later[0]}' depends on '{name}'")
        return self._once("participation", lambda: self._mechanism(name, step.history, -1, [Name(name)]))

    def derive(self, mean: Mean, roles: Collection[str]) -> list[Conditional]:
        """The true functions of these roles, for a mean."""
        functions = []
        for index, step in enumerate(self.layout.steps[: mean.horizon]):
            wanted = set(step.mechanisms) & set(roles)
            if "participation" in wanted:
                functions += self.participation()
            if "propensity" in wanted:
                functions += self.treatment(index)
            if "censoring" in wanted:
                functions += self.censoring(index)
            if "outcome" in roles:
                functions.append(self.regression(mean, index))
        return functions

    @cached_property
    def _pilot(self) -> Rows:
        return example_rows(self.process, 512)

    def _regression(self, mean: Mean, index: int) -> Conditional:
        return self._given(self.layout.steps[index].known, *counterfactual(self.process, mean, index), index)

    def _given(self, known: Collection[str], variables: list[Variable], target: Node, index: int) -> Conditional:
        unknown = self._unknown(variables, known)
        response = "the treatment" if target in [Name(name) for name in self.layout.treatments] else "the outcome"
        for name in self._random_ancestors(unknown, target):
            if name == self.layout.participation:
                raise Underivable(f"the outcome depends on '{name}' itself")
            if seen := sorted(self._reach.get(name, set()) & set(known)):
                raise Underivable(f"the hidden variable '{name}' reaches both '{seen[0]}' and {response}")
        is_on_pilot = names(target) <= {variable.name for variable in variables}  # not if a view must set a threshold
        return Conditional(Expectation(unknown, target), index, self._pilot if is_on_pilot else None)

    def _treatment(self, index: int) -> list[Conditional]:
        step = self.layout.steps[index]
        name = str(step.treatment)
        if step.levels != CONTINUOUS:
            levels: list[Node] = [call("==", Name(name), Number(float(level))) for level in range(1, step.levels)]
            return self._mechanism(name, step.history, index, levels if step.levels > 2 else [Name(name)])
        tree = next(variable.tree for variable in self.process.variables if variable.name == name)
        if step.is_count:
            if not isinstance(tree, Draw) or not (mass := tree.distribution.closed_form("pmf", tree.args, Name(name))):
                raise Underivable(f"the count '{name}' is not one draw with a known probability function")
            return self._mechanism(name, step.known, index, [mass])
        if not (density := algebra.density(tree, Name(name))):
            raise Underivable(f"the continuous treatment '{name}' is not a shifted and scaled draw with a density")
        return self._mechanism(name, step.known, index, [density])

    def _mechanism(self, name: str, known: Collection[str], index: int, targets: list[Node]) -> list[Conditional]:
        unknown = self._unknown(self.process.variables, known)
        if name != self.layout.participation:  # the other laws are those within the trial
            unknown = [
                replace(each, tree=Number(1.0)) if each.name == self.layout.participation else each for each in unknown
            ]
        for cause in (cause for cause in self._random_ancestors(unknown, targets[0]) if cause != name):
            if cause in self.layout.columns:
                raise Underivable(
                    f"'{name}' depends on '{cause}', which is not among the columns that its model may use"
                )
            if others := sorted(self._reach[cause] - {name}):
                raise Underivable(f"the hidden variable '{cause}' reaches both '{name}' and '{others[0]}'")
        return [Conditional(Expectation(unknown, target), index, self._pilot, MECHANISM_POINTS) for target in targets]

    def _unknown(self, variables: Iterable[Variable], known: Collection[str]) -> list[Variable]:
        """The true functions are conditional on the draws that a data set shares."""
        if obstacle := selection.obstacle(self.process):
            raise Underivable(obstacle)
        given = {*known, *(self.process.scheme.shared if self.process.scheme else ())}
        return [variable for variable in variables if variable.name not in given]

    @staticmethod
    def _random_ancestors(unknown: list[Variable], target: Node) -> list[str]:
        ancestors = algebra.needed([*unknown, Variable("", target)])[:-1]
        if whole := [variable.name for variable in ancestors if forms(variable.tree)]:
            raise Underivable(f"'{whole[0]}' holds a statistic that has no limit of one row's own")
        return [variable.name for variable in ancestors if draws(variable.tree)]

    @cached_property
    def _reach(self) -> dict[str, set[str]]:
        """For each variable, the observed ones that it reaches through hidden ones alone."""
        observed = set(self.layout.columns)
        reach: dict[str, set[str]] = {variable.name: set() for variable in self.process.variables}
        for variable in reversed(self.process.variables):
            for parent in variable.parents - observed:
                reach[parent] |= {variable.name} if variable.name in observed else reach[variable.name]
        return reach
