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
from simstudy_tmle.process.integration.integrate import integrate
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


def true_value(process: Process, estimand: Estimand, seed: int) -> Truth:
    with located(estimand.place), np.errstate(all="ignore"):
        sets, parts = _true_parts(process, parts_of(estimand), seed)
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
def _true_parts(process: Process, parts: tuple[Estimable, ...], seed: int) -> tuple[list[Array], tuple[TruePart, ...]]:
    """Each functional's value on each set of points, and all that is kept of it."""
    wanted = [part.expectations(process) for part in parts]
    integrals = iter(integrate([each for expectations in wanted for each in expectations], seed))
    found = [
        part.truth(process, seed, [next(integrals) for _ in expectations])
        for part, expectations in zip(parts, wanted, strict=True)
    ]
    return [sets for sets, _ in found], tuple(truth for _, truth in found)
