"""How the rows were sampled, and so how they are split into folds, resampled, and turned into a variance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.estimation.settings import DESIGN
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import cross_fitting_folds


@dataclass(frozen=True)
class SamplingDesign:
    """Independent rows. A *unit* is what is independent: here a row."""

    is_independent: ClassVar[bool] = True
    has_few_units: ClassVar[bool] = False

    def units(self, rows: Rows) -> Array:
        """Each row's unit, numbered from 0 in each replicate, with the axes (replicate, row)."""
        return np.broadcast_to(np.arange(rows.shape[2]), rows.shape[::2])

    def unit_count(self, rows: Rows) -> Array:
        return np.full(rows.shape[0], rows.shape[2])

    def totals(self, values: Array, rows: Rows) -> Array:
        """The sums within units, with the axes (replicate, unit)."""
        return np.broadcast_to(values, rows.shape)[:, 0]

    def squares(self, totals: Array, rows: Rows) -> Array:
        """n² times the variance of a mean, from the units' totals of its centred influence function."""
        return np.vecdot(totals, totals)

    def standard_error(self, influence: Array, rows: Rows) -> Array:
        totals = self.totals(influence - row_mean(influence), rows)
        return np.sqrt(np.maximum(self.squares(totals, rows), 0.0)) / rows.shape[2]

    def degrees_of_freedom(self, rows: Rows) -> Array:
        return self.unit_count(rows) - 1.0

    def groups(self, rows: Rows) -> Array:
        """The groups of fixed size that the units come in, with the axes (replicate, unit)."""
        return np.zeros((rows.shape[0], self.unit_count(rows).max()), int)

    def folds(self, rows: Rows, count: int, repeat: int) -> Array:
        """Fold numbers from 0. The units of each group are dealt to the folds in random order."""
        if self.is_independent:
            return cross_fitting_folds(rows, count, repeat)
        folds = np.empty(rows.shape, int)
        per_replicate = zip(rows.streams, self.units(rows), self.groups(rows), self.unit_count(rows), strict=True)
        for replicate, (stream, units, groups, size) in enumerate(per_replicate):
            order = np.lexsort((stream.generator(f"folds {repeat}").random(size), groups[:size]))
            folds[replicate, 0] = (np.argsort(order) % count)[units]
        return folds

    def bootstrap(self, rows: Rows, replicate: int, generator: np.random.Generator, numbers: Array) -> Sequence[Array]:
        """The rows of the resamples with these numbers. Units are drawn with replacement within their groups."""
        size = self.unit_count(rows)[replicate]
        groups = self.groups(rows)[replicate, :size]
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        first = (np.cumsum(sizes) - sizes)[groups]
        drawn = order[first + (generator.random((len(numbers), size)) * sizes[groups]).astype(np.intp)]
        return self.rows_of(drawn, rows, replicate)

    def without(self, rows: Rows, replicate: int, left_out: Array) -> Sequence[Array]:
        """The rows that are left without each of some units."""
        kept = np.arange(self.unit_count(rows)[replicate] - 1)
        return self.rows_of(kept + (kept >= left_out[:, None]), rows, replicate)

    def rows_of(self, units: Array, rows: Rows, replicate: int) -> Sequence[Array]:
        """From units with the axes (resample, unit), to each resample's rows."""
        return cast(Sequence[Array], units)


@dataclass(frozen=True)
class Clustered(SamplingDesign):
    column: str
    is_independent = False
    has_few_units = True

    def units(self, rows: Rows) -> Array:
        return _numbered(rows, (self.column,))

    def unit_count(self, rows: Rows) -> Array:
        return self.units(rows).max(axis=-1) + 1

    def totals(self, values: Array, rows: Rows) -> Array:
        return _sums(np.broadcast_to(values, rows.shape)[:, 0], self.units(rows))

    def squares(self, totals: Array, rows: Rows) -> Array:
        count = self.unit_count(rows)
        return np.vecdot(totals, totals) * np.where(count > 1, count / np.maximum(count - 1, 1), np.nan)

    def rows_of(self, units: Array, rows: Rows, replicate: int) -> Sequence[Array]:
        own = self.units(rows)[replicate]
        members = np.split(np.argsort(own, kind="stable"), np.cumsum(np.bincount(own))[:-1])
        return [np.concatenate([members[unit] for unit in chosen]) for chosen in units]


