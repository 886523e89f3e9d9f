"""True values that differ between replicates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, located
from simstudy_tmle.estimation.functional import Estimable, parts_of
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs import selection
from simstudy_tmle.process.designs.population_means import among_kept, before_keep
from simstudy_tmle.process.designs.sample_means import GivenCovariates, GivenShared, in_sample
from simstudy_tmle.process.designs.source import Drawn

# A part's expectations in a block of data sets, each with the axes (replicate, half). Two halves differ by their error.
Means = Callable[[Drawn], Sequence[Array]]


def varies(process: Process, estimand: Estimand) -> bool:
    if {"sample", "covariates"} & set(estimand.over):
        return True
    if not (process.scheme and process.scheme.shared):
        return False
    for part in parts_of(estimand):
        expectations = part.expectations(process.as_written)
        read = {variable.name for each in expectations for variable in each.written}
        if not expectations or read.intersection(process.scheme.shared):
            return True
    return False


def truths_by_replicate(process: Process, estimand: Estimand, drawn: Drawn) -> tuple[Array, Array]:
    """Each replicate's true value, on the log scale for a bare ratio, and the error of its computation."""
    with located(estimand.place), np.errstate(all="ignore"):
        values = []
        for part, over in zip(parts_of(estimand), estimand.overs, strict=True):
            means = _means_of(process, part, over, drawn.source.shape[2])
            values.append(drawn.memo((part, over), lambda: _whole_and_halves(part, means(drawn))))  # noqa: B023
        whole, first, second = estimand.at(values)[0]
        return np.where(np.isfinite(whole), whole, np.nan), np.abs(first - second) / 2


def _whole_and_halves(part: Estimable, means: Sequence[Array]) -> Array:
    return part.of_integrals([np.stack([each.mean(axis=1), each[:, 0], each[:, -1]]) for each in means])


@lru_cache(maxsize=64)
def _means_of(process: Process, part: Estimable, over: str, n: int) -> Means:
    scheme = process.scheme
    if over == "sample":
        expectations = part.expectations(process.as_written)
        return lambda drawn: [in_sample(each, drawn)[:, None] for each in expectations]
    if over == "covariates":
        if obstacle := selection.obstacle(process):
            raise InputError(f"over=covariates has no value, because {obstacle}; use over=sample")
        conditionals = [GivenCovariates(process, each) for each in part.expectations(process.as_written)]
        return lambda drawn: [conditional(drawn) for conditional in conditionals]
    if scheme is None or not scheme.shared:
        raise InputError("the parts of an estimand must all be over the population, or all over a replicate's rows")
    if scheme.no_limit:
        raise InputError(f"{scheme.no_limit}, so the estimand needs over=sample or over=covariates")
    expectations = part.expectations(process)
    keeps = (before_keep(process) if over == "source" else process).scheme.keeps  # type: ignore[union-attr]
    wanted = among_kept(process, expectations) if keeps else expectations
    functions = [GivenShared(process, each, n) for each in wanted]

    def given_shared(drawn: Drawn) -> Sequence[Array]:
        means = [function(drawn) for function in functions]
        return [total / means[-1] for total in means[:-1]] if keeps else means

    return given_shared
