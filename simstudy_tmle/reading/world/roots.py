"""Roots of a few equations whose sides are costly, and which some values make invalid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from simstudy_tmle.core.arrays import Array

# At some values of the unknowns: each equation's two sides and the error of their difference, with the axes
# (left, right or error; equation). None where the values are invalid.
Sides = Callable[[Array], Array | None]

Trial = tuple[float, float]  # one unknown, and the gap between the sides there

TOLERANCE = 1e-9  # as a share of the sides
STARTS = (0.0, 0.5, 0.05, 2.0, -0.5, 10.0, -3.0)
MOST_STEPS = 40
MOST_TRIALS = 60  # for each unknown, after which no further start is tried


@dataclass
class RootSearch:
    """`reached` holds every pair of sides that was seen, for a message if there is no root."""

    sides: Sides
    reached: list[Array] = field(default_factory=list)
    slopes: Array | None = None

    def at(self, point: Array) -> Array | None:
        found = self.sides(point)
        if found is None or not np.isfinite(found).all():
            return None
        self.reached.append(found)
        return found

    def root(self, count: int) -> Array | None:
        """Newton's method from one plain value after another. One unknown is also looked for far and wide."""
        for start in STARTS:
            self.slopes = None
            if (point := self.newton(np.full(count, start))) is not None:
                return point
            if len(self.reached) > MOST_TRIALS * count:
                break
            if count == 1 and self.reached:
                return self._by_bracket()
        return self._by_bracket() if count == 1 else None

    def newton(self, point: Array, share_of_error: float = 0.0) -> Array | None:
        """Steps are halved until they help, and Broyden's update keeps the slopes while it serves."""
        if (found := self.at(point)) is None:
            return None
        scale = np.maximum(np.abs(found[1]), 1e-3 * np.abs(found[0]) + 1e-12)
        distances: list[float] = []
        for _ in range(MOST_STEPS):
            gap = found[0] - found[1]
            distances.append(float(np.linalg.norm(gap / scale)))
            if len(point) > 1 and len(distances) > 12 and distances[-1] > 0.9 * distances[-7]:  # it has stalled
                return None
            if (np.abs(gap) <= _allowed(found) + share_of_error * found[2]).all():
                return point
            is_fresh = self.slopes is None
            if is_fresh:
                self.slopes = self.differences(point, gap)
            if self.slopes is None:
                return None
            step = -np.linalg.lstsq(self.slopes / scale[:, None], gap / scale, rcond=1e-9)[0]
            step /= max(np.max(np.abs(step) / (2 + 4 * np.abs(point))), 1.0)
            for _ in range(12 if is_fresh else 1):
                trial = self.at(point + step) if step.any() else None
                if trial is not None and np.linalg.norm((trial[0] - trial[1]) / scale) < np.linalg.norm(gap / scale):
                    self.slopes += np.outer(trial[0] - trial[1] - gap - self.slopes @ step, step) / (step @ step)
                    point, found = point + step, trial
                    break
                step = step / 2
            else:
                if is_fresh:  # a sum over points has small jumps, which no step can split
                    return point if (np.abs(gap) <= found[2]).all() else None
                self.slopes = None
        return None

    def measure_slopes(self, point: Array) -> None:
        """Updated slopes drift, and with fresh ones a single costly step will mostly do."""
        if (found := self.at(point)) is not None:
            self.slopes = self.differences(point, found[0] - found[1])

    def differences(self, point: Array, gap: Array) -> Array | None:
        """The slopes, with the axes (equation, unknown)."""
        columns = []
        width = 1e-2 if (self.reached[-1][2] > 1e-7 * np.abs(self.reached[-1][:2]).max(axis=0)).any() else 1e-5
        for move in np.diag(width * np.maximum(np.abs(point), 0.1)):
            found = self.at(point + move)
            if found is None:
                found = self.at(point + (move := -move))
            if found is None:
                return None
            columns.append((found[0] - found[1] - gap) / move.sum())
        return np.array(columns).T

    def _by_bracket(self) -> Array | None:
        from scipy.optimize import brentq

        def gap(value: float) -> float:
            found = self.at(np.array([value]))
            return np.nan if found is None else float(found[0, 0] - found[1, 0])

        for low, high in _sign_changes(gap):
            try:
                point = np.array([brentq(gap, low, high, xtol=1e-13, disp=False)])
            except ValueError:  # an invalid value lies between them
                continue
            found = self.at(point)
            if found is not None and abs(found[0] - found[1]) <= 1e3 * _allowed(found) + found[2]:
                self.slopes = None
                return point
        return None


def _sign_changes(gap: Callable[[float], float]) -> Iterator[tuple[float, float]]:
    """Intervals with a root, outward from 0 on both sides."""
    previous = dict.fromkeys((1, -1), (0.0, gap(0.0)))
    for size in 4.0 ** np.arange(-4, 11):
        for sign in previous:
            near, far = previous[sign], (sign * size, gap(sign * size))
            previous[sign] = far
            if np.isnan(near[1]) and not np.isnan(far[1]):
                near, far = far, near
            if np.isnan(far[1]) and not np.isnan(near[1]):
                near, far = _towards_edge(gap, near, far[0])
            if near[1] * far[1] <= 0:
                yield min(near[0], far[0]), max(near[0], far[0])


def _towards_edge(gap: Callable[[float], float], valid: Trial, invalid: float) -> tuple[Trial, Trial]:
    """Halve the way to where values turn invalid, until the gap changes its sign."""
    for _ in range(12):
        middle = (valid[0] + invalid) / 2
        trial = middle, gap(middle)
        if np.isnan(trial[1]):
            invalid = middle
        elif trial[1] * valid[1] <= 0:
            return valid, trial
        else:
            valid = trial
    return valid, valid


def _allowed(found: Array) -> Array:
    return TOLERANCE * np.where(found[1] == 0, 0.1, np.abs(found[1]))
