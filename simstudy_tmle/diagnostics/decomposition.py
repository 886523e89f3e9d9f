"""Each replicate's error in four terms.

ψ̂ − ψ_0  =  P_n φ_0  +  (P_n − P_0)(φ̂ − φ_0)  +  (ψ̂ − ψ_0 + P_0 φ̂)  +  (−P_n φ̂)
            linear_term   interaction               remainder            plugin_bias

An estimate that comes from no fitted influence function gets the first, and the rest as `nonlinear_term`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, linear, row_mean, total
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.diagnostics.held_out import held_out_fits, is_flexible
from simstudy_tmle.diagnostics.reference import oracle_of, true_influence
from simstudy_tmle.diagnostics.surveys import take_surveys
from simstudy_tmle.diagnostics.truth import Truth
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.functional import Fitted, Survey, Totals, parts_of
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.rows import Rows

Case = tuple[Analysis, Truth, Estimate]


def decompose(cell: Cell, rows: Rows, cases: Sequence[Case]) -> list[dict[str, Array]]:
    """The terms of each estimate. Where they are blank for a reason of their own, `terms_note` gives it."""
    columns: dict[int, dict[str, Array]] = {}
    for deals in (False, True):
        chosen = {index: case for index, case in enumerate(cases) if is_flexible(case[0]) == deals}
        columns |= zip(chosen, _decompose(cell, rows, list(chosen.values()), deals), strict=True)
    return [columns[index] for index in range(len(cases))]


def _decompose(cell: Cell, rows: Rows, cases: Sequence[Case], deals: bool) -> list[dict[str, Array]]:
    oracle, decomposition = oracle_of(cell.process), cell.decomposition
    assert decomposition
    surveys: dict[Fitted, list[Survey]] = {}
    held_out: dict[Estimate, Sequence[Fitted]] = {}
    for analysis, truth, estimate in cases:
        if estimate.make_fits:
            estimate.fits = estimate.make_fits()
        if not is_explained(estimate):
            continue
        held_out[estimate] = held_out_fits(analysis, estimate)
        for fits in filter(None, (estimate.fits, held_out[estimate])):
            for fit, part, true in zip(fits, parts_of(analysis.estimand), truth.parts, strict=True):
                if fit not in surveys:
                    surveys[fit] = part.surveys(fit, oracle, true, decomposition)
    totals = take_surveys(surveys, cell.seed, deals)
    return [_Case(cell, rows, *case, held_out.get(case[2], ())).columns(totals) for case in cases]


def is_explained(estimate: Estimate) -> bool:
    return bool(estimate.fits) and all(fit.has_terms for fit in estimate.fits)


@dataclass
class _Case:
    cell: Cell
    rows: Rows
    analysis: Analysis
    truth: Truth
    estimate: Estimate
    held_out: Sequence[Fitted]

    def columns(self, totals: Mapping[Fitted, Totals]) -> dict[str, Array]:
        columns, error = self._linear(), self.estimate.value - self.truth.value
        rest = error - columns["linear_term"]
        trouble = Issues()
        if not is_explained(self.estimate):
            columns["nonlinear_term"] = rest
            trouble.fail(~np.isfinite(rest), "a true function is not finite")
            return _blanked(columns, list(columns), trouble)

        fits, has_fits = self.estimate.fits, self.estimate.has_fits
        terms = self._others(totals, error, columns["linear_term"]) | _nuisance_errors([totals[fit] for fit in fits])
        if self.held_out:
            terms["held_out_term"] = self._held_out_mean(totals) - columns["linear_term"]
        trouble.sources += [issues for fit in fits for issues in (fit.issues, fit.influence_issues)]
        trouble.fail(~np.isfinite(terms["interaction"]), "a weight or a true function is not finite")
        if has_fits is None:
            return _blanked(columns | terms, [*columns, *terms], trouble)
        columns = _blanked(columns | terms, list(terms), trouble)
        columns["terms_note"][~has_fits] = None
        return columns | {"nonlinear_term": np.where(np.isnan(columns["interaction"]), rest, np.nan)}

    def _linear(self) -> dict[str, Array]:
        estimand, process, truths = self.analysis.estimand, self.cell.process, self.truth.parts

        def compute() -> dict[str, Array]:
            true = true_influence(process, estimand, truths, self.rows)
            error = np.zeros(len(true))
            if true.shape[1] > 1:
                error = np.linalg.norm(true[:, 0] - true[:, 1], axis=-1) / (2 * true.shape[-1])
            return {"linear_term": true.mean(axis=(1, 2)), "linear_term_error": error}

        return dict(self.rows.cached(("linear term", estimand), (), compute))

    def _held_out_mean(self, totals: Mapping[Fitted, Totals]) -> Array:
        """(P_n − P_0) φ̂. The slopes are those at the truth, since fitted ones depend on the rows."""
        estimand, truths, oracle = self.analysis.estimand, self.truth.parts, oracle_of(self.cell.process)
        gaps = [
            fit.influence_mean.ravel()
            - part.population_mean(fit, oracle, true, totals[fit], self.cell.seed)[:, 0].mean(axis=-1)
            for fit, part, true in zip(self.held_out, parts_of(estimand), truths, strict=True)
        ]
        return linear(estimand.at([true.value for true in truths])[1], gaps)

    def _others(self, totals: Mapping[Fitted, Totals], error: Array, linear_term: Array) -> dict[str, Array]:
        estimand, fits, oracle = self.analysis.estimand, self.estimate.fits, oracle_of(self.cell.process)
        value, slopes = estimand.at([fit.estimate for fit in fits])
        recentred = value.ravel() - self.estimate.value  # φ̂ is centred at the estimate, which a plugin's fits are not
        sample_mean = linear(slopes, [fit.influence_mean for fit in fits]).ravel() + recentred

        by_count: dict[int, Array] = {}  # populations with as many sets share their points
        for fit, part, true, slope in zip(fits, parts_of(estimand), self.truth.parts, slopes, strict=True):
            sets = slope * part.population_mean(fit, oracle, true, totals[fit], self.cell.seed)
            by_count[sets.shape[-1]] = by_count.get(sets.shape[-1], 0.0) + sets[:, 0]
        population_mean = total(sets.mean(axis=-1) for sets in by_count.values()) + recentred
        terms = {
            "interaction": sample_mean - linear_term - population_mean,
            "remainder": error + population_mean,
            "plugin_bias": -sample_mean,
            "reference_error": np.sqrt(total(error_of_sets(sets) ** 2 for sets in by_count.values())),
        }
        if any("correction" in totals[fit] for fit in fits):
            left = [_correction_left(fit, totals[fit]) for fit in fits]
            terms["remainder_left"] = terms["remainder"] + linear(slopes, left).ravel()
        return terms


def _correction_left(fit: Fitted, totals: Totals) -> Any:
    """(P_n − P_0) of what a method takes off the influence function."""
    if "correction" not in totals:
        return 0.0
    return row_mean(fit.influence - fit.variance_terms) - row_mean(totals["correction"][:, None])


def _nuisance_errors(totals: Sequence[Totals]) -> dict[str, Array]:
    errors = {}
    for name in ("outcome", "propensity"):
        if having := [each for each in totals if name in each]:
            squares = total(each[name].sum(axis=-1) for each in having)
            errors[f"{name}_error"] = np.sqrt(squares / total(each[f"{name} mass"].sum(axis=-1) for each in having))
    return errors


def _blanked(columns: dict[str, Array], names: Sequence[str], trouble: Issues) -> dict[str, Array]:
    notes = np.full(len(columns["linear_term"]), None, dtype=object)
    if failed := trouble.failed():
        notes[list(failed)] = list(failed.values())
        is_blank = np.isin(np.arange(len(notes)), list(failed))
        columns |= {name: np.where(is_blank, np.nan, columns[name]) for name in names}
    return columns | {"terms_note": notes}
