"""`keep`: rows are drawn until n meet a condition, which is judged without intervention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.evaluate import Source, Variable, from_uniforms, simulate
from simstudy_tmle.language.nodes import Name, Node, call, substitute
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.scheme import KEPT
from simstudy_tmle.process.integration.algebra import needed
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.points import Evaluation, Points, dimensions
from simstudy_tmle.process.streams import Streams, uniforms_of

ROWS_AT_ONCE = 2**17
LEAST_SHARE = 1e-4


def behind_keep(variables: Sequence[Variable]) -> list[Variable]:
    """The condition, last, and its ancestors. Empty if there is none."""
    index = next((index for index, variable in enumerate(variables) if variable.name == KEPT), None)
    return [] if index is None else needed(list(variables[: index + 1]))


def without_keep(variables: Sequence[Variable]) -> tuple[Variable, ...]:
    return tuple(variable for variable in variables if variable.name != KEPT)


def obstacle(process: Process) -> str | None:
    """Why the kept rows' treatments and outcomes, given their covariates, do not follow the process's own laws."""
    if not (process.scheme and process.scheme.keeps):
        return None
    layout = process.layout
    baseline = set(layout.steps[0].history if layout.steps else layout.columns)
    for name in sorted(process.scheme.by_name[KEPT].parents):
        if name not in layout.columns:
            return f"keep depends on the hidden variable '{name}'"
        if not layout.inputs[name] <= baseline:
            return f"keep depends on '{name}', which is no baseline covariate"
    return None


def kept_points(process: Process, points: Points) -> Points:
    """Of every point of a discrete law, those that meet the condition, with weights that are conditional on it."""
    if not (process.scheme and process.scheme.keeps):
        return points
    source = Evaluation(points)
    kept = is_kept(process.variables, source, points.weights.shape)
    share = source.weights()[kept].sum()
    return Points(
        {key: values[kept] for key, values in points.values.items()}, points.levels, points.weights[kept] / share
    )


def first_kept(process: Process, more: Callable[[int], dict[str, Array]], count: int) -> dict[str, Array]:
    """The first `count` points of each set that meet the condition. `more` gives further ones, as (set, point)."""
    if not (process.scheme and process.scheme.keeps):
        return more(count)
    parts: list[list[Array]] = []
    found: Array | int = 0
    while np.min(found) < count:
        uniforms = more(max(count, 2**12))
        table = np.stack(list(uniforms.values()), axis=1)
        kept = is_kept(process.variables, from_uniforms(uniforms.__getitem__), table[:, 0].shape)
        parts.append([points[:, chosen] for points, chosen in zip(table, kept, strict=True)])
        found = found + kept.sum(axis=-1)
    table = np.stack([np.hstack(of_set)[:, :count] for of_set in zip(*parts, strict=True)], axis=1)
    return dict(zip(uniforms, table, strict=True))


def condition_at(variables: Sequence[Variable], source: Source, shape: tuple[int, ...]) -> Array:
    """Its values at some points, with NaN where it is invalid."""
    return simulate(behind_keep(variables), source, shape, counts=lambda: False)[KEPT]


def is_kept(variables: Sequence[Variable], source: Source, shape: tuple[int, ...]) -> Array:
    """Of points, at which an invalid condition is not met."""
    return condition_at(variables, source, shape) == 1


def kept_uniforms(variables: Sequence[Variable], share: float, streams: Sequence[Streams], n: int) -> dict[str, Array]:
    """For each draw behind the condition, the uniforms of each replicate's first n rows that meet it.

    Candidates come in rounds whose size depends on n and the share alone, so no block changes a replicate's rows.
    """
    causes = behind_keep(variables)
    size = min(math.ceil((n + 4 * math.sqrt(n) + 4) / share), ROWS_AT_ONCE)
    kept = {key: np.empty((len(streams), 1, n)) for key in dimensions(causes)}
    found, at_once = np.zeros(len(streams), int), ROWS_AT_ONCE // size
    for round_ in range(math.ceil(100 * n / share / size) + 100):
        short = np.flatnonzero(found < n)
        for first in range(0, len(short), at_once):
            some = short[first : first + at_once]
            uniforms = {key: uniforms_of([streams[i] for i in some], f"{key} round {round_}", size) for key in kept}
            meets = simulate(causes, from_uniforms(uniforms.__getitem__), (len(some), 1, size))[KEPT]
            for position, replicate in enumerate(some):
                rows = np.flatnonzero(meets[position, 0])[: n - found[replicate]]
                for key, values in kept.items():
                    values[replicate, 0, found[replicate] : found[replicate] + len(rows)] = uniforms[key][
                        position, 0, rows
                    ]
                found[replicate] += len(rows)
        if (found == n).all():
            return kept
    raise InputError("too few rows meet the condition of keep")


def among_kept(variables: Sequence[Variable]) -> Callable[[Sequence[Variable], Node], Expectation]:
    """Makes the expectation of a target times the condition, in any world that shares the process's draws.

    The condition is judged on copies of its causes, unless that world has them as they are.
    """
    causes = behind_keep(variables)

    def expectation(world: Sequence[Variable], target: Node) -> Expectation:
        present, copies = {variable.name: variable for variable in world}, []
        renamed: dict[str, Node] = {}
        for cause in causes:
            if present.get(cause.name) != cause or not cause.parents.isdisjoint(renamed):
                copies.append(replace(cause, name=f"{cause.name} in the source", tree=substitute(cause.tree, renamed)))
                renamed[cause.name] = Name(copies[-1].name)
        return Expectation([*world, *copies], call("given", renamed.get(KEPT, Name(KEPT)), target))

    return expectation
