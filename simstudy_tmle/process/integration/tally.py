"""Running sums of one integrand on independent sets of points, and the signs that its integral does not exist."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.process.integration.wide import Weighted

# Depths in a tail: past a probability of 1e-9, of 1e-13, and of 1e-150.
FAR, FARTHER, FARTHEST = 20.0, 30.0, 345.0
LARGEST_KEPT = 512


def error_of_sets(sets: Array) -> Any:
    """Of the mean over the last axis; 0 where there is a single, exact, set."""
    count = sets.shape[-1]
    return np.std(sets - sets[..., :1], axis=-1, ddof=min(count - 1, 1)) / np.sqrt(count)


class Tally:
    """Points where the integrand is not finite are left out, and their probability is `invalid`.

    Sums are of deviations from `centre`, a typical value, so that nothing depends on a shift of the integrand.
    """

    def __init__(self, centre: float | None = None) -> None:
        self.centre = centre
        self.count = 0
        self.is_cut_off = False
        self._totals: Any = 0.0
        self._masses: Any = 0.0
        self._invalid = 0.0
        self._sizes = dict.fromkeys((0.0, FAR, FARTHER, FARTHEST), 0.0)
        self._largest = np.zeros(LARGEST_KEPT)

    def add(self, values: Array, at: Weighted) -> None:
        values, weights = np.broadcast_to(values, at.weights.shape), at.weights
        valid = np.isfinite(values)
        if self.centre is None:
            typical = values[valid & (weights > 0.5)][:1024]
            self.centre = float(np.median(typical)) if typical.size else 0.0
        if not valid.all():
            self.is_cut_off |= bool(weights[~valid].any())
            self._invalid += weights[~valid].sum()
            values, weights = np.where(valid, values, self.centre), np.where(valid, weights, 0.0)
        terms = weights * (values - self.centre)
        self.count += terms.size
        self._totals = self._totals + terms.sum(axis=-1)
        self._masses = self._masses + weights.sum(axis=-1)
        sizes = np.abs(terms)
        for depth in self._sizes:
            self._sizes[depth] += sizes.sum(where=at.depth >= depth)
        candidates = np.concatenate([self._largest, sizes[sizes > self._largest[-1]]])
        self._largest = np.sort(np.partition(candidates, -LARGEST_KEPT)[-LARGEST_KEPT:])[::-1]

    @property
    def sets(self) -> Array:
        return self._totals / self._masses + self.centre

    @property
    def error(self) -> float:
        return float(error_of_sets(self._totals / self._masses))

    @property
    def spread(self) -> float:
        """The mean absolute deviation, against which the error is judged.

        The far skirt of a bump that no point has hit is so small that its square underflows, and counts as none.
        """
        return self._sizes[0.0] / self.count if self._sizes[0.0] > 1e-100 else 0.0

    @property
    def one_point(self) -> float:
        """How far one of the weightier points moves the mean."""
        return float(self._largest[7]) / self.count

    @property
    def invalid(self) -> float:
        return self._invalid / self.count

    def share_beyond(self, depth: float) -> float:
        """The part of the spread that comes from that deep in a tail."""
        return self._sizes[depth] / self._sizes[0.0] if self._sizes[0.0] else 0.0

    @property
    def has_pole(self) -> bool:
        """Whether the largest terms matter, and fall off with their rank k about as slowly as 1 / k.

        That is how a ratio with a denominator near 0 looks. A step has largest terms of one size, and those of a narrow
        bump fall off ever faster.
        """
        first, second, third = self._largest[[7, 63, 511]]
        matters = self._largest.sum() > 1e-3 * self._sizes[0.0]
        if not (matters and third > 0):
            return False
        early, late = np.log([first / second, second / third]) / np.log(8)
        return bool(early > 0.45 and 0.75 < late < 4 * early)
