"""The source of draws for a block of whole data sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language import forms
from simstudy_tmle.language.nodes import Draw, show
from simstudy_tmle.model.scheme import Scheme
from simstudy_tmle.process.designs import selection, statistics, trials
from simstudy_tmle.process.designs.groups import Groups
from simstudy_tmle.process.streams import Streams, uniforms_of


class SampleSource:
    """It may serve several worlds in turn, which then share their noise. The first fixes the sample statistics."""

    def __init__(self, scheme: Scheme | None, streams: Sequence[Streams], n: int) -> None:
        self.streams, self.shape = streams, (len(streams), 1, n)
        self.kept: dict[str, Array] = {}
        if scheme and scheme.keeps:
            self.kept = selection.kept_uniforms(scheme.variables, scheme.kept_share, streams, n)
        self.statistics: dict[str, Array] = {}
        self._ranked: dict[str, tuple[Array, Groups]] = {}
        self._last_groups: tuple[list[Any], Groups] | None = None

    def uniform(self, key: str) -> Array:
        return self.kept[key] if key in self.kept else uniforms_of(self.streams, key, self.shape[2])

    def __call__(self, draw: Draw, args: list[Any]) -> Any:
        form = draw.distribution
        if not isinstance(form, forms.Form):
            return form.draw(self.uniform(draw.key), args)
        if form.is_statistic:
            values = self._statistic(draw, form, args)
        elif form == forms.SHARED:
            values = self._flat(args[0])[self.groups(form.by(args)).leader]
        elif form == forms.CLUSTERS:
            values = self._clusters(int(args[0]), args[1])
        else:
            values = self._allocate(draw, *args)
        return values.reshape(self.shape)

    def _flat(self, values: Any) -> Array:
        return np.broadcast_to(values, self.shape).reshape(-1)

    def groups(self, keys: Sequence[Any]) -> Groups:
        """One call after another mostly asks for the same ones."""
        if self._last_groups and list(map(id, keys)) == list(map(id, self._last_groups[0])):
            return self._last_groups[1]
        groups = Groups([self._flat(key) for key in keys], self.shape[0], self.shape[2])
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
        drawn = weights[:, 0, :count] if np.ndim(weights) and count <= n else weights.flat[0]
        return trials.clusters(np.broadcast_to(drawn, (replicates, count)), n)

    def _allocate(self, draw: Draw, share: Any, block: Any, unit: Any, *by: Any) -> Array:
        """Of whole clusters, the first rows are allocated in a stratum apart from the others, which follow them."""
        shares, units = self._flat(share), self.groups([unit]) if draw.args[2] != forms.ABSENT else None
        if units:
            for tree, values in zip(forms.by_of(draw), by, strict=True):
                if not units.is_constant(self._flat(values)):
                    raise InputError(f"allocate() treats whole clusters, but {show(tree)} differs within one")
            by = (*by, (units.leader == np.arange(len(shares))).reshape(self.shape))
        strata = self.groups(by)
        if np.ndim(share) and not strata.is_constant(shares):
            raise InputError("the share of allocate() must be the same within each stratum; name its variables in by=")
        uniforms, rounding = self._flat(self.uniform(draw.key)), self._flat(self.uniform(f"{draw.key} rounding"))
        if block > 0:
            treated = trials.in_blocks(shares, int(block), strata, uniforms, rounding)
        else:
            treated = trials.in_fixed_numbers(shares, strata, uniforms, rounding)
        is_share = (shares >= -trials.ROUNDING) & (shares <= 1 + trials.ROUNDING)
        return np.where(is_share, treated[units.leader] if units else treated, np.nan)
