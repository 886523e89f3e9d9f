"""The analyses of a block: their estimates over repeated splits, with standard errors and degrees of freedom."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memory import released
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.estimation.inference.resampling import Resampler, jackknife_error
from simstudy_tmle.estimation.registry import method_of
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.estimation.settings import DESIGN, REPEATS, RESAMPLES
from simstudy_tmle.estimation.weighting.checks import weighting_columns
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.process.rows import Rows


def analyse(sample: Sample, analyses: Sequence[Analysis], diagnose: bool = False) -> list[Estimate]:
    """`diagnose` says that the decomposition will follow, which fits the weights of every method."""
    estimates = _over_repeats(sample, analyses, diagnose)
    pairs = list(zip(analyses, estimates, strict=True))
    for resampler in _resamplers(sample, [pair for pair in pairs if pair[0].se == "bootstrap"]):
        resampler.bootstrap()
    left_out = [pair for pair in pairs if pair[0].se == "jackknife"]
    for (analysis, estimate), (influence, _) in zip(left_out, leave_one_out(sample, left_out), strict=True):
        estimate.se = jackknife_error(influence, design_of(analysis, sample.rows.layout), sample.rows)
    for analysis, estimate in pairs:
        if analysis.plugin and estimate.df is not None:
            continue
        if analysis.interval != "t":
            estimate.df = None
        elif estimate.df is None:
            estimate.df = design_of(analysis, sample.rows.layout).degrees_of_freedom(sample.rows)
    return estimates


def leave_one_out(sample: Sample, pairs: Sequence[tuple[Analysis, Estimate]]) -> list[tuple[Array, Rows]]:
    """Each estimate's empirical influence, with the axes (replicate, unit), and the rows in the order of its units."""
    known = sample.left_out
    for analysis, estimate in pairs:
        is_simple = analysis.estimand.is_lone and design_of(analysis, sample.rows.layout).is_independent
        if estimate not in known and is_simple and estimate.fits and (closed := estimate.fits[0].leave_one_out()):
            known[estimate] = closed
    for resampler in _resamplers(sample, [pair for pair in pairs if pair[1] not in known]):
        for estimate, influence in zip(resampler.estimates, resampler.leave_one_out(), strict=True):
            known[estimate] = influence, sample.rows
    return [known[estimate] for _, estimate in pairs]


def _resamplers(sample: Sample, pairs: Sequence[tuple[Analysis, Estimate]]) -> list[Resampler]:
    groups: dict[Hashable, list[tuple[Analysis, Estimate]]] = {}
    for analysis, estimate in pairs:
        groups.setdefault((analysis[DESIGN], analysis[RESAMPLES]), []).append((analysis, estimate))
    return [
        Resampler(sample, [analysis for analysis, _ in group], [estimate for _, estimate in group], _over_repeats)
        for group in groups.values()
    ]


def _over_repeats(sample: Sample, analyses: Sequence[Analysis], diagnose: bool | None = None) -> list[Estimate]:
    """With no `diagnose`, only the values are wanted."""
    splits = [[_one_split(sample, analysis, 0)] for analysis in analyses]
    if diagnose is not None:
        for analysis, [estimate] in zip(analyses, splits, strict=True):
            if method_of(analysis).describes_weights(analysis, diagnose):
                estimate.columns |= weighting_columns(estimate.fits, analysis.estimand.is_lone)
    for repeat in range(1, max(analysis[REPEATS] for analysis in analyses)):
        with released():
            other = sample.fresh()  # so that this split's fits can go when it is done
            for analysis, found in zip(analyses, splits, strict=True):
                if repeat < analysis[REPEATS]:
                    found.append(replace(_one_split(other, analysis, repeat), fits=()))
            del other
    return [_median(each) for each in splits]


def _one_split(sample: Sample, analysis: Analysis, repeat: int) -> Estimate:
    return method_of(analysis).estimate(sample.nuisances(analysis, repeat), analysis)


def _median(splits: Sequence[Estimate]) -> Estimate:
    """The spread between the splits is added to the variance (Chernozhukov and others, 2018)."""
    if len(splits) == 1:
        return splits[0]
    values = np.stack([split.value for split in splits])
    value, se = np.median(values, axis=0), None
    if splits[0].se is not None:
        errors = np.array([split.se for split in splits])
        se = np.sqrt(np.median(errors**2 + (values - value) ** 2, axis=0))
    return Estimate(value, Issues(*(split.issues for split in splits)), se, df=splits[0].df, columns=splits[0].columns)
