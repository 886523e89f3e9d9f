"""Unconditional expectations, on independent sets of points whose spread is their error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.process.integration import shapes
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.points import (
    Points,
    every_point,
    exact_size,
    product_points,
    product_size,
    with_levels,
)
from simstudy_tmle.process.integration.tally import FAR, FARTHER, FARTHEST, Tally, error_of_sets
from simstudy_tmle.process.integration.wide import Weighted, WideSets, shifted_grid
from simstudy_tmle.process.streams import Streams

__all__ = ["SETS", "error_of_sets", "integrate", "is_rough", "roughly"]

SETS = 16
MOST_ROUGHLY_SUMMED = 2**16
MOST_SUMMED = 32  # combinations of discrete draws that are summed at every point
MOST_INVALID = 1e-5  # the probability of invalid values that is put down to tails which no data set reaches
GRID_NODES = {1: (1024,), 2: (48, 96), 3: (24, 32)}
LARGEST_GRID = 2**16

# Sobol points are doubled until the error, as a share of the integrand's spread, and the work, in drawn values, reach
# one of these pairs.
ENOUGH = ((2e-6, 0), (1e-4, 3e6), (1e-3, 1e7), (np.inf, 3e7))


_IS_ROUGH = ContextVar("is rough", default=False)


@contextmanager
def roughly() -> Iterator[None]:
    """Integrals take the first points only. They are then quick, and move smoothly with a parameter."""
    token = _IS_ROUGH.set(True)
    try:
        yield
    finally:
        _IS_ROUGH.reset(token)


def is_rough() -> bool:
    return _IS_ROUGH.get()


def integrate(expectations: Sequence[Expectation], seed: int) -> list[Array]:
    """Each expectation on each of `SETS` independent sets. They share the points, so that contrasts are more precise.

    The sets are equal only for a closed form or a finite sum. They are NaN where the integral does not converge.
    """
    with np.errstate(all="ignore"):
        most = MOST_ROUGHLY_SUMMED if is_rough() else np.inf
        inexact = [each for each in expectations if not 0 < (exact_size(each.dimensions) or 0) <= most]
        found = dict(zip(inexact, _Integration(inexact, seed).sets(), strict=True)) if inexact else {}
        results = []
        for each in expectations:
            if not is_rough() and _hides_divergence(each, seed):
                results.append(np.full(SETS, np.nan))
            elif each in found:
                results.append(found[each])
            else:
                results.append(np.full(SETS, sum(each.at(part, {}).sum() for part in every_point(each.dimensions))))
    return results


def _hides_divergence(expectation: Expectation, seed: int) -> bool:
    """A normal over a normal has no mean, although the numerator's mean of 0 would make it seem to."""
    unsimplified = expectation.with_signed_draws()
    if unsimplified is None:
        return False
    integration = _Integration([unsimplified], seed)
    for _ in range(4):
        integration.double()
        if not integration.diverges(integration.tallies[0]):
            return False
    return True


