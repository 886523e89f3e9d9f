"""Rows arranged group by group, and statistics of one column computed for all groups at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy_tmle.core.columns import RESERVED, free_name
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.summary.rows import StoredRows


class Groups:
    """The rows that share their keys. Groups are in order of first appearance; each is a slice of a column."""

    def __init__(self, rows: StoredRows, keys: Sequence[str]) -> None:
        self.rows = rows
        group, self.keys = _group_numbers(rows, keys)
        self.sizes = np.bincount(group)
        self.starts = np.cumsum(self.sizes) - self.sizes
        replicate, replicates = pd.factorize(rows.column("replicate"), use_na_sentinel=False)
        self._stride = len(replicates)
        identity = group * self._stride + replicate
        self._order = None if (identity[1:] > identity[:-1]).all() else np.argsort(identity)
        self._identity = self.arrange(identity)
        self._refuse_repeats(replicates)

    def __len__(self) -> int:
        return len(self.sizes)

    def arrange(self, values: np.ndarray) -> np.ndarray:
        return values if self._order is None else values[self._order]

    def numbers(self, name: str) -> np.ndarray:
        """A column of the results. One whose name a key has taken ends in `_`."""
        return self.arrange(self.rows.numbers(name if name in RESERVED else free_name(name, self.keys.columns)))

    def over_time(self, name: str, combine: np.ufunc) -> np.ndarray:
        """A column of lists, with each list reduced to one number."""
        values = np.full(self.rows.count, np.nan)
        for start, matrix in self.rows.by_time(name):
            values[start : start + len(matrix)] = combine.reduce(matrix, axis=1)
        return self.arrange(values)

    def equals(self, name: str, text: str) -> np.ndarray:
        return self.arrange(self.rows.equals(name, text))

    def spread(self, per_group: np.ndarray) -> np.ndarray:
        return np.repeat(per_group, self.sizes)

    def count(self, flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags, self.starts, dtype=np.int64)

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(values, self.starts)

    def slice(self, group: int) -> slice:
        return slice(self.starts[group], self.starts[group] + self.sizes[group])

    def positions(self, group: int) -> np.ndarray:
        """Where a group's rows are before they are arranged."""
        return (
            self.starts[group] + np.arange(self.sizes[group]) if self._order is None else self._order[self.slice(group)]
        )

    def paired(self, values: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """For each row, the value of the same replicate in its group's partner; NaN if there is none."""
        wanted = self.spread((partner - np.arange(len(self))) * self._stride)
        wanted += self._identity
        found = np.searchsorted(self._identity[:-1], wanted)
        missing = self._identity[found] != wanted
        del wanted
        result = values[found]
        result[missing] = np.nan
        return result

    def describe(self, group: int) -> str:
        return ", ".join(f"{key} = {self.keys[key].iloc[group]}" for key in self.keys)

    def _refuse_repeats(self, replicates: pd.Index) -> None:
        repeated = np.flatnonzero(self._identity[1:] == self._identity[:-1])
        if repeated.size:
            group, replicate = divmod(int(self._identity[repeated[0]]), self._stride)
            raise InputError(
                f"replicate {replicates[replicate]} occurs more than once for {self.describe(group)}; "
                "name the columns that tell these rows apart in `by`"
            )


def _group_numbers(rows: StoredRows, keys: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
    group = np.zeros(rows.count, dtype=np.int64)
    labels: dict[str, pd.Index] = {}
    for key in keys:
        codes, values = pd.factorize(rows.column(key), use_na_sentinel=False)
        group *= len(values)
        group += codes
        del codes
        group, combinations = pd.factorize(group, size_hint=1024)
        earlier, latest = np.divmod(combinations, len(values))
        labels = {name: column[earlier] for name, column in labels.items()}
        labels[key] = (pd.Index(values.tolist()) if isinstance(values, pd.CategoricalIndex) else values)[latest]
    return group, pd.DataFrame(labels)


class GroupedValues:
    """One arranged column, without its NaNs. Each statistic has one entry per group, NaN where it is undefined."""

    def __init__(self, groups: Groups, values: np.ndarray) -> None:
        self.groups = groups
        self.values = values
        self._missing = np.isnan(values)
        self.count = groups.sizes - groups.count(self._missing)

    @cached_property
    def mean(self) -> np.ndarray:
        return self._total(self.values.copy()) / self.count

    @cached_property
    def sd(self) -> np.ndarray:
        squares = self.deviations()
        squares *= squares
        return np.where(self.count > 1, np.sqrt(self._total(squares) / (self.count - 1)), np.nan)

    @property
    def mean_error(self) -> np.ndarray:
        return self.sd / np.sqrt(self.count)

    @cached_property
    def kurtosis(self) -> np.ndarray:
        """m₄ / m₂², which is 3 for a normal law."""
        powers = self.deviations()
        powers /= self.groups.spread(self.sd)
        powers *= powers
        powers *= powers
        return self._total(powers) * self.count / (self.count - 1.0) ** 2

    @property
    def sd_error(self) -> np.ndarray:
        """From Var(S²) = σ⁴ (kurtosis − (K − 3)/(K − 1)) / K, which holds for any law, and the delta method."""
        excess = self.kurtosis - (self.count - 3) / (self.count - 1)
        return np.where(self.sd == 0, 0.0, self.sd / 2 * np.sqrt(excess / self.count))

    def deviations(self) -> np.ndarray:
        centre = self.groups.spread(self.mean)
        return np.subtract(self.values, centre, out=centre)

    def quantiles(self, *shares: float) -> list[np.ndarray]:
        """Linearly interpolated, as in NumPy and R."""
        ordered = self.values.copy()
        for start, size in zip(self.groups.starts.tolist(), self.groups.sizes.tolist(), strict=True):
            ordered[start : start + size].sort()  # NaNs go last
        return [self._interpolate(ordered, share) for share in shares]

    @cached_property
    def median(self) -> np.ndarray:
        return self.quantiles(0.5)[0]

    @property
    def iqr(self) -> np.ndarray:
        return np.subtract(*self.quantiles(0.75, 0.25))

    def _interpolate(self, ordered: np.ndarray, share: float) -> np.ndarray:
        position = share * np.maximum(self.count - 1, 0)
        below, above = (ordered[self.groups.starts + near(position).astype(int)] for near in (np.floor, np.ceil))
        return np.where(below == above, below, below + position % 1 * (above - below))

    def _total(self, scratch: np.ndarray) -> np.ndarray:
        scratch[self._missing] = 0
        return np.add.reduceat(scratch, self.groups.starts)
