"""Matching on the propensity's logit or by Mahalanobis distance, without bias correction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy_tmle.core.arrays import Array, logit
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.comparisons import Comparison, observed, target_arms
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.methods.matching import neighbours
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import register
from simstudy_tmle.estimation.settings import INFERENCE, RESAMPLING, SPLITTING
from simstudy_tmle.learners.design import Encoder
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.model.settings import Choice, Quantity, Switch

DISTANCE = Choice("distance", "propensity", "What rows are matched on", ("propensity", "mahalanobis"))
NEIGHBOURS = Quantity("neighbours", 1, "Matches for each row", 1, 1000, whole=True)
REPLACE = Switch("replace", True, "Whether a row may be the match of several")
CALIPER = Quantity("caliper", "none", "The farthest match, in SDs of the propensity's logit", 0, 1e6)


class Matching(Comparison):
    name = "matching"
    title = "nearest-neighbour matching"
    other_names = {"psm": ""}
    settings = (*INFERENCE, *SPLITTING, DISTANCE, NEIGHBOURS, REPLACE, CALIPER)

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        if reason := super().refuses(analysis, layout):
            return reason
        if not analysis[REPLACE] and target_arms(analysis.estimand, layout) != (1,):
            return "matching without replacement serves the effect in the treated"
        models = analysis.models_of(Need.of("propensity", layout))
        if analysis[DISTANCE] == "mahalanobis" and any(model and not model.formula for model in models):
            return "the Mahalanobis distance needs a propensity model with a formula"
        return None

    def check(self, analysis: Analysis, layout: Layout) -> None:
        if not analysis[REPLACE] and analysis[NEIGHBOURS] > 1:
            raise InputError("matching without replacement makes pairs, so neighbours must be 1")
        if analysis[DISTANCE] == "mahalanobis" and analysis[CALIPER] != CALIPER.default:
            raise InputError("a caliper is in SDs of the propensity's logit, so it needs distance: propensity")

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "abadie_imbens" if analysis[REPLACE] else "paired"

    def notices(self, analysis: Analysis) -> Iterator[str]:
        if analysis.se in RESAMPLING:
            yield "resampling is not valid for nearest-neighbour matching (Abadie and Imbens, 2008)"

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        issues, arms = Issues(), target_arms(analysis.estimand, nuisances.layout)
        treated, outcomes = observed(nuisances, issues)
        logits = np.zeros(outcomes.shape)
        if analysis[DISTANCE] == "propensity" or not analysis[REPLACE]:
            logits = logit(np.clip(self.propensity(nuisances, analysis, issues), 1e-15, 1 - 1e-15))
        features = _features(nuisances, analysis, issues) if analysis[DISTANCE] == "mahalanobis" else None

        fewest = np.min([(treated != arm).sum(axis=1) for arm in arms], axis=0)
        issues.warn(fewest < analysis[NEIGHBOURS], "an arm has fewer rows than `neighbours`, so all are matches")
        values, errors = np.full((2, len(outcomes)), np.nan)
        for index in sorted(set(range(len(outcomes))) - issues.failed().keys()):
            points = None if features is None else _whitened(features[index])
            data = _DataSet(treated[index], outcomes[index], logits[index], points, _caliper(analysis, logits[index]))
            effects, errors[index] = (
                data.with_replacement(arms, analysis[NEIGHBOURS]) if analysis[REPLACE] else data.in_pairs()
            )
            why = "within the caliper" if np.isfinite(data.caliper) else "once the controls have run out"
            if not effects.size:
                issues.fail(index, f"no row has a match {why}")
                continue
            if effects.size < np.isin(treated[index], arms).sum():
                issues.warn(index, f"some rows have no match {why}, and are left out")
            values[index] = effects.mean()
        return Estimate(values, issues, errors)


def _caliper(analysis: Analysis, logits: Array) -> float:
    return np.inf if analysis[CALIPER] == CALIPER.default else analysis[CALIPER] * logits.std(ddof=1)


def _features(nuisances: Nuisances, analysis: Analysis, issues: Issues) -> Array:
    """The formula's centred columns, with the axes (replicate, column, row)."""
    [model] = analysis.models_of(Need.of("propensity", nuisances.layout))
    assert model and model.formula
    design = Encoder(model.formula, 0, nuisances.across).design(nuisances.across)
    if design.invalid is not None:
        issues.fail(design.invalid, "a term of the propensity model is not a finite number in some rows")
    return design.matrix[:, 0, 1:]


def _whitened(columns: Array) -> Array:
    """Points, with the axes (row, coordinate), whose plain distances are Mahalanobis's. Aliased columns drop out."""
    spreads = columns.std(axis=1, ddof=1)
    scaled = columns[spreads > 0] / spreads[spreads > 0, None]
    if not len(scaled):
        return np.zeros((columns.shape[1], 1))
    variances, axes = np.linalg.eigh(scaled @ scaled.T / (scaled.shape[1] - 1))
    return scaled.T @ (axes[:, variances > 1e-10] / np.sqrt(variances[variances > 1e-10]))


@dataclass
class _DataSet:
    """Each way of matching gives the effect of every target row that found a match, and the standard error."""

    treated: Array
    outcome: Array
    logit: Array
    points: Array | None
    caliper: float

    def with_replacement(self, arms: Sequence[int], count: int) -> tuple[Array, float]:
        """Abadie and Imbens's (2006) variance for the population effect, with one residual variance for all rows."""
        effects, within, reuse = [], 0.0, 0.0
        for arm in arms:
            own, others = self.treated == arm, self.treated != arm
            if self.points is None:
                matches = neighbours.on_a_line(
                    self.logit[own], self.logit[others], self.outcome[others], count, self.caliper
                )
            else:
                matches = neighbours.in_space(self.points[own], self.points[others], self.outcome[others], count)
            effects.append(((2 * arm - 1) * (self.outcome[own] - matches.mean))[matches.count > 0])
            within += matches.variance[matches.count > 0].sum()
            reuse += (matches.shares**2 - matches.squares + 2 * matches.shares * (len(arms) == 2)).sum()
        found = np.concatenate(effects)
        if found.size < 2:
            return found, np.nan
        spread = np.square(found - found.mean()).sum()
        return found, np.sqrt(spread + reuse * (spread + within) / (2 * found.size)) / found.size

    def in_pairs(self) -> tuple[Array, float]:
        """The treated choose in descending order of propensity."""
        choosers, controls = np.flatnonzero(self.treated), np.flatnonzero(~self.treated)
        choosers = choosers[np.argsort(-self.logit[choosers], kind="stable")]
        if self.points is None:
            chosen = neighbours.greedy_on_a_line(self.logit[choosers], self.logit[controls], self.caliper)
        else:
            chosen = neighbours.greedy_in_space(self.points[choosers], self.points[controls])
        effects = self.outcome[choosers[chosen >= 0]] - self.outcome[controls[chosen[chosen >= 0]]]
        return effects, effects.std(ddof=1) / np.sqrt(effects.size) if effects.size > 1 else np.nan


register(Matching())
