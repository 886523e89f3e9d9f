"""True values, with the standard errors of their computation."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array, linear
from simstudy_tmle.core.errors import InputError, located
from simstudy_tmle.diagnostics.bound import Bound
from simstudy_tmle.estimation.functional import Estimable, TruePart, parts_of
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs.population_means import before_keep, population_means
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.tally import error_of_sets

ROUNDING = 1e-12
ERRORS_AWAY = 5  # a value this close to a limit of its range, in standard errors, may be at it


@dataclass(frozen=True)
class Truth:
    """`value` and `error` are on the log scale for a bare ratio.

    `bound` is the variance of the efficient influence function. `obstacle` says why that function cannot be derived.
    """

    value: float
    error: float
    parts: tuple[TruePart, ...] = ()
    bound: Bound = field(default_factory=lambda: Bound(np.nan))
    obstacle: str | None = None
    varies: bool = False  # by replicate, so that it has no one value


def true_value(process: Process, estimand: Estimand, seed: int) -> Truth:
    with located(estimand.place), np.errstate(all="ignore"):
        sets, parts = _true_parts(process, parts_of(estimand), estimand.overs, seed)
        values = [part.value for part in parts]

        def with_error(tree: Node) -> tuple[float, float]:
            value, slopes = estimand.at(values, tree)
            return float(value), float(error_of_sets(linear(slopes, sets))) if parts else 0.0

        for requirement in estimand.requirements:
            value, error = with_error(requirement.tree)
            margin = ERRORS_AWAY * error + ROUNDING * max(map(abs, values))
            if not requirement.holds(value, margin):
                shown = f"{value:.4g}" if abs(value) > margin else "0"
                needs = "differ from 0" if requirement.must_be == "not 0" else f"be {requirement.must_be}"
                raise InputError(f"{requirement.who} needs the {requirement.subject} to {needs}, but it is {shown}")
        value, error = with_error(estimand.combine)
        if not np.isfinite(value + error):
            raise InputError("the estimand is not a finite number at the true values")
    return Truth(value, error, parts)


@lru_cache(maxsize=256)
def _true_parts(
    process: Process, parts: tuple[Estimable, ...], overs: tuple[str, ...], seed: int
) -> tuple[list[Array], tuple[TruePart, ...]]:
    """Each functional's value on each set of points, and all that is kept of it."""
    found: dict[int, tuple[Array, TruePart]] = {}
    for over in dict.fromkeys(overs):
        chosen = {index: part for index, part in enumerate(parts) if overs[index] == over}
        population = before_keep(process) if over == "source" else process
        found |= dict(zip(chosen, _in_population(population, list(chosen.values()), seed), strict=True))
    return [found[index][0] for index in range(len(parts))], tuple(found[index][1] for index in range(len(parts)))


def _in_population(process: Process, parts: list[Estimable], seed: int) -> list[tuple[Array, TruePart]]:
    counts: list[int] = []

    def wanted(process: Process) -> list[Expectation]:
        expectations = [part.expectations(process) for part in parts]
        counts[:] = map(len, expectations)
        return [each for of_part in expectations for each in of_part]

    integrals = iter(population_means(process, wanted, seed))
    pairs = zip(parts, counts, strict=True)
    return [part.truth(process, seed, [next(integrals) for _ in range(count)]) for part, count in pairs]
