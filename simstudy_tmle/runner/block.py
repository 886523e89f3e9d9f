"""Computing a block: a pure function of a cell, some of its analyses and some replicate numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import RunError, StudyError
from simstudy_tmle.core.guard import RAISING, stop_on_machine_trouble
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.diagnostics.confounding import is_confounded
from simstudy_tmle.diagnostics.decomposition import Case, decompose
from simstudy_tmle.diagnostics.empirical import influence_columns
from simstudy_tmle.diagnostics.reference import Reference, oracle_of
from simstudy_tmle.diagnostics.varying import truths_by_replicate
from simstudy_tmle.estimation.analyse import analyse, leave_one_out
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.intervals import Columns, estimate_columns
from simstudy_tmle.estimation.registry import method_of
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell
from simstudy_tmle.process.designs.source import Drawn
from simstudy_tmle.process.sampling import draw_whole, observed


def compute_block(cell: Cell, reference: Reference, analyses: Sequence[Analysis], replicates: range) -> list[Columns]:
    """The columns of each analysis."""
    drawn: Drawn | None = draw_whole(cell.process, cell.seed, cell.n, replicates)
    assert drawn
    rows = observed(cell.process, drawn)
    if not any(reference[analysis.estimand].varies for analysis in analyses):
        drawn = None  # its hidden variables can go
    try:
        with np.errstate(all="ignore"):
            found = _estimate(cell, reference, analyses, Sample(rows, oracle_of(cell.process)))
    except (StudyError, RunError, MemoryError):
        raise
    except Exception as error:
        if RAISING.get():
            raise
        stop_on_machine_trouble(error, cell.label)
        return _isolate(cell, reference, analyses, replicates, error)
    return [_with_truth(cell, reference, *pair, replicates, drawn) for pair in zip(analyses, found, strict=True)]


def _estimate(cell: Cell, reference: Reference, analyses: Sequence[Analysis], sample: Sample) -> list[Columns]:
    truths = [reference[analysis.estimand] for analysis in analyses]
    estimates = analyse(sample, analyses, diagnose=bool(cell.decomposition))
    if cell.empirical_influence:
        _add_empirical_influence(cell, sample, list(zip(analyses, truths, estimates, strict=True)))
    # Statuses and messages are fixed here, so that nothing which happens on a population can reach them.
    found = [estimate_columns(estimate, analysis) for analysis, estimate in zip(analyses, estimates, strict=True)]
    if cell.decomposition:
        cases = enumerate(zip(analyses, truths, estimates, strict=True))
        chosen = {i: case for i, case in cases if method_of(case[0]).is_decomposed and not case[1].obstacle}
        for index, terms in zip(chosen, decompose(cell, sample.rows, list(chosen.values())), strict=True):
            failed = found[index]["status"] == "failed"
            for name, values in terms.items():
                found[index][name] = np.where(failed, np.nan, values) if failed.any() else values
    return found


def _add_empirical_influence(cell: Cell, sample: Sample, cases: Sequence[Case]) -> None:
    cases = [case for case in cases if not case[1].obstacle]
    empirical = leave_one_out(sample, [(analysis, estimate) for analysis, _, estimate in cases])
    for (analysis, truth, estimate), (values, rows) in zip(cases, empirical, strict=True):
        estimate.columns |= influence_columns(cell.process, analysis.estimand, truth, values, rows)


def _isolate(
    cell: Cell, reference: Reference, analyses: Sequence[Analysis], replicates: range, error: Exception
) -> list[Columns]:
    """Narrow an exception down to the analysis and the replicate that raise it, and to its terms if they do."""
    if len(analyses) > 1:
        return [compute_block(cell, reference, [analysis], replicates)[0] for analysis in analyses]
    if len(replicates) > 1:
        singles = [compute_block(cell, reference, analyses, range(number, number + 1))[0] for number in replicates]
        return [concatenate(singles)]
    message = f"{type(error).__name__}: {error}"
    if not cell.decomposition:
        return [failed_columns(cell, reference, analyses[0], replicates, message)]
    [columns] = compute_block(replace(cell, decomposition=None), reference, analyses, replicates)
    if columns["status"][0] != "failed":
        columns["terms_note"] = np.array([message], dtype=object)
    return [columns]


def failed_columns(cell: Cell, reference: Reference, analysis: Analysis, replicates: range, message: str) -> Columns:
    issues = Issues()
    issues.fail(np.ones(len(replicates), bool), message)
    columns = estimate_columns(Estimate(np.full(len(replicates), np.nan), issues), analysis)
    return _with_truth(cell, reference, analysis, columns, replicates)


def _with_truth(
    cell: Cell,
    reference: Reference,
    analysis: Analysis,
    columns: Columns,
    replicates: range,
    drawn: Drawn | None = None,
) -> Columns:
    truth = reference[analysis.estimand]
    value: Any = truth.value
    error: Any = truth.error
    if truth.varies and drawn:
        value, error = truths_by_replicate(cell.process, analysis.estimand, drawn)
        columns = _failed_where(np.isnan(value), columns, "this replicate's truth is not a finite number")
    if analysis.estimand.is_ratio:
        value, error = np.exp(value), np.exp(value) * error
    sd = np.sqrt(max(truth.bound.variance, 0.0) / cell.n) if np.isfinite(truth.bound.variance) else np.nan
    sd_error = truth.bound.error / (2 * cell.n * sd) if sd else 0.0
    constants = {"truth": value, "truth_error": error, "efficient_sd": sd, "efficient_sd_error": sd_error}
    if is_confounded(cell.process, analysis.estimand):
        constants["confounded"] = 1.0
    known = {name: np.full(len(replicates), constant) for name, constant in constants.items()}
    return {"replicate": np.array(replicates)} | columns | known


def _failed_where(fails: Array, columns: Columns, message: str) -> Columns:
    fails = fails & (columns["status"] != "failed")
    if not fails.any():
        return columns
    blanked = {
        name: np.where(fails, np.nan, values) if values.dtype == float else values for name, values in columns.items()
    }
    return blanked | {
        name: np.where(fails, text, columns[name]) for name, text in (("status", "failed"), ("message", message))
    }


def concatenate(parts: Sequence[Columns]) -> Columns:
    """A column that some parts lack is blank in them."""
    if len(parts) == 1:
        return parts[0]
    shapes = {name: values.shape[1:] for part in parts for name, values in part.items()}
    return {
        name: np.concatenate(
            [part[name] if name in part else np.full((len(part["status"]), *shape), np.nan) for part in parts]
        )
        for name, shape in shapes.items()
    }
