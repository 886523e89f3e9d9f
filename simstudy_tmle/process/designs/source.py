"""The source of draws for a block of whole data sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.language import forms
from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Draw, Drawable, show
from simstudy_tmle.model.scheme import Scheme
from simstudy_tmle.process.designs import selection, statistics, trials
from simstudy_tmle.process.designs.groups import RowGroups
from simstudy_tmle.process.streams import Streams, uniforms_of


@dataclass(frozen=True)
class _Pending:
    """A draw of which a form needs few values. Some quantile functions are slow, so it makes no others."""

    law: Drawable
    uniforms: Array
    args: list[Any]

    def at(self, rows: Array) -> Array:
        uniforms, *args = (
            np.broadcast_to(each, self.uniforms.shape).flat[rows] for each in (self.uniforms, *self.args)
        )
        return self.law.draw(uniforms, args)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.law.draw(self.uniforms, self.args)


class SampleSource:
    """It may serve several worlds in turn, which then share their noise. The first fixes the sample statistics."""

    def __init__(self, scheme: Scheme | None, streams: Sequence[Streams], n: int) -> None:
        self.streams, self.shape = streams, (len(streams), 1, n)
        self.kept: dict[str, Array] = {}
        if scheme and scheme.keeps:
            self.kept = selection.kept_uniforms(scheme.variables, scheme.kept_share, streams, n)
        written = scheme.forms if scheme else ()
        few = (form for form in written if form.distribution in (forms.SHARED, forms.CLUSTERS))
        self._pending = {arg.key for form in few for arg in form.args if isinstance(arg, Draw)}
        self.statistics: dict[str, Array] = {}
        self._ranked: dict[str, tuple[Array, RowGroups]] = {}
        self._last_groups: tuple[list[Any], RowGroups] | None = None

    def uniform(self, key: str) -> Array:
        return self.kept[key] if key in self.kept else uniforms_of(self.streams, key, self.shape[2])

    def __call__(self, draw: Draw, args: list[Any]) -> Any:
        form = draw.distribution
        if draw.key in self._pending:
            return _Pending(form, self.uniform(draw.key), args)
        if not isinstance(form, forms.Form):
            return form.draw(self.uniform(draw.key), args)
        if form.is_statistic:
            values = self._statistic(draw, form, args)
        elif form == forms.SHARED:
            groups = self.groups(form.by(args))
            values = np.empty(groups.count)
            values[groups.sizes > 0] = self._at(args[0], groups.firsts[groups.sizes > 0])
            values = values[groups.ids]
        elif form == forms.CLUSTERS:
            values = self._clusters(int(args[0]), args[1])
        else:
            values = self._allocate(draw, *args)
        return values.reshape(self.shape)

    def _flat(self, values: Any) -> Array:
        return np.broadcast_to(values, self.shape).reshape(-1)

    def _at(self, values: Any, rows: Array) -> Array:
        return values.at(rows) if isinstance(values, _Pending) else self._flat(values)[rows]

    def groups(self, keys: Sequence[Any]) -> RowGroups:
        """One call after another mostly asks for the same ones."""
        if self._last_groups and list(map(id, keys)) == list(map(id, self._last_groups[0])):
            return self._last_groups[1]
        groups = RowGroups([self._flat(key) for key in keys], self.shape[0], self.shape[2])
        self._last_groups = list(keys), groups
        return groups

    def _statistic(self, draw: Draw, form: forms.Form, args: list[Any]) -> Array:
        x = self._flat(args[0])
        if draw.key in self._ranked and not np.array_equal(x, self._ranked[draw.key][0], equal_nan=True):
            return statistics.rank_among(x, *self._ranked[draw.key])
        if draw.key not in self.statistics:
            groups = self.groups(form.by(args))
            if form == forms.QUANTILE:
                values = statistics.quantile(x, float(args[1]), groups)
            elif form == forms.RANK:
                values, self._ranked[draw.key] = statistics.rank(x, groups), (x, groups)
            else:
                values = (statistics.mean if form == forms.MEAN else statistics.sd)(x, groups)
            self.statistics[draw.key] = values
        return self.statistics[draw.key]

    def _clusters(self, count: int, weights: Any) -> Array:
        replicates, _, n = self.shape
        if count > n:
            raise InputError(f"{count:,} clusters need at least as many rows, but n is {n:,}")
        return trials.clusters(self._at(weights, n * np.arange(replicates)[:, None] + np.arange(count)), n)

    def _allocate(self, draw: Draw, share: Any, block: Any, unit: Any, *by: Any) -> Array:
        """Whole clusters are allocated as their first rows."""
        shares, strata = self._flat(share), self.groups(by)
        if np.ndim(share) and not strata.is_constant(shares):
            raise InputError("the share of allocate() must be the same within each stratum; name its variables in by=")
        uniforms, rounding = self._flat(self.uniform(draw.key)), self._flat(self.uniform(f"{draw.key} rounding"))
        if draw.args[2] == forms.ABSENT:
            treated = trials.allocated(shares, int(block), strata, uniforms, rounding)
        else:
            units = self.groups([unit])
            for tree, values in zip(forms.by_of(draw), by, strict=True):
                if not units.is_constant(self._flat(values)):
                    raise InputError(f"allocate() treats whole clusters, but {show(tree)} differs within one")
            rows, treated = np.sort(units.firsts[units.sizes > 0]), np.empty(len(shares))
            of_units = RowGroups([strata.ids[rows]], 1, len(rows))
            treated[rows] = trials.allocated(shares[rows], int(block), of_units, uniforms[rows], rounding[rows])
            treated = treated[units.leader]
        return np.where(DISTRIBUTIONS["bernoulli"].valid(share), treated.reshape(self.shape), np.nan)


@dataclass(frozen=True, eq=False)
class Drawn:
    """A block with all that is behind it: hidden variables, and the noise that its potential outcomes share."""

    source: SampleSource
    columns: Mapping[str, Array]
    never_blank: Mapping[str, Variable]
    memo: Memo = field(default_factory=Memo)
