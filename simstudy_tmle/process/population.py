"""Reference populations: the points over which P_0 is taken, in independent sets whose spread gives its error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable, simulate
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.process.bystanders import LateColumns, bystanders, without_bystanders
from simstudy_tmle.process.designs.selection import first_kept, kept_points
from simstudy_tmle.process.integration.points import (
    Evaluation,
    Points,
    SobolSets,
    dimensions,
    is_enumerable,
    product_points,
)
from simstudy_tmle.process.intervention import intervened
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

SOBOL_SETS = 16
RECORD_SETS = 250
MOST_ENUMERATED = 2**16


@dataclass(frozen=True)
class Piece:
    """Some whole sets of a population, or a part of one, small enough to stay in the processor's cache.

    `worlds` holds the columns under each regime, or under None as observed, each with the weights of its points.
    `places` says how far through its set each point lies, from 0 to 1. It is None if the points are not random.
    """

    rows: Rows
    worlds: Mapping[Regime | None, tuple[Mapping[str, Any], Any]]
    sets: slice
    places: Array | None = None

    @property
    def count(self) -> int:
        return self.sets.stop - self.sets.start

    def fresh(self) -> Piece:
        return replace(self, rows=self.rows.fresh())

    def dealt(self, shares: Array) -> Piece:
        """The same, with each point given to one fold in the `shares`, which have the axes (replicate, fold, 1).

        Each fold gets a run of every set. Any run of Sobol points is evenly spread, and the sets stay independent.
        """
        if self.places is None or shares.shape[1] == 1:
            return self

        def deal() -> Array:
            return (shares.cumsum(axis=1)[:, :-1] <= self.places).sum(axis=1, keepdims=True)

        fold = self.rows.cached(("dealt", shares.shape, shares.tobytes()), (), deal)
        return replace(self, rows=self.rows.with_fold(fold))

    def under(self, regime: Regime | None) -> tuple[Rows, Any]:
        columns, weights = self.worlds[regime]
        return self.rows.setting(columns, ("under", regime)), weights

    def sums(self, first: Array, second: Array) -> Array:
        """The sum of the products within each set."""
        return np.vecdot(*(values.reshape(*values.shape[:-1], self.count, -1) for values in (first, second)))


class Population:
    def __init__(
        self,
        process: Process,
        points: Points,
        sets: int,
        regimes: Iterable[Regime | None],
        seed: int,
        late_uniform: Callable[[str], Array] | None = None,
    ) -> None:
        """With `late_uniform`, which gives the uniforms of a draw, bystanders are made only when they are read."""
        self.late_uniform = late_uniform
        self.late: LateColumns | None = None
        self.layout, self.sets, self.seed = process.layout, sets, seed
        self.size = max((len(values) for values in points.values.values()), default=sets)
        self.shared: dict[str, Array] = {}
        self.worlds = {regime: self._world(process, points, regime) for regime in regimes}
        self._pieces: dict[int, list[Piece]] = {}

    def _world(self, process: Process, points: Points, regime: Regime | None) -> tuple[dict[str, Any], Any]:
        """Columns from before the first treatment are the same under every regime, so fits predict them once."""
        layout, source = self.layout, Evaluation(points)
        variables = _trajectory(process, regime) if regime else process.variables
        if self.late_uniform:
            variables = _drawn(process, regime)
        columns = simulate(
            variables, source, (self.size,), layout.censoring, layout.events, counts=lambda: source.weights() > 0
        )
        if self.late_uniform and bystanders(process) and not self.late:
            self.late = LateColumns(process, columns, self.late_uniform, self.size)
        columns = {name: columns[name] for name in layout.columns if name in columns and name not in layout.recipes}
        baseline = layout.steps[0].history if regime else list(columns)
        self.shared |= {name: columns.pop(name) for name in baseline if name in columns}
        fixed = {
            v.name: np.float64(v.tree.value) for v in variables if v.name in columns and isinstance(v.tree, Number)
        }
        return columns | fixed, source.weights()

    def pieces(self, most: int) -> list[Piece]:
        most = min(most, self.size)  # so that blocks of many sizes share the pieces, and their true functions
        if most not in self._pieces:
            per_set = self.size // self.sets
            sets_at_once = max(most // per_set, 1)
            self._pieces[most] = [
                self._piece(slice(first, last), slice(start, min(start + most, last * per_set)))
                for first in range(0, self.sets, sets_at_once)
                for last in [min(first + sets_at_once, self.sets)]
                for start in range(first * per_set, last * per_set, most)
            ]
        return self._pieces[most]

    def _piece(self, sets: slice, span: slice) -> Piece:
        def cut(values: Any) -> Any:
            return values[None, None, span] if np.ndim(values) else values

        worlds = {
            regime: ({name: cut(values) for name, values in columns.items()}, cut(weights))
            for regime, (columns, weights) in self.worlds.items()
        }
        shared = {name: cut(values) for name, values in self.shared.items()}
        rows = Rows(self.layout, shared, (1, 1, span.stop - span.start), [Streams(self.seed, 0, 0, span.start)])
        if late := self.late:
            rows.late = lambda name: cut(late(name))
        if self.sets == 1:
            return Piece(rows, worlds, sets)
        per_set = self.size // self.sets
        of_set, place = np.divmod(np.arange(span.start, span.stop), per_set)
        return Piece(rows, worlds, sets, (place + (of_set + 0.5) / self.sets) / per_set)


def _trajectory(process: Process, regime: Regime) -> list[Variable]:
    """The intervened process up to its last treatment and censoring. What follows is integrated out exactly."""
    variables, last = intervened(process, regime, enrolled=True), process.layout.steps[-1]
    wanted = {*last.known, last.censoring}
    return variables[: 1 + max(index for index, variable in enumerate(variables) if variable.name in wanted)]


def _drawn(process: Process, regime: Regime | None) -> list[Variable]:
    """What a population makes at once."""
    return without_bystanders(process, _trajectory(process, regime) if regime else process.variables)


def draws_under(process: Process, regime: Regime) -> tuple[str, ...]:
    """Regimes with the same draws can share a population, and get the points that each would get alone."""
    return tuple(dimensions(_drawn(process, regime)))


def quadrature(process: Process, regimes: Sequence[Regime], size: int, seed: int) -> Population:
    """Every point of a small discrete law; else scrambled Sobol sets of at least `size` points in all."""
    every = dimensions(variable for regime in regimes for variable in _trajectory(process, regime))
    if is_enumerable(every, max(size, MOST_ENUMERATED)):
        return Population(process, kept_points(process, product_points(every)), 1, regimes, seed)
    keys = dimensions(variable for regime in regimes for variable in _drawn(process, regime))
    streams, per_set = Streams(seed, 0, 0), 2 ** math.ceil(math.log2(size / SOBOL_SETS))
    places = {key: place for place, key in enumerate(keys | every)}

    def late(key: str) -> Array:
        return (
            SobolSets([key], SOBOL_SETS, streams.generator(f"population {key}"), places[key]).uniforms(per_set).ravel()
        )

    sobol = SobolSets(keys or ["none"], SOBOL_SETS, streams.generator("population"))
    uniforms = first_kept(process, lambda more: dict(zip(sobol.keys, sobol.uniforms(more), strict=True)), per_set)
    points = Points({key: values.ravel() for key, values in uniforms.items()}, {}, 1 / per_set)
    return Population(process, points, SOBOL_SETS, regimes, seed, late)


def records(process: Process, size: int, seed: int) -> Population:
    """At least `size` whole simulated records."""
    sets, streams = min(RECORD_SETS, size), Streams(seed, 0, 0)
    per_set = math.ceil(size / sets)

    def uniform(key: str) -> Array:
        return streams.generator(f"population {key}").random(sets * per_set)

    def more(size: int) -> dict[str, Array]:
        purpose = "population" + " again" * next(rounds)
        return {key: streams.generator(f"{purpose} {key}").random((1, size)) for key in keys}

    keys, rounds = dimensions(_drawn(process, None)), count()
    uniforms = {key: values[0] for key, values in first_kept(process, more, sets * per_set).items()}
    return Population(process, Points(uniforms, {}, 1 / per_set), sets, [None], seed, uniform)
