"""Scrambled Sobol points, from SciPy's table of Joe and Kuo's direction numbers.

`scipy.stats.qmc` makes the same points, but importing it takes a fifth of a typical run, in every worker too.
"""

from __future__ import annotations

from functools import cache
from importlib import resources

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError

BITS = 32


@cache
def _table() -> tuple[Array, Array]:
    with (
        (resources.files("scipy") / "stats" / "_sobol_direction_numbers.npz").open("rb") as file,
        np.load(file) as table,
    ):
        return table["poly"], table["vinit"]


@cache
def _directions(dimension: int) -> list[int]:
    polynomials, starts = _table()
    if dimension >= len(polynomials):
        raise InputError(f"too many draws to integrate over: the limit is {len(polynomials):,}")
    polynomial = int(polynomials[dimension])
    degree = polynomial.bit_length() - 1
    numbers = starts[dimension, :degree].tolist() if dimension else [1] * BITS
    while len(numbers) < BITS:
        new = numbers[-degree]
        for lag in range(1, degree + 1):
            new ^= (polynomial >> (degree - lag) & 1) * numbers[-lag] << lag
        numbers.append(new)
    return [number << (BITS - 1 - place) for place, number in enumerate(numbers)]


def directions(dimensions: int, first: int = 0) -> Array:
    return np.array([_directions(first + index) for index in range(dimensions)], np.uint32).reshape(dimensions, BITS)


def scrambled(vectors: Array, generator: np.random.Generator) -> Array:
    """Matoušek's linear scramble: each digit gains a random sum of the digits before it."""
    result = np.zeros(vectors.shape, np.uint32)
    for place in range(BITS):
        column = generator.integers(2**place, 2 ** (place + 1), size=(*vectors.shape[:-1], 1), dtype=np.uint32)
        result ^= (vectors >> place & 1) * column
    return result


def digits(vectors: Array, start: int, count: int) -> Array:
    """Points `start` to `start + count` as 32-bit fractions. `count` is a power of 2 that divides `start`."""
    points = np.empty((*vectors.shape[:-1], count), np.uint32)
    points[..., 0] = np.bitwise_xor.reduce(vectors[..., [bool(start >> place & 1) for place in range(BITS)]], axis=-1)
    for place in range(count.bit_length() - 1):
        points[..., 2**place : 2 ** (place + 1)] = points[..., : 2**place] ^ vectors[..., place, None]
    return points


def uniforms(points: Array) -> Array:
    return (points + 0.5) * 2.0**-BITS
