"""Cluster numbers, and treatments in fixed numbers. Arrays are flat, as in `groups.py`."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.process.designs.groups import RowGroups

ROUNDING = 1e-9  # a count this near to a whole number is that number


def clusters(weights: Array, n: int) -> Array:
    """Numbers from 1, for n rows in each replicate. `weights` has the axes (replicate, cluster)."""
    replicates, count = weights.shape
    if not ((weights >= 0).all() and np.isfinite(weights).all() and weights.any(axis=-1).all()):
        raise InputError("the weights of clusters() must be finite, and cannot be negative or all 0")
    ends = np.cumsum(weights, axis=-1)
    sizes = np.diff(np.floor(ends / ends[:, -1:] * n + 0.5).astype(int), prepend=0)
    return np.repeat(np.tile(np.arange(1.0, count + 1), replicates), sizes.ravel())


def _rounded(count: Array, uniform: Array) -> Array:
    """Up or down at random, so that the mean is kept."""
    return np.floor(count + np.clip(uniform, ROUNDING, 1 - ROUNDING))


def allocated(share: Array, block: int, strata: RowGroups, uniforms: Array, rounding: Array) -> Array:
    """0 or 1 for each row, in permuted blocks if `block` is positive. Each row brings two uniforms."""
    if block > 0:
        return _in_blocks(share, block, strata, uniforms, rounding)
    count = _rounded(share * strata.sizes[strata.ids], rounding[strata.leader])
    return 1.0 * (strata.places(strata.order(uniforms)) < count)


def _in_blocks(share: Array, size: int, strata: RowGroups, uniforms: Array, rounding: Array) -> Array:
    """Rows arrive in order, and each takes at random one of the places that its block has left.

    So a stratum's last block, if it is not full, holds the start of a permuted one.
    """
    order = strata.order()
    place = strata.places(order)[order] % size
    firsts = np.flatnonzero(place == 0)
    lengths = np.diff(firsts, append=len(order))
    left = _rounded(share[order[firsts]] * size, rounding[order[firsts]])
    treated = np.empty(len(order))
    for step in range(lengths.max()):
        is_open = lengths > step
        firsts, lengths, left = firsts[is_open], lengths[is_open], left[is_open]
        rows = order[firsts + step]
        treated[rows] = uniforms[rows] * (size - step) < left
        left = left - treated[rows]
    return treated
