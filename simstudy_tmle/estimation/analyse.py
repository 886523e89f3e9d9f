"""One analysis of a block: repeated splits, and standard errors by resampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memory import released
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.point import point_estimates
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.estimation.weighting_checks import weighting_columns
from simstudy_tmle.model.sizes import block_size
from simstudy_tmle.model.study import Analysis, Estimand


def analyse(
    sample: Sample, analysis: Analysis, estimands: Sequence[Estimand], diagnose: bool = False
) -> list[Estimate]:
    """`diagnose` says that the decomposition will follow, so that gcomp fits the propensity anyway."""
    estimates = _over_repeats(
        sample, analysis, estimands, partial(weighting_columns, analysis=analysis, diagnose=diagnose)
    )
    if analysis.se == "bootstrap":
        _bootstrap(sample, analysis, estimands, estimates)
    elif analysis.se == "jackknife":
        leave_one_out(sample, analysis, estimands, estimates)
        for estimate in estimates:
            assert estimate.leave_one_out is not None
            estimate.se = estimate.leave_one_out.std(axis=-1, ddof=1).ravel() / np.sqrt(sample.rows.shape[2])
    return estimates


def _over_repeats(
    sample: Sample,
    analysis: Analysis,
    estimands: Sequence[Estimand],
    describe: Callable[[Estimate, Estimand], dict[str, Array]] = lambda *_: {},
) -> list[Estimate]:
    first = point_estimates(sample, analysis, estimands, 0)
    for estimate, estimand in zip(first, estimands, strict=True):
        estimate.columns |= describe(estimate, estimand)
    if analysis.repeats == 1:
        return first
    repeats = [first]
    for repeat in range(1, analysis.repeats):
        with released():
            repeats.append(_another_split(sample, analysis, estimands, repeat))
    return [_median(each) for each in zip(*repeats, strict=True)]


def _another_split(sample: Sample, analysis: Analysis, estimands: Sequence[Estimand], repeat: int) -> list[Estimate]:
    """On a sample of its own, so that its fits can go when it is done."""
    other = Sample(sample.rows.fresh(), sample.oracle, sample.split)
    return [replace(estimate, fits=()) for estimate in point_estimates(other, analysis, estimands, repeat)]


def _median(splits: Sequence[Estimate]) -> Estimate:
    values = np.stack([split.value for split in splits])
    value, se = np.median(values, axis=0), None
    if splits[0].se is not None:
        errors = np.array([split.se for split in splits])
        se = np.sqrt(np.median(errors**2 + (values - value) ** 2, axis=0))
    return Estimate(value, Issues(*(split.issues for split in splits)), se, columns=splits[0].columns)


def _refits(
    sample: Sample,
    analysis: Analysis,
    estimands: Sequence[Estimand],
    replicate: int,
    count: int,
    choose: Callable[[Array], Array],
) -> Array:
    """The estimates, with the axes (estimand, resample), on the rows that `choose` gives for each resample's number."""
    bare, rows = replace(analysis, se=None), sample.rows
    stride = block_size(rows.shape[2], len(rows.columns), rows.layout, [analysis])
    parts = []
    for start in range(0, count, stride):
        with released():
            chosen = choose(np.arange(start, min(start + stride, count)))
            parts.append([each.usable() for each in _over_repeats(sample.resample(replicate, chosen), bare, estimands)])
    return np.concatenate(parts, axis=1)


def _worth_refitting(estimates: Sequence[Estimate]) -> list[int]:
    return np.flatnonzero(np.any([~np.isnan(estimate.usable()) for estimate in estimates], axis=0)).tolist()


def _bootstrap(
    sample: Sample, analysis: Analysis, estimands: Sequence[Estimand], estimates: Sequence[Estimate]
) -> None:
    (replicates, _, n), count = sample.rows.shape, analysis.resamples
    errors = np.full((len(estimates), replicates), np.nan)
    for replicate in _worth_refitting(estimates):
        generator = np.random.default_rng(sample.rows.streams[replicate].seed("bootstrap"))
        choose = partial(_with_replacement, generator, n)
        for index, values in enumerate(_refits(sample, analysis, estimands, replicate, count, choose)):
            if failed := int(np.isnan(values).sum()):
                estimates[index].issues.warn(replicate, "some bootstrap resamples failed, and are left out")
            if count - failed >= max(count / 2, 2):
                errors[index, replicate] = np.nanstd(values, ddof=1)
    for estimate, se in zip(estimates, errors, strict=True):
        estimate.se = se


def _with_replacement(generator: np.random.Generator, n: int, resamples: Array) -> Array:
    return (generator.random((len(resamples), n)) * n).astype(np.intp)


def leave_one_out(
    sample: Sample, analysis: Analysis, estimands: Sequence[Estimand], estimates: Sequence[Estimate]
) -> None:
    """Give each estimate its empirical influence, (n − 1)(ψ̂ − ψ̂ without row j), unless it has it."""
    if estimates[0].leave_one_out is not None:
        return
    if estimates[0].plug_in:
        for estimate in estimates:
            estimate.leave_one_out = estimate.plug_in.empirical_influence() if estimate.plug_in else None
        return
    replicates, _, n = sample.rows.shape
    without, kept = np.full((len(estimates), replicates, 1, n), np.nan), np.arange(n - 1)
    for replicate in _worth_refitting(estimates):
        without[:, replicate, 0] = _refits(
            sample, analysis, estimands, replicate, n, lambda j: kept + (kept >= j[:, None])
        )
    for estimate, values in zip(estimates, without, strict=True):
        estimate.issues.warn(np.isnan(values), "a leave-one-out estimate failed")
        estimate.leave_one_out = (n - 1) * (estimate.value[:, None, None] - values)
