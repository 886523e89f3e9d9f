"""The strata or clusters of a block of data sets. Arrays here are flat: replicate after replicate, row by row."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import Array


class RowGroups:
    """The rows of one replicate that agree in all `keys`. `ids` numbers them, and some numbers may have no rows."""

    def __init__(self, keys: Sequence[Array], replicates: int, n: int) -> None:
        self.replicates, self.n, self.is_whole = replicates, n, not keys
        self.ids, self.count = np.repeat(np.arange(replicates), n), replicates
        for key in keys:
            codes, levels = _codes(key)
            self.ids, self.count = self.ids * levels + codes, self.count * levels
            if self.count > 2 * len(self.ids):
                self.ids, self.count = _dense(self.ids)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.ids, minlength=self.count)

    @cached_property
    def starts(self) -> Array:
        """Where each group begins in any `order`."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def firsts(self) -> Array:
        """The first row of each group."""
        first = np.full(self.count, len(self.ids))
        np.minimum.at(first, self.ids, np.arange(len(self.ids)))
        return first

    @cached_property
    def leader(self) -> Array:
        """For each row, the first row of its group."""
        return self.firsts[self.ids]

    def sums(self, values: Array) -> Array:
        if self.is_whole:
            return values.reshape(self.replicates, self.n).sum(axis=-1)
        return np.bincount(self.ids, values, self.count)

    def order(self, values: Array | None = None) -> Array:
        """The rows group by group, and within a group by rising value, with blanks last, or else as they come."""
        rows = np.arange(len(self.ids))
        if values is not None:
            within = np.argsort(values.reshape(self.replicates, self.n), axis=-1)
            rows = (within + rows[:: self.n, None]).ravel()
        if self.is_whole:
            return rows
        ids = self.ids[rows].astype(np.min_scalar_type(self.count))  # short numbers sort in linear time
        return rows[np.argsort(ids, kind="stable")]

    def places(self, order: Array) -> Array:
        """Each row's place within its group in an order, from 0."""
        places = np.empty(len(order), int)
        places[order] = np.arange(len(order))
        return places - self.starts[self.ids]

    def is_constant(self, values: Array) -> bool:
        """Within each group, blanks aside."""
        return not (np.abs(values - values[self.leader]) > 0).any()


def _codes(key: Array) -> tuple[Array, int]:
    if key.min() >= 0 and key.max() <= len(key):
        codes = key.astype(np.intp)
        if (codes == key).all():
            return codes, int(codes.max()) + 1
    return _dense(key)


def _dense(values: Array) -> tuple[Array, int]:
    levels, codes = np.unique(values, return_inverse=True)
    return codes, len(levels)
