"""Expectations in the population that a data set is drawn from: after `keep`, in the limit of many rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs import selection
from simstudy_tmle.process.designs.sample_means import in_sample
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.integrate import SETS, integrate, is_rough, roughly
from simstudy_tmle.process.sampling import draw_whole

SIMULATED_ROWS = 2**18  # in each set, where there is no limit to integrate
ROWS_AT_ONCE = 2**16

# Given the process in the limit or as written, the expectations that are wanted of it.
Wanted = Callable[[Process], Sequence[Expectation]]


def population_means(process: Process, wanted: Wanted, seed: int) -> list[Array]:
    """Each expectation on each of the sets of `integrate`."""
    scheme = process.scheme
    if scheme and scheme.no_limit:
        return _simulated(process, wanted, seed)
    means = _integrated(process, wanted, seed)
    if not (scheme and scheme.other_limit):
        return means
    with roughly():
        first, second = (
            _integrated(each, wanted, seed) for each in (process, replace(process, variables=scheme.other_limit))
        )
    # One difference is a poor measure of an error, so it counts twice.
    swing = 2 * np.sqrt(SETS - 1) * np.resize([1.0, -1.0], SETS)
    return [
        sets + swing * np.nan_to_num(np.mean(one - other))
        for sets, one, other in zip(means, first, second, strict=True)
    ]


def _integrated(process: Process, wanted: Wanted, seed: int) -> list[Array]:
    scheme, expectations = process.scheme, wanted(process)
    if not (scheme and scheme.keeps and expectations):
        return integrate(expectations, seed)
    *totals, share = integrate(among_kept(process, expectations), seed)
    ratios = [total.mean() / share.mean() for total in totals]  # on each set to first order, as a share may be small
    return [ratio + (total - ratio * share) / share.mean() for ratio, total in zip(ratios, totals, strict=True)]


def among_kept(process: Process, expectations: Sequence[Expectation]) -> list[Expectation]:
    """Each times the condition of `keep`, and last the condition's own."""
    assert process.scheme
    times_condition = selection.among_kept(process.scheme.variables)
    products = [times_condition(each.written[:-1], each.written[-1].tree) for each in expectations]
    return [*products, times_condition([], Number(1.0))]


def before_keep(process: Process) -> Process:
    """The source population. Sample statistics stay those of the kept rows."""
    if not (process.scheme and process.scheme.keeps):
        return process
    if process.scheme.no_limit:
        raise InputError(f"over=source has no value, since {process.scheme.no_limit} of the kept rows")
    scheme = replace(process.scheme, variables=selection.without_keep(process.scheme.variables), kept_share=1.0)
    return Process(selection.without_keep(process.variables), process.layout, scheme)


def _simulated(process: Process, wanted: Wanted, seed: int) -> list[Array]:
    """From many data sets of the cell's size, so that clusters keep theirs. No replicate has their numbers."""
    scheme = process.scheme
    assert scheme
    if scheme.is_unsettled:
        raise InputError(f"{scheme.no_limit}, so the estimand needs over=sample or over=covariates")
    expectations, n = wanted(process.as_written), scheme.rows
    if not expectations:
        return []
    per_set = max(SIMULATED_ROWS // (32 if is_rough() else 1) // n, 1)
    numbers, at_once = 10**9 + np.arange(SETS * per_set), max(ROWS_AT_ONCE // n, 1)
    means = []
    for first in range(0, len(numbers), at_once):
        drawn = draw_whole(process, seed, n, numbers[first : first + at_once].tolist())
        means.append([in_sample(each, drawn) for each in expectations])
    return list(np.concatenate(means, axis=-1).reshape(len(expectations), SETS, per_set).mean(axis=-1))