@dataclass(frozen=True)
class _WithinStrata(SamplingDesign):
    """Units whose treatment was allocated in fixed numbers within strata (Wang and others, 2023)."""

    strata: tuple[str, ...]
    treatment: str
    is_independent = False

    def squares(self, totals: Array, rows: Rows) -> Array:
        """What the imbalance of the arms within strata would add is taken off, since there is none."""
        strata, treated, is_real = self._of_units(rows)
        share = _sums(treated, strata) / np.maximum(_sums(is_real, strata), 1)
        imbalance = is_real * (treated - np.take_along_axis(share, strata, axis=-1))
        spread = _sums(imbalance**2, strata)
        slopes = _sums(imbalance * totals, strata) / np.where(spread > 0, spread, 1.0)
        return super().squares(totals - imbalance * np.take_along_axis(slopes, strata, axis=-1), rows)

    def groups(self, rows: Rows) -> Array:
        strata, treated, _ = self._of_units(rows)
        return 2 * strata + (treated > 0.5)

    def _of_units(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Each unit's stratum and treated share, and whether it exists in its replicate."""

        def compute() -> tuple[Array, Array, Array]:
            sizes = self.totals(np.ones(rows.shape), rows)
            strata = np.zeros(sizes.shape, int)
            np.put_along_axis(strata, self.units(rows), _numbered(rows, self.strata), axis=-1)
            treated = self.totals(np.nan_to_num(rows[self.treatment]), rows) / np.maximum(sizes, 1)
            return strata, treated, (sizes > 0) * 1.0

        return rows.cached(self, (), compute, lasting=True)


@dataclass(frozen=True)
class _ClusteredWithinStrata(_WithinStrata, Clustered):
    pass


def design_of(analysis: Analysis, layout: Layout) -> SamplingDesign:
    if analysis[DESIGN] == "ignore":
        return SamplingDesign()
    if not layout.strata:
        return Clustered(layout.cluster) if layout.cluster else SamplingDesign()
    allocated = (layout.by_instrument or layout).treatments[0]
    # Rows that were never allocated form strata of their own, in which nothing is taken off.
    earlier = layout.columns[: layout.columns.index(allocated)]
    strata = (*layout.strata, *(name for name in earlier if name in (layout.participation, *layout.censoring)))
    if layout.cluster:
        return _ClusteredWithinStrata(layout.cluster, strata, allocated)
    return _WithinStrata(strata, allocated)


def _numbered(rows: Rows, columns: tuple[str, ...]) -> Array:
    """The combinations of some columns' values, numbered from 0 within each replicate."""

    def compute() -> Array:
        codes = np.zeros(rows.shape[::2], np.intp)
        for column in columns:
            own = _ranks(np.nan_to_num(np.broadcast_to(rows[column], rows.shape)[:, 0]))
            codes = _ranks(codes * (own.max() + 1) + own) if codes.any() else own
        return codes

    return rows.cached(("numbered", columns), (), compute, lasting=True)


def _ranks(values: Array) -> Array:
    """Each value's place among the distinct ones of its replicate. Small whole numbers need no sorting."""
    whole = values.astype(np.intp)
    if not ((whole == values) & (whole >= 0) & (whole <= values.shape[1])).all():
        return np.stack([np.unique(each, return_inverse=True)[1] for each in values])
    is_present = _sums(np.ones(values.shape), whole) > 0
    return np.take_along_axis(np.cumsum(is_present, axis=-1) - 1, whole, axis=-1)


def _sums(values: Array, codes: Array) -> Array:
    """The sums by code within each replicate. Both have the axes (replicate, row)."""
    width = codes.max() + 1
    flat = codes + width * np.arange(len(codes))[:, None]
    return np.bincount(flat.ravel(), values.ravel(), width * len(codes)).reshape(len(codes), width)
