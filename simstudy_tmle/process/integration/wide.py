"""Points that reach far into the tails of every draw, with the weights that undo the widening.

A uniform's depth is t = -log(2 min(u, 1 - u)), which is exponential with mean 1. A wide point either has one very deep
coordinate, or has all depths multiplied by one scale. Plain points integrate the body, where they are the more precise.
Wide points take over smoothly where they are `HANDOVER` times as dense.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.functions import special
from simstudy_tmle.process.integration.points import Points, SobolSets

HANDOVER = 30.0
MEDIAN_DEPTH = 6.0  # of the one deep coordinate
STRETCHES = np.array([2.0, 8.0, 40.0])  # a scale is 1 + stretch / sqrt(dimensions)
DEEPEST = 680.0  # double precision holds no smaller probability


@dataclass(frozen=True)
class Weighted:
    """Points of equal standing, and beside them the `weights` and greatest `depth` of each, with the axes (set, point).

    A set's weights add to about its number of points.
    """

    points: Points
    weights: Array
    depth: Array


def _depth(uniforms: Array) -> Array:
    return -np.log(2 * np.minimum(uniforms, 1 - uniforms))


def _scales(dimensions: int) -> Array:
    return 1 + STRETCHES / np.sqrt(dimensions)


def _deepened(depths: Array, selector: Array) -> Array:
    """`depths` has the axes (draw, set, point). The lower half of `selector` picks a draw, the upper half a scale."""
    count, scales = len(depths), _scales(len(depths))
    scale = scales[np.maximum((2 * selector - 1) * len(scales), 0).astype(int)]
    is_picked = (2 * selector * count).astype(int) == np.arange(count)[:, None, None]
    deepened = depths * np.where(selector < 0.5, 1.0, scale)
    deepened[is_picked] = MEDIAN_DEPTH * np.expm1(depths[is_picked])
    return deepened


def _density(depths: Array) -> Array:
    """The density of the wide points over that of the plain ones."""
    count, total = len(depths), depths.sum(axis=0)
    with np.errstate(over="ignore"):
        one_deep = (np.exp(depths) / (MEDIAN_DEPTH + depths) ** 2).mean(axis=0) * MEDIAN_DEPTH
        all_scaled = [np.exp((1 - 1 / scale) * total - count * np.log(scale)) for scale in _scales(count)]
        return (one_deep + np.mean(all_scaled, axis=0)) / 2


def widened(keys: Sequence[str], plain: Array, spare: Array) -> Weighted:
    """Join plain points to wide ones. Both arrays hold uniforms with the axes (draw, set, point).

    `spare` becomes the wide points. It has one more draw, the last, which chooses how each is widened.
    """
    plain_depths, wide_depths = _depth(plain), _deepened(_depth(spare[:-1]), spare[-1])
    plain_density, wide_density = _density(plain_depths), _density(wide_depths)
    size = plain.shape[-1] + spare.shape[-1]
    with np.errstate(over="ignore"):
        plain_weights = size / plain.shape[-1] / (1 + (plain_density / HANDOVER) ** 2)
        wide_weights = size / spare.shape[-1] / (wide_density + HANDOVER**2 / wide_density)
    tail, is_lower = np.exp(-np.minimum(wide_depths, DEEPEST)) / 2, spare[:-1] < 0.5
    below = np.concatenate([plain, np.where(is_lower, tail, 1 - tail)], axis=-1)
    above = np.concatenate([1 - plain, np.where(is_lower, 1 - tail, tail)], axis=-1)
    depth = np.concatenate([plain_depths.max(axis=0), wide_depths.max(axis=0)], axis=-1)
    weights = np.concatenate([plain_weights, wide_weights], axis=-1)
    points = Points(dict(zip(keys, below, strict=True)), {}, 1.0, dict(zip(keys, above, strict=True)))
    return Weighted(points, np.where(depth < DEEPEST, weights, 0.0), depth)


class WideSets:
    """Independent sets of scrambled Sobol points, with one wide point for every two plain ones."""

    def __init__(self, keys: Iterable[str], sets: int, generator: np.random.Generator) -> None:
        self.keys = list(keys) or ["none"]
        self.plain = SobolSets(self.keys, sets, generator)
        self.spare = SobolSets([*self.keys, "selector"], sets, generator)

    def take(self, count: int) -> Weighted:
        """The next `count` plain points of each set, and half as many wide ones."""
        return widened(self.keys, self.plain.uniforms(count), self.spare.uniforms(count // 2))


def shifted_grid(keys: Sequence[str], nodes: int, shifts: Array) -> Weighted:
    """The trapezoid rule in normal scores up to 9, moved by `shifts`, uniforms with the axes (draw, set).

    The shift makes it unbiased, and for a smooth function its error falls exponentially with the number of nodes.
    """
    position = np.indices([nodes] * len(keys)).reshape(len(keys), -1)
    below, above = {}, {}
    weights, depth = np.ones((1, 1)), np.zeros((1, 1))
    for key, chosen, shift in zip(keys, position, shifts, strict=True):
        steps = 1.55 * (2 * (np.arange(nodes) + shift[:, None]) / nodes - 1)
        scores = 4 * np.sinh(steps)  # nodes lie closest in the middle
        masses = np.exp(-(scores**2) / 2) * np.cosh(steps)
        below[key], above[key] = special("ndtr")(scores)[:, chosen], special("ndtr")(-scores)[:, chosen]
        weights = weights * (masses / masses.mean(axis=-1, keepdims=True))[:, chosen]
        depth = np.maximum(depth, -np.log(2 * special("ndtr")(-np.abs(scores)))[:, chosen])
    return Weighted(Points(below, {}, 1.0, above), weights, depth)
