"""The quantile functions of the discrete distributions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.functions import special

MOST_ADDED = 100


def categorical(uniform: Any, *weights: Any) -> Any:
    *steps, total = accumulate(weights)
    return sum((uniform * total >= step for step in steps), 0.0 * uniform)


def poisson(uniform: Any, mean: Any) -> Any:
    return _count(_far_poisson, uniform, np.exp(-mean), lambda k: mean / (k + 1), mean)


def binomial(uniform: Any, size: Any, p: Any) -> Any:
    size, p = np.rint(size), np.clip(p, 0.0, 1.0)
    odds, none = np.divide(p, 1.0 - p), np.power(1.0 - p, size)
    counts = _count(partial(_by_scipy, "binom"), uniform, none, lambda k: odds * (size - k) / (k + 1), size, p)
    return np.minimum(counts, size)


def negative_binomial(uniform: Any, mean: Any, size: Any) -> Any:
    p = np.divide(size, size + mean)
    p = np.where((mean < 1e12) & (p > 1e-12), p, np.nan)  # further out, SciPy's search for a quantile may not end
    none = np.power(p, size)
    return _count(partial(_by_scipy, "nbinom"), uniform, none, lambda k: (1.0 - p) * (size + k) / (k + 1), size, p)


def _count(
    far_quantile: Callable[..., Array], uniform: Any, first: Any, ratio: Callable[[int], Any], *args: Any
) -> Any:
    """Invert a count law by adding up its masses. `far_quantile`, many times slower, takes only the far counts."""
    counts = np.zeros(np.broadcast(uniform, first).shape, np.uint8)
    mass = total = first
    for count in range(MOST_ADDED):
        beyond = uniform > total
        if not beyond.any():
            break
        counts += beyond
        mass = mass * ratio(count)
        total = total + mass
    values = counts.astype(float)
    far = (counts == MOST_ADDED) | ~(np.asarray(first) > 1e-250)
    if far.any():
        values[far] = far_quantile(*(np.broadcast_to(value, values.shape)[far] for value in (uniform, *args)))
    return values


def _by_scipy(law: str, uniform: Array, *args: Array) -> Array:
    import scipy.stats

    sane = reduce(np.logical_and, (np.abs(value) < 1e15 for value in args))
    return getattr(scipy.stats, law).ppf(np.where(sane & (uniform > 1e-100), uniform, np.nan), *args)


def _far_poisson(uniform: Array, mean: Array) -> Array:
    """The Cornish-Fisher expansion, moved count by count to the exact quantile.

    Past a mean of 100,000 it is all but exact, and SciPy's distribution function no longer is.
    """
    score, cdf = special("ndtri")(uniform), special("pdtr")
    guess = mean + np.sqrt(mean) * score + (score**2 - 1) / 6 - (score**3 + 2 * score) / (72 * np.sqrt(mean))
    counts = np.maximum(np.ceil(guess - 0.5), 0.0)
    unsure = np.flatnonzero(mean < 1e5)
    for _ in range(20):
        at, wanted, means = counts[unsure], uniform[unsure], mean[unsure]
        steps = 1.0 * (cdf(at, means) < wanted) - (cdf(at - 1, means) >= wanted)
        counts[unsure] += steps
        unsure = unsure[steps != 0]
    return counts
