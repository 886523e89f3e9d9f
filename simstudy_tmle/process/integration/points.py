"""Integration points for a process's draws: every combination of discrete values, Gauss nodes, or Sobol points."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.functions import special
from simstudy_tmle.language.nodes import Draw, draws
from simstudy_tmle.language.tables import FILE_ROW
from simstudy_tmle.process.integration import sobol

MOST_EXACT = 2**18

# For each draw's key, its number of levels, or None if it has no fixed number.
Dimensions = Mapping[str, int | None]


def dimensions(variables: Iterable[Variable]) -> dict[str, int | None]:
    return {draw.key: draw.distribution.levels(draw.args) for variable in variables for draw in draws(variable.tree)}


@dataclass(frozen=True)
class Points:
    """For each draw a uniform, or a level if it is in `levels`, along the last axis.

    `above` holds 1 - uniform for points that may lie nearer to 1 than a uniform can say.
    """

    values: Mapping[str, Array]
    levels: Mapping[str, int]
    weights: Any
    above: Mapping[str, Array] = field(default_factory=dict)


class Evaluation:
    """The source of draws for one pass over some points. An enumerated draw weights its points by its probability."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self.factors: dict[str, Any] = {}

    def __call__(self, draw: Draw, args: list[Any]) -> Any:
        value, law = self.points.values[draw.key], draw.distribution
        if draw.key in self.points.above:
            return law.draw_in_tails(value, self.points.above[draw.key], args)
        if draw.key not in self.points.levels:
            return law.draw(value, args)
        factor = self.points.levels[draw.key] * law.mass(value, args)
        self.factors[draw.key] = np.where(law.valid(*args), factor, 1.0)
        return law.checked(value, args)

    def weights(self, without: Collection[str] = ()) -> Any:
        factors = (factor for key, factor in self.factors.items() if key not in without)
        return reduce(np.multiply, factors, self.points.weights)


def gauss_nodes(order: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes as uniforms, less those that double precision cannot tell from 0 or 1."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    kept = np.abs(nodes) < 8
    return special("ndtr")(nodes[kept]), weights[kept] / weights[kept].sum()


def product_size(of: Dimensions, order: int) -> int:
    return math.prod(levels or order for levels in of.values())


def exact_size(of: Dimensions) -> int | None:
    """The number of terms in an exact sum, if that is affordable. A data file may have any number of rows."""
    most = max(MOST_EXACT, 32 * (of.get(FILE_ROW) or 0))
    return product_size(of, 1) if is_enumerable(of, most) else None


def every_point(of: Dimensions) -> Iterator[Points]:
    """The points of a discrete law, in parts that stay in the cache. A file's rows lie along the last axis."""
    rows = of.get(FILE_ROW)
    if not rows:
        yield product_points(of)
        return
    others = product_points({key: levels for key, levels in of.items() if key != FILE_ROW})
    values, stride = (
        {key: column[:, None] for key, column in others.values.items()},
        max(2**15 // len(others.weights), 1),
    )
    for first in range(0, rows, stride):
        part = np.arange(first, min(first + stride, rows))
        weights = np.broadcast_to(others.weights[:, None] / rows, (len(others.weights), len(part)))
        yield Points(values | {FILE_ROW: part}, {**others.levels, FILE_ROW: rows}, weights)


def product_points(of: Dimensions, order: int = 1) -> Points:
    """Every combination of the discrete draws' levels and `order` Gauss nodes for each other draw."""
    axes = [(np.arange(float(n)), np.full(n, 1 / n)) if n else gauss_nodes(order) for n in of.values()]
    values, weights = {}, np.ones(math.prod(len(nodes) for nodes, _ in axes))
    index = np.arange(len(weights))
    for key, (nodes, masses) in zip(of, axes, strict=True):
        index, position = np.divmod(index, len(nodes))
        values[key], weights = nodes[position], weights * masses[position]
    return Points(values, {key: levels for key, levels in of.items() if levels}, weights)


def with_levels(outer: Points, levels: Points) -> Points:
    """Each point of `outer`, with the axes (set, point), at every combination of `levels`, along a new first axis."""
    values = {key: column[:, None, None] for key, column in levels.values.items()}
    return Points({**outer.values, **values}, levels.levels, levels.weights[:, None, None], outer.above)


def is_enumerable(of: Dimensions, most: int) -> bool:
    return all(of.values()) and product_size(of, 1) <= most


class SobolSets:
    """Independently scrambled Sobol sequences. The spread between them is the error of their mean."""

    def __init__(self, keys: Iterable[str], sets: int, generator: np.random.Generator, first: int = 0) -> None:
        """The keys take the dimensions from `first` on."""
        self.keys, self.taken = list(keys), 0
        directions = sobol.directions(len(self.keys), first)
        self.vectors = sobol.scrambled(np.repeat(directions[:, None], sets, axis=1), generator)
        self.shifts = generator.integers(2**sobol.BITS, size=(len(self.keys), sets, 1), dtype=np.uint32)

    def uniforms(self, count: int) -> Array:
        """The next `count` points of each set, with the axes (draw, set, point)."""
        points = sobol.digits(self.vectors, self.taken, count) ^ self.shifts
        self.taken += count
        return sobol.uniforms(points)

    def take(self, count: int) -> Points:
        """The same, set after set."""
        uniforms = self.uniforms(count)
        return Points({key: each.ravel() for key, each in zip(self.keys, uniforms, strict=True)}, {}, 1 / count)
