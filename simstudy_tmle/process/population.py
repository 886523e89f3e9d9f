"""Reference populations: the points over which P_0 is taken, in independent sets whose spread gives its error."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable, simulate
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.process.integration.points import (
    Evaluation,
    Points,
    SobolSets,
    crossed,
    dimensions,
    is_enumerable,
    product_points,
    product_size,
)
from simstudy_tmle.process.intervention import intervened
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

SOBOL_SETS = 16
RECORD_SETS = 250
MOST_ENUMERATED = 2**16
MOST_SUMMED = 16


@dataclass(frozen=True)
class Piece:
    """Some whole sets of a population, or a part of one, small enough to stay in the processor's cache.

    `worlds` holds the columns under each regime, or under None as observed, each with the weights of its points.
    """

    rows: Rows
    worlds: Mapping[Regime | None, tuple[Mapping[str, Any], Any]]
    sets: slice

    @property
    def count(self) -> int:
        return self.sets.stop - self.sets.start

    def fresh(self) -> Piece:
        return Piece(self.rows.fresh(), self.worlds, self.sets)

    def under(self, regime: Regime | None) -> tuple[Rows, Any]:
        columns, weights = self.worlds[regime]
        return self.rows.setting(columns, ("under", regime)), weights

    def sums(self, first: Array, second: Array) -> Array:
        """The sum of the products within each set."""
        return np.vecdot(*(values.reshape(*values.shape[:-1], self.count, -1) for values in (first, second)))


class Population:
    def __init__(
        self, process: Process, points: Points, sets: int, regimes: Iterable[Regime | None], seed: int
    ) -> None:
        self.layout, self.sets, self.seed = process.layout, sets, seed
        self.size = max((len(values) for values in points.values.values()), default=sets)
        self.shared: dict[str, Array] = {}
        self.worlds = {regime: self._world(process, points, regime) for regime in regimes}
        self._pieces: dict[int, list[Piece]] = {}

    def _world(self, process: Process, points: Points, regime: Regime | None) -> tuple[dict[str, Any], Any]:
        """Columns from before the first treatment are the same under every regime, so fits predict them once."""
        layout, source = self.layout, Evaluation(points)
        variables = _trajectory(process, regime) if regime else process.variables
        columns = simulate(
            variables, source, (self.size,), layout.censoring, layout.events, counts=lambda: source.weights() > 0
        )
        columns = {name: columns[name] for name in layout.columns if name in columns and name not in layout.recipes}
        self.shared = {name: columns.pop(name) for name in (layout.steps[0].history if regime else list(columns))}
        fixed = {
            v.name: np.float64(v.tree.value) for v in variables if v.name in columns and isinstance(v.tree, Number)
        }
        return columns | fixed, source.weights()

    def pieces(self, most: int) -> list[Piece]:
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
        return Piece(rows, worlds, sets)


def _trajectory(process: Process, regime: Regime) -> list[Variable]:
    """The intervened process up to its last treatment and censoring. What follows is integrated out exactly."""
    variables, last = intervened(process, regime), process.layout.steps[-1]
    wanted = {*last.known, last.censoring}
    return variables[: 1 + max(index for index, variable in enumerate(variables) if variable.name in wanted)]


def quadrature(process: Process, regimes: Sequence[Regime], size: int, seed: int) -> Population:
    """Every point of a small discrete law; else scrambled Sobol sets of at least `size` points in all."""
    keys = dimensions(v for regime in regimes for v in _trajectory(process, regime))
    if is_enumerable(keys, max(size, MOST_ENUMERATED)):
        return Population(process, product_points(keys), 1, regimes, seed)
    return Population(process, _sobol(keys, size, seed), SOBOL_SETS, regimes, seed)


def _sobol(keys: Iterable[str], size: int, seed: int) -> Points:
    sobol = SobolSets(keys, SOBOL_SETS, Streams(seed, 0, 0).generator("population"))
    return sobol.take(2 ** math.ceil(math.log2(size / SOBOL_SETS)))


def weighted_records(process: Process, size: int, seed: int) -> Population:
    """Whole records for the efficiency bound. Rare treatments carry it, so a few treatments are summed, not drawn."""
    keys = dimensions(process.variables)
    if is_enumerable(keys, MOST_ENUMERATED):
        return Population(process, product_points(keys), 1, [None], seed)
    mechanisms = {name for step in process.layout.steps for name in (step.treatment, step.censoring)}
    summed = dimensions(variable for variable in process.variables if variable.name in mechanisms)
    if not is_enumerable(summed, MOST_SUMMED) or len(summed) == len(keys):
        summed = {}
    drawn = _sobol([key for key in keys if key not in summed], size // product_size(summed, 1) * 2, seed)
    return Population(process, crossed(drawn, product_points(summed)), SOBOL_SETS, [None], seed)


def records(process: Process, size: int, seed: int) -> Population:
    """At least `size` whole simulated records."""
    sets, streams = min(RECORD_SETS, size), Streams(seed, 0, 0)
    per_set = math.ceil(size / sets)
    uniforms = {
        key: streams.generator(f"population {key}").random(sets * per_set) for key in dimensions(process.variables)
    }
    return Population(process, Points(uniforms, {}, 1 / per_set), sets, [None], seed)
