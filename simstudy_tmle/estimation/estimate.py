"""An estimand's estimate from the fits of its parts, by the delta method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from simstudy_tmle.core.arrays import Array, linear
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.functional import Fitted
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand

# A separated fit stops within about 1e-10 of its limit, so a risk this close to 0 or 1 is that limit.
ZERO_RISK = 1e-8
ROUNDING = 1e-12
WEAK = 10  # a squared t statistic under which a denominator cannot be told from 0 (Staiger and Stock, 1997)


@dataclass(eq=False)
class Estimate:
    """One estimand in each replicate of a block. `value`, `se` and `limits` are on the log scale for a bare ratio.

    `fits` is what the diagnostics look into. `df` holds the degrees of freedom of a t interval, where they are not
    the design's. `limits` is an interval that does not follow from `se`. `columns` holds further result columns.
    """

    value: Array
    issues: Issues
    se: Array | None = None
    fits: Sequence[Fitted] = ()
    df: Array | None = None
    limits: tuple[Array, Array] | None = None
    columns: dict[str, Array] = field(default_factory=dict)
    make_fits: Callable[[], Sequence[Fitted]] | None = None  # where `fits` are needed by the decomposition alone
    has_fits: Array | None = None  # the replicates that have them, if not all do

    def usable(self) -> Array:
        """The values, with NaN for the replicates that failed."""
        values = np.where(np.isfinite(self.value), self.value, np.nan)
        values[list(self.issues.failed())] = np.nan
        return values


def combined(analysis: Analysis, fits: Sequence[Fitted]) -> Estimate:
    estimand, values = analysis.estimand, [fit.estimate for fit in fits]
    issues = Issues(*(fit.issues for fit in fits))
    _check_requirements(estimand, values, issues)
    value, slopes = estimand.at(values)
    estimate = Estimate(value.ravel(), issues, fits=fits)
    if analysis.se == "influence":
        for fit in fits:
            issues.rest_on(fit.influence_issues)
    elif analysis.se != "sandwich":
        return estimate

    rows = fits[0].rows
    design = design_of(analysis, rows.layout)
    if estimand.is_lone and design.is_independent and (closed := fits[0].closed_error()) is not None:
        estimate.se = closed
        return estimate
    terms = [fit.sandwich_terms if analysis.se == "sandwich" else fit.variance_terms for fit in fits]
    estimate.se = design.standard_error(linear(slopes, terms), rows)
    for requirement in estimand.requirements:
        if requirement.if_weak:
            size, slopes = estimand.at(values, requirement.tree)
            error = design.standard_error(linear(slopes, terms), rows)
            issues.warn(size.ravel() ** 2 < WEAK * error**2, requirement.if_weak)
    return estimate


def _check_requirements(estimand: Estimand, values: Sequence[Array], issues: Issues) -> None:
    for requirement in estimand.requirements:
        value, slopes = estimand.at(values, requirement.tree)
        margin = 0.0
        for part, slope, size in zip(estimand.parts, slopes, values, strict=True):
            margin = margin + np.abs(slope) * (ZERO_RISK if part.is_probability else ROUNDING * np.abs(size))
        failure = "is 0" if requirement.must_be == "not 0" else f"is not {requirement.must_be}"
        issues.fail(
            ~requirement.holds(value, margin),
            f"{requirement.who} is undefined: the fitted {requirement.subject} {failure}",
        )
