"""Unconditional expectations, on independent sets of points whose spread is their error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.points import SobolSets
from simstudy_tmle.process.streams import Streams

SETS = 16
MOST_EXACT = 2**18

# Sobol points are doubled until the error, as a share of the integrand's SD, and the work, in drawn values, reach
# one of these pairs.
ENOUGH = ((2e-6, 0), (1e-4, 4e6), (np.inf, 6e7))


def error_of_sets(sets: Array) -> Any:
    """Of the mean over the last axis; 0 where there is a single, exact, set."""
    count = sets.shape[-1]
    return np.std(sets - sets[..., :1], axis=-1, ddof=min(count - 1, 1)) / np.sqrt(count)


def integrate(expectations: Sequence[Expectation], seed: int) -> list[Array]:
    """Each expectation on each Sobol set. They share the points, so that their contrasts are more precise."""
    exact = [expectation.exact_points(MOST_EXACT, {}, 1e-10, lowest=16) for expectation in expectations]
    if all(exact):
        return [
            np.full(SETS, each.at(points, {}).sum()) for each, points in zip(expectations, exact, strict=True) if points
        ]
    keys = dict.fromkeys(key for expectation in expectations for key in expectation.dimensions)
    sobol = SobolSets(keys, SETS, Streams(seed, 0, 0).generator("truth"))
    totals, spread, count = np.zeros((len(expectations), SETS)), 0.0, 0
    while not count or not _is_enough(error_of_sets(totals / count).max() / spread, count * SETS * len(keys)):
        more = max(count, 2048)
        for points in sobol.batches(more, 2048 if len(keys) < 200 else 256):
            size = round(1 / points.weights)
            values = np.stack([np.broadcast_to(each.at(points, {}), size * SETS) for each in expectations]) * size
            totals += values.reshape(len(expectations), SETS, size).sum(axis=-1)
            spread = max(spread, float(values.std(axis=-1).max()), 1e-300)
        count += more
    return list(totals / count)


def _is_enough(error: float, work: int) -> bool:
    return np.isnan(error) or any(error <= share and work >= least for share, least in ENOUGH)
