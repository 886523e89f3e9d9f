"""Estimates, truths and intervals on the scale on which they are judged: the log scale for ratios."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.summary.groups import Groups

DEFAULT_LEVEL = 0.95


class Estimates:
    """`level` replaces the rows' own confidence level, and `complete` drops estimates that have no standard error."""

    def __init__(self, groups: Groups, level: float | None = None, complete: bool = False) -> None:
        self.groups = groups
        self.is_ratio = _constant(groups, "scale", groups.equals("scale", "log").astype(float)) == 1
        self.stated_truth = _constant(groups, "truth", groups.numbers("truth"))
        self.truth = np.log(self.stated_truth, out=self.stated_truth.copy(), where=self.is_ratio)
        self.truth_error = groups.largest(groups.numbers("truth_error"))
        self.values = self._on_scale("estimate")
        if complete:
            self.values[np.isnan(groups.numbers("se"))] = np.nan
        self.failed = np.isnan(self.values)
        stored_level = _constant(groups, "level", groups.numbers("level"))
        self.level = np.full(len(groups), level) if level else np.nan_to_num(stored_level, nan=DEFAULT_LEVEL)
        self._level_changed = abs(self.level - stored_level) > 1e-12

    def kept(self, name: str) -> np.ndarray:
        """A column, for the rows that have an estimate."""
        values = self.groups.numbers(name)
        values[self.failed] = np.nan
        return values

    def errors(self) -> np.ndarray:
        return self.values - self.groups.spread(self.truth)

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        return self._limit("ci_lower", -1), self._limit("ci_upper", +1)

    def _limit(self, name: str, side: int) -> np.ndarray:
        limit = self._on_scale(name)
        # A ratio's stored limit can overflow to 0 or infinity although its logarithm is an ordinary number.
        rebuilt = np.isinf(limit) & self.groups.spread(self.is_ratio)
        rebuilt |= self.groups.spread(self._level_changed | (name not in self.groups.rows.names))
        if rebuilt.any():
            levels, which = np.unique(self.level, return_inverse=True)
            quantile = np.array([normal_quantile(level) for level in levels])[which]
            np.copyto(limit, self.values + self.groups.spread(side * quantile) * self.kept("se"), where=rebuilt)
        limit[self.failed] = np.nan
        return limit

    def _on_scale(self, name: str) -> np.ndarray:
        values = self.groups.numbers(name)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(values, out=values, where=self.groups.spread(self.is_ratio))


def _constant(groups: Groups, name: str, values: np.ndarray) -> np.ndarray:
    largest, smallest = groups.largest(values), np.fmin.reduceat(values, groups.starts)
    varying = np.flatnonzero(largest - smallest > 1e-9 * abs(largest) + 1e-14)
    if varying.size:
        raise InputError(
            f"'{name}' is not the same in all rows with {groups.describe(varying[0])}; "
            "name the columns on which it depends in `by`"
        )
    return largest
