"""The efficiency bound: the variance of the true influence function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simstudy_tmle.core.arrays import Array, weighted
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process import population
from simstudy_tmle.process.rows import Rows

# Records behind the bound, where the true regressions are in closed form and where they are integrated.
BOUND_POINTS = {True: 2**15, False: 2**13}


def efficiency_bound(process: Process, influence: Callable[[Rows], Array], closed: bool, seed: int) -> float:
    """`influence` may give two values along the fold axis. Their product is free of their integration error."""
    records = population.weighted_records(process, BOUND_POINTS[closed], seed)
    total = 0.0
    with np.errstate(all="ignore"):
        for piece in records.pieces(2**14):
            rows, weights = piece.fresh().under(None)
            values = influence(rows)
            total += weighted(np.asarray(weights), values[:, 0] * values[:, -1]).sum()
    return total / records.sets
