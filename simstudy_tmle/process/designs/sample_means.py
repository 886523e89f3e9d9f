"""Expectations that differ between replicates: over their own rows or covariates, or given their shared draws."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language import forms
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import Draw, Name, Node, draws, names, rewrite
from simstudy_tmle.model.layout import Layout, Process
from simstudy_tmle.process.designs.limits import of_one_row
from simstudy_tmle.process.designs.source import Drawn
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import draw_whole

POINTS_FOR_A_ROW = 8  # in each of two halves; their errors average out over the rows
_NO_ROLES = Layout((), (), (), False, True)


def _in_world(variables: Sequence[Variable], drawn: Drawn) -> dict[str, Array]:
    """Variables on the noise of the drawn rows, with nothing blank. Those that no intervention reaches are reused."""
    columns: dict[str, Array] = {}
    changed: set[str] = set()
    for variable in variables:
        is_as_drawn = drawn.never_blank.get(variable.name) == variable and variable.parents.isdisjoint(changed)
        if is_as_drawn:
            columns[variable.name] = drawn.columns[variable.name]
        else:
            columns[variable.name] = evaluate(variable.tree, columns, drawn.source)
            changed.add(variable.name)
    return columns


def in_sample(expectation: Expectation, drawn: Drawn) -> Array:
    """For each replicate, the mean of its rows' potential values."""
    return np.broadcast_to(_in_world(expectation.written, drawn)[""], drawn.source.shape).mean(axis=(1, 2))


class GivenShared:
    """A population's mean, given the draws that a data set shares."""

    def __init__(self, process: Process, expectation: Expectation, n: int) -> None:
        assert process.scheme
        shared = process.scheme.shared
        unknown = Expectation(
            [each for each in expectation.written[:-1] if each.name not in shared], expectation.written[-1].tree
        )
        pilot = _pilot(process)
        given = {name: _few(pilot.columns[name]) for name in shared}
        points = 2 ** int(np.clip(np.ceil(np.log2(n / 2)), 9, 15))
        self.function = Conditional(unknown, 0, _as_rows(given, pilot, (1, 1, 64)), points, must_state_error=True)

    def __call__(self, drawn: Drawn) -> Array:
        """With the axes (replicate, half)."""
        given = {name: drawn.columns[name][..., :1] for name in self.function.expectation.given}
        return self.function.halves(_as_rows(given, drawn, (drawn.source.shape[0], 1, 1)))[..., 0]


class GivenCovariates:
    """The true mean given each row's baseline, averaged over the rows. `expectation` is of the process as written."""

    def __init__(self, process: Process, expectation: Expectation) -> None:
        *variables, target = expectation.written
        known = _baseline(process)
        # The treatment as it was given, where it only says who is in a subgroup.
        read = {parent for variable in variables for parent in variable.parents}
        known |= {each.name for each in variables if each.name.startswith("natural ") and each.name not in read}
        self.statistics: dict[str, Variable] = {}
        unknown = [replace(each, tree=self._frozen(each.tree, known)) for each in variables if each.name not in known]
        given = Expectation(unknown, target.tree)
        self.world = [*_with_causes(variables, known), *self.statistics.values()]
        pilot = _pilot(process)
        columns = {
            name: _few(np.broadcast_to(values, pilot.source.shape)) for name, values in self._given(pilot).items()
        }
        self.function = Conditional(
            given, 0, _as_rows(columns, pilot, (1, 1, 64)), POINTS_FOR_A_ROW, must_state_error=True
        )

    def _frozen(self, tree: Node, known: Collection[str]) -> Node:
        """Statistics keep the sample's values, and clusters and allocation act on a row as on any other."""

        def frozen(node: Node) -> Node:
            if not isinstance(node, Draw) or not forms.is_statistic(node):
                return of_one_row(node)
            if node.distribution == forms.RANK and (draws(node.args[0]) or not names(node.args[0]) <= set(known)):
                raise InputError(
                    "over=covariates cannot serve a rank() of what follows the covariates; use over=sample"
                )
            self.statistics[node.key] = Variable(node.key, node)
            return Name(node.key)

        return rewrite(tree, frozen)

    def _given(self, drawn: Drawn) -> dict[str, Array]:
        columns = _in_world([each for each in self.world if each.name not in self.statistics], drawn)
        return columns | {key: drawn.source.statistics[key].reshape(drawn.source.shape) for key in self.statistics}

    def __call__(self, drawn: Drawn) -> Array:
        """With the axes (replicate, half)."""
        return self.function.halves(_as_rows(self._given(drawn), drawn, drawn.source.shape)).mean(axis=-1)


def _with_causes(variables: Sequence[Variable], known: Collection[str]) -> list[Variable]:
    wanted, kept = set(known), []
    for variable in reversed(variables):
        if variable.name in wanted:
            wanted |= variable.parents
            kept.append(variable)
    return kept[::-1]


def _baseline(process: Process) -> set[str]:
    """The observed variables before the first time, the hidden ones that they tell of, and the shared draws."""
    variables, layout = process.as_written.variables, process.layout
    first = {name for step in layout.steps[:1] for name in (step.treatment, step.censoring, step.outcome)}
    end = next((index for index, variable in enumerate(variables) if variable.name in first), len(variables))
    known = {variable.name for variable in _with_causes(variables[:end], layout.columns)}
    for variable in variables[:end]:
        if not forms.own_draws(variable.tree) and variable.parents <= known:
            known.add(variable.name)
    return known | set(process.scheme.shared if process.scheme else ())


def _pilot(process: Process) -> Drawn:
    return draw_whole(process, 0, max(512, process.fewest_rows), range(10**9, 10**9 + 16))


def _few(values: Array) -> Array:
    """Four rows of each of the pilot's replicates."""
    return values[:, 0, :4].T.reshape(1, 1, -1)


def _as_rows(columns: Mapping[str, Array], drawn: Drawn, shape: tuple[int, int, int]) -> Rows:
    return Rows(_NO_ROLES, columns, shape, drawn.source.streams)