class _Integration:
    """A few discrete draws are summed. The others, the loose ones, get a grid if that is cheap, else Sobol points."""

    def __init__(self, expectations: Sequence[Expectation], seed: int) -> None:
        self.expectations, self.streams = expectations, Streams(seed, 0, 0)
        dimensions: dict[str, int | None] = {}
        for expectation in expectations:
            for key, levels in expectation.dimensions.items():
                dimensions[key] = levels if dimensions.get(key, levels) == levels else None
        discrete = {key: levels for key, levels in dimensions.items() if levels}
        summed = discrete if product_size(discrete, 1) <= MOST_SUMMED else {}
        self.levels: Points = product_points(summed)
        self.loose = [key for key in dimensions if key not in summed]
        self.sobol = WideSets(self.loose, SETS, self.streams.generator("truth"))
        self.tallies = [Tally() for _ in expectations]
        self.has_plugin = any(shapes.has_plugin(each.variables) for each in expectations)
        self.is_smooth = all(shapes.is_smooth(each.variables, self.loose) for each in expectations)
        self.count = 0

    def sets(self) -> list[Array]:
        self.double()
        tallies = None if is_rough() else self._on_grid()
        if tallies is None:
            while not is_rough() and not self._is_enough():
                self.double()
            tallies = self.tallies
        return [self._result(tally, index) for index, tally in enumerate(tallies)]

    def double(self) -> None:
        """As many Sobol points again, in batches that stay small in memory."""
        width = max(len(self.loose) // 16, len(self.levels.weights), 1)
        batch = max(2048 >> (width - 1).bit_length(), 64)
        more = self.count or (2048 if len(self.loose) < 100 else 512)
        for _ in range(max(more // batch, 1)):
            self._add(self.tallies, self.sobol.take(min(batch, more)))
        self.count += more

    def _add(self, tallies: Sequence[Tally], at: Weighted) -> None:
        points = with_levels(at.points, self.levels)
        for tally, expectation in zip(tallies, self.expectations, strict=True):
            tally.add(expectation.at(points, {}).sum(axis=0), at)

    def _is_enough(self) -> bool:
        work = self.tallies[0].count * (len(self.loose) + len(self.levels.weights))
        open_ones = [tally for tally in self.tallies if not self._is_hopeless(tally)]
        if any(tally.has_pole for tally in open_ones):  # more points may show it to be a peak
            return work >= ENOUGH[-1][1]
        if any(not tally.spread for tally in open_ones) and work < ENOUGH[1][1]:  # or find what is not constant
            return False
        error = max((self._error(tally) / tally.spread for tally in open_ones if tally.spread), default=0.0)
        return np.isnan(error) or any(error <= share and work >= least for share, least in ENOUGH)

    def _on_grid(self) -> list[Tally] | None:
        """For a smooth function of a few draws with light tails, if the Sobol points bear the result out."""
        if not self.is_smooth or any(tally.share_beyond(FARTHER) > 1e-8 or tally.has_pole for tally in self.tallies):
            return None
        for nodes in GRID_NODES.get(len(self.loose), ()):
            if nodes ** len(self.loose) * len(self.levels.weights) > LARGEST_GRID:
                break
            shifts = self.streams.generator("truth grid").random((len(self.loose), SETS))
            tallies = [Tally(tally.centre) for tally in self.tallies]
            self._add(tallies, shifted_grid(self.loose, nodes, shifts))
            pairs = list(zip(tallies, self.tallies, strict=True))
            if any(abs(grid.sets.mean() - sobol.sets.mean()) > 4 * sobol.error for grid, sobol in pairs):
                continue
            if all(grid.error <= 1e-7 * grid.spread for grid in tallies):
                return tallies
        return None

    def _is_hopeless(self, tally: Tally) -> bool:
        return tally.invalid > MOST_INVALID or self._escapes(tally)

    def _escapes(self, tally: Tally) -> bool:
        """Whether much of the integral lies as far out as it can be followed."""
        if (tally.is_cut_off or self.has_plugin) and tally.share_beyond(FAR) > 0.2:
            return True
        return tally.share_beyond(FARTHEST) > 1e-3

    def diverges(self, tally: Tally) -> bool:
        return self._escapes(tally) or tally.has_pole

    def _error(self, tally: Tally) -> float:
        """Sets can agree by chance: on a function that is constant on their points, or on the points past a step."""
        size = abs(float(tally.sets.mean())) + tally.spread
        if not tally.spread:
            return max(size, 1.0) / tally.count
        return max(tally.error, 1e-14 * size if self.is_smooth else tally.one_point)

    def _result(self, tally: Tally, index: int) -> Array:
        if self._is_hopeless(tally) or tally.has_pole:
            return np.full(SETS, np.nan)
        sets, least_error = tally.sets, self._error(tally)
        if tally.error >= least_error:
            return sets
        noise = self.streams.generator(f"truth rounding {index}").standard_normal(SETS)
        return sets + (noise - noise.mean()) * least_error / error_of_sets(noise)
