"""Statistics of a replicate's rows, as in R. Blank cells are left out. Arrays are flat, as in `groups.py`."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.process.designs.groups import RowGroups


def _seen(x: Array, groups: RowGroups) -> Array:
    return groups.sums(~np.isnan(x))


def mean(x: Array, groups: RowGroups) -> Array:
    return (groups.sums(np.where(np.isnan(x), 0.0, x)) / _seen(x, groups))[groups.ids]


def sd(x: Array, groups: RowGroups) -> Array:
    squares = np.where(np.isnan(x), 0.0, x - mean(x, groups)) ** 2
    return np.sqrt(groups.sums(squares) / (_seen(x, groups) - 1))[groups.ids]


def quantile(x: Array, p: float, groups: RowGroups) -> Array:
    """R's type 7."""
    ordered, last = x[groups.order(x)], np.maximum(_seen(x, groups) - 1, 0)
    position = p * last
    low, high = (ordered.take(groups.starts + at(position).astype(int), mode="clip") for at in (np.floor, np.ceil))
    return (low + (position - np.floor(position)) * (high - low))[groups.ids]


def rank(x: Array, groups: RowGroups) -> Array:
    """The rank over the number of rows. Ties get their mean rank."""
    order = groups.order(x)
    ordered, ids = x[order], groups.ids[order]
    is_new = np.append(True, (ordered[1:] != ordered[:-1]) | (ids[1:] != ids[:-1]))
    edges = np.append(np.flatnonzero(is_new), len(x))
    middles = ((edges[:-1] + edges[1:] + 1) / 2)[np.cumsum(is_new) - 1]
    ranks = np.empty(len(x))
    ranks[order] = (middles - groups.starts[ids]) / _seen(x, groups)[ids]
    return np.where(np.isnan(x), np.nan, ranks)


def rank_among(x: Array, natural: Array, groups: RowGroups) -> Array:
    """The rank that each value of `x` would have if its row alone took it, and the others kept their `natural` ones."""
    order, ranks = groups.order(natural), np.empty(len(x))
    for start, size, seen in zip(groups.starts, groups.sizes, _seen(natural, groups).astype(int), strict=True):
        rows = order[start : start + size]
        others, values, own = natural[rows[:seen]], x[rows], natural[rows]
        below = np.searchsorted(others, values, "left") - (own < values)
        up_to = np.searchsorted(others, values, "right") - (own <= values)
        ranks[rows] = (1 + (below + up_to) / 2) / (seen + np.isnan(own))
    return np.where(np.isnan(x), np.nan, ranks)
