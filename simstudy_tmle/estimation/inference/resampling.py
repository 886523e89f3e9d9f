"""Standard errors from refitting: the bootstrap and the jackknife. Resamples are more replicates of a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.memory import released
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.designs import SamplingDesign, design_of
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.estimation.settings import LEVEL, RESAMPLES
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.sizes import block_size
from simstudy_tmle.process.rows import Rows

Refit = Callable[[Sample, Sequence[Analysis]], list[Estimate]]


class Resampler:
    """Refits some analyses that share a design and a number of resamples, so that they share the fits too."""

    def __init__(
        self, sample: Sample, analyses: Sequence[Analysis], estimates: Sequence[Estimate], refit: Refit
    ) -> None:
        self.sample, self.rows, self.refit = sample, sample.rows, refit
        self.analyses, self.estimates = analyses, estimates
        self.bare = [replace(analysis, se=None) for analysis in analyses]
        self.design = design_of(analyses[0], self.rows.layout)

    def bootstrap(self) -> None:
        """Give each estimate its standard error, and its percentile interval if it asks for one."""
        count, size = self.analyses[0][RESAMPLES], self.rows.shape[0]
        for analysis, estimate in zip(self.analyses, self.estimates, strict=True):
            estimate.se = np.full(size, np.nan)
            if analysis.interval == "percentile":
                estimate.limits = np.full(size, np.nan), np.full(size, np.nan)
        for replicate in self._worth_refitting():
            generator = np.random.default_rng(self.rows.streams[replicate].seed("bootstrap"))
            found = self._refits(replicate, count, partial(self.design.bootstrap, self.rows, replicate, generator))
            for analysis, estimate, values in zip(self.analyses, self.estimates, found, strict=True):
                _summarise(estimate, replicate, values, analysis[LEVEL])

    def leave_one_out(self) -> list[Array]:
        """Each estimate's empirical influence, (U − 1)(ψ̂ − ψ̂ without a unit), with the axes (replicate, unit)."""
        counts = self.design.unit_count(self.rows)
        influence = np.zeros((len(self.analyses), len(counts), counts.max()))
        whole = np.array([estimate.value for estimate in self.estimates])
        for replicate in self._worth_refitting():
            count = counts[replicate]
            without = self._refits(replicate, count, partial(self.design.without, self.rows, replicate))
            influence[:, replicate, :count] = (count - 1) * (whole[:, replicate, None] - without)
        for estimate, values in zip(self.estimates, influence, strict=True):
            estimate.issues.warn(np.isnan(values), "a leave-one-out estimate failed")
        return list(influence)

    def _worth_refitting(self) -> list[int]:
        return np.flatnonzero(np.any([~np.isnan(estimate.usable()) for estimate in self.estimates], axis=0)).tolist()

    def _refits(self, replicate: int, count: int, choose: Callable[[Array], Sequence[Array]]) -> Array:
        """The estimates, with the axes (analysis, resample), on the rows that `choose` gives for some resamples."""
        rows, found = self.rows, np.empty((len(self.analyses), count))
        stride = block_size(rows.shape[2], len(rows.columns), rows.layout, self.analyses)
        for start in range(0, count, stride):
            chosen = choose(np.arange(start, min(start + stride, count)))
            lengths = np.array([len(each) for each in chosen])
            for length in np.unique(lengths):  # a block's data sets have one size
                alike = np.flatnonzero(lengths == length)
                with released():
                    found[:, start + alike] = self._estimates(replicate, [chosen[index] for index in alike.tolist()])
        return found

    def _estimates(self, replicate: int, chosen: Sequence[Array]) -> list[Array]:
        """Nothing else outlives this call, so the resamples' arrays can be released."""
        resamples = self.sample.resample(replicate, np.stack(chosen))
        return [each.usable() for each in self.refit(resamples, self.bare)]


def _summarise(estimate: Estimate, replicate: int, values: Array, level: float) -> None:
    assert estimate.se is not None
    usable = values[~np.isnan(values)]
    if len(usable) < len(values):
        estimate.issues.warn(replicate, "some bootstrap resamples failed, and are left out")
    if len(usable) < max(len(values) / 2, 2):
        return
    estimate.se[replicate] = usable.std(ddof=1)
    if estimate.limits:
        # The (B + 1) α-th of B values, which keeps the level where B is small.
        ends = np.quantile(usable, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        estimate.limits[0][replicate], estimate.limits[1][replicate] = ends


def jackknife_error(influence: Array, design: SamplingDesign, rows: Rows) -> Array:
    """From the empirical influence, with the axes (replicate, unit)."""
    counts = design.unit_count(rows)
    is_real = np.arange(influence.shape[1]) < counts[:, None]
    centred = is_real * (influence - influence.sum(axis=-1, keepdims=True) / counts[:, None])
    divisor = counts**2 if design.has_few_units else counts * (counts - 1)  # few units have G / (G − 1) already
    return np.sqrt(design.squares(centred, rows) / divisor)
