"""Estimates, truths and intervals on the scale on which they are judged: the log scale for ratios."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.functions import special
from simstudy_tmle.reporting.summary.groups import GroupedValues, Groups

DEFAULT_LEVEL = 0.95
USUAL_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


class Estimates:
    """`level` replaces the rows' own confidence level, and `complete` drops estimates that have no standard error.

    Where the truth varies by replicate, `truth` is its mean, and each row's estimate and interval are moved by that
    row's `drift` from the mean. Every measure is then one of estimate − truth.
    """

    def __init__(self, groups: Groups, level: float | None = None, complete: bool = False) -> None:
        self.groups = groups
        self.is_ratio = _constant(groups, "scale", groups.equals("scale", "log").astype(float)) == 1
        self.truth_error = groups.largest(groups.numbers("truth_error"))
        self.drift: np.ndarray | float = 0.0
        self._read_truths()
        self.values = self._on_scale("estimate") - self.drift
        if complete:
            self.values[np.isnan(groups.numbers("se"))] = np.nan
        self.failed = np.isnan(self.values)
        stored_level = self._stored_level(level)
        self.level = np.full(len(groups), level) if level else np.nan_to_num(stored_level, nan=DEFAULT_LEVEL)
        self._level_changed = abs(self.level - stored_level) > 1e-12

    def _read_truths(self) -> None:
        groups = self.groups
        stated = groups.numbers("truth")
        self.stated_truth, self.truth_varies = groups.largest(stated), _varies(groups, stated)
        self.truth = np.log(self.stated_truth, out=self.stated_truth.copy(), where=self.is_ratio)
        if self.truth_varies.any():
            by_row = self._on_scale("truth")
            self.stated_truth = np.where(self.truth_varies, GroupedValues(groups, stated).mean, self.stated_truth)
            self.truth = np.where(self.truth_varies, GroupedValues(groups, by_row).mean, self.truth)
            self.drift = np.where(groups.spread(self.truth_varies), by_row - groups.spread(self.truth), 0.0)

    def _stored_level(self, asked: float | None) -> np.ndarray:
        """That of the stored limits: as the rows state it, or else as their width beside `se` shows it; or NaN."""
        groups = self.groups
        level = _constant(groups, "level", groups.numbers("level"))
        if "ci_lower" not in groups.rows.names or not np.isnan(level).any():
            return level
        multiples = GroupedValues(
            groups, (self._on_scale("ci_upper") - self._on_scale("ci_lower")) / (2 * self.kept("se"))
        )
        for usual in USUAL_LEVELS:
            is_wald = (abs(multiples.median / normal_quantile(usual) - 1) < 0.004) & ~(multiples.sd > 0.01)
            level[np.isnan(level) & is_wald] = usual
        if asked:
            is_other = np.isnan(level) & (abs(np.log(multiples.median / normal_quantile(asked))) > 0.12)
            if is_other.any():
                raise InputError(
                    f"the limits of {groups.describe(int(is_other.argmax()))} do not look like {100 * asked:g}% ones; "
                    "give their level in a column 'level', or drop them to have Wald intervals"
                )
        return level

    @cached_property
    def stated_null(self) -> np.ndarray:
        """The value that `power` tests, on the scale of the stated truth."""
        null = self.groups.largest(self.groups.numbers("null"))
        return np.where(np.isnan(null), self.is_ratio * 1.0, null)

    @property
    def scaled_truth_error(self) -> np.ndarray:
        return np.nan_to_num(self.truth_error) / np.where(self.is_ratio, self.stated_truth, 1)

    def kept(self, name: str) -> np.ndarray:
        """A column, for the rows that have an estimate."""
        values = self.groups.numbers(name)
        values[self.failed] = np.nan
        return values

    def errors(self) -> np.ndarray:
        return self.values - self.groups.spread(self.truth)

    def nulls(self) -> np.ndarray:
        """For each row, moved as its interval is."""
        null = np.log(self.stated_null, out=self.stated_null.copy(), where=self.is_ratio)
        return self.groups.spread(null) - self.drift

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        return self._limit("ci_lower", -1), self._limit("ci_upper", +1)

    def _limit(self, name: str, side: int) -> np.ndarray:
        limit = self._on_scale(name) - self.drift
        # A ratio's stored limit can overflow to 0 or infinity although its logarithm is an ordinary number.
        rebuilt = np.isinf(limit) & self.groups.spread(self.is_ratio)
        rebuilt |= self.groups.spread(self._level_changed | (name not in self.groups.rows.names))
        if rebuilt.any():
            np.copyto(limit, self.values + side * self._quantiles() * self.kept("se"), where=rebuilt)
        limit[self.failed] = np.nan
        return limit

    def _quantiles(self) -> np.ndarray:
        """Each row's multiple of its standard error: Student's where it has degrees of freedom."""
        levels, which = np.unique(self.level, return_inverse=True)
        quantiles = self.groups.spread(np.array([normal_quantile(level) for level in levels])[which])
        df = self.groups.numbers("interval_df")
        if (has_df := np.isfinite(df)).any():
            quantiles[has_df] = special("stdtrit")(df[has_df], (1 + self.groups.spread(self.level)[has_df]) / 2)
        return quantiles

    def _on_scale(self, name: str) -> np.ndarray:
        values = self.groups.numbers(name)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(values, out=values, where=self.groups.spread(self.is_ratio))


def _varies(groups: Groups, values: np.ndarray) -> np.ndarray:
    largest, smallest = groups.largest(values), np.fmin.reduceat(values, groups.starts)
    return largest - smallest > 1e-9 * abs(largest) + 1e-14


def _constant(groups: Groups, name: str, values: np.ndarray) -> np.ndarray:
    if (varying := np.flatnonzero(_varies(groups, values))).size:
        raise InputError(
            f"'{name}' is not the same in all rows with {groups.describe(varying[0])}; "
            "name the columns on which it depends in `by`"
        )
    return groups.largest(values)
