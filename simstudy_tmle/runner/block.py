"""Computing a block: a pure function of a cell, some of its analyses and some replicate numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array, normal_quantile
from simstudy_tmle.core.errors import StudyError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.diagnostics.decomposition import decompose
from simstudy_tmle.diagnostics.empirical import influence_columns
from simstudy_tmle.diagnostics.reference import Reference, oracle_of
from simstudy_tmle.estimation.analyse import analyse, leave_one_out
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.learners.one_by_one import RAISING
from simstudy_tmle.model.study import Analysis, Cell, Estimand
from simstudy_tmle.process.sampling import draw
from simstudy_tmle.process.truth import Truth

# The columns of one estimand's rows. Those that nothing fills are left out.
Columns = dict[str, Array]


def compute_block(
    cell: Cell, reference: Reference, analyses: Sequence[Analysis], replicates: range
) -> list[list[Columns]]:
    """For each analysis, the columns of each estimand."""
    rows = draw(cell.process, cell.seed, cell.n, replicates)
    try:
        with np.errstate(all="ignore"):
            estimates = _estimate(cell, reference, analyses, Sample(rows, oracle_of(cell.process)))
    except StudyError:
        raise
    except Exception as error:
        if RAISING.get():
            raise
        return _isolate(cell, reference, analyses, replicates, error)
    return [_columns(cell, reference, *pair, replicates) for pair in zip(analyses, estimates, strict=True)]


def _estimate(cell: Cell, reference: Reference, analyses: Sequence[Analysis], sample: Sample) -> list[list[Estimate]]:
    decomposes = bool(cell.decomposition and not reference.obstacle)
    estimates = [analyse(sample, analysis, cell.estimands, decomposes) for analysis in analyses]
    cases = [list(zip(cell.estimands, reference.truths, each, strict=True)) for each in estimates]
    if decomposes:
        decompose(
            cell,
            sample.rows,
            [case for a, each in zip(analyses, cases, strict=True) for case in each if a.method != "naive"],
        )
    for analysis, each in zip(analyses, cases, strict=True) if cell.empirical_influence else ():
        leave_one_out(sample, analysis, cell.estimands, [estimate for *_, estimate in each])
        for case in each:
            case[2].columns |= influence_columns(cell, sample.rows, *case)
    return estimates


def _isolate(
    cell: Cell, reference: Reference, analyses: Sequence[Analysis], replicates: range, error: Exception
) -> list[list[Columns]]:
    """Narrow an exception down to the analysis and the replicate that raise it."""
    if len(analyses) > 1:
        return [compute_block(cell, reference, [analysis], replicates)[0] for analysis in analyses]
    if len(replicates) == 1:
        return [failed_columns(cell, reference, analyses[0], replicates, f"{type(error).__name__}: {error}")]
    singles = [compute_block(cell, reference, analyses, range(number, number + 1))[0] for number in replicates]
    return [[concatenate(parts) for parts in zip(*singles, strict=True)]]


def failed_columns(
    cell: Cell, reference: Reference, analysis: Analysis, replicates: range, message: str
) -> list[Columns]:
    issues = Issues()
    issues.fail(np.ones(len(replicates), bool), message)
    failure = Estimate(np.full(len(replicates), np.nan), issues)
    return _columns(cell, reference, analysis, [failure] * len(cell.estimands), replicates)


def _columns(
    cell: Cell, reference: Reference, analysis: Analysis, estimates: list[Estimate], replicates: range
) -> list[Columns]:
    return [
        {"replicate": np.array(replicates), **estimate_columns(estimate, estimand, analysis)}
        | {name: np.full(len(replicates), value) for name, value in _truth_columns(truth, estimand, cell.n).items()}
        for estimand, truth, estimate in zip(cell.estimands, reference.truths, estimates, strict=True)
    ]


def _truth_columns(truth: Truth, estimand: Estimand, n: int) -> dict[str, float]:
    value = np.exp(truth.value) if estimand.is_ratio else truth.value
    error = truth.error * (value if estimand.is_ratio else 1.0)
    return {"truth": value, "truth_error": error, "efficient_sd": np.sqrt(max(truth.variance, 0.0) / n)}


def estimate_columns(estimate: Estimate, estimand: Estimand, analysis: Analysis) -> Columns:
    """The columns that need no truth. Every blank estimate or standard error has a message."""
    issues, size = estimate.issues, len(estimate.value)
    issues.fail(~np.isfinite(estimate.value), "the estimate is not a finite number")
    se = np.full(size, np.nan) if estimate.se is None else np.where(np.isfinite(estimate.se), estimate.se, np.nan)
    if analysis.se not in (None, "own"):
        issues.warn(np.isnan(se), "the standard error is not a finite number")
    status, message = np.full(size, "ok", dtype=object), np.full(size, "", dtype=object)
    for word, found in (("warning", issues.warned()), ("failed", failed := issues.failed())):
        status[list(found)], message[list(found)] = word, list(found.values())
    reach = normal_quantile(analysis.level) * se
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = {"estimate": estimate.value, "ci_lower": estimate.value - reach, "ci_upper": estimate.value + reach}
        numbers = {name: np.exp(values) if estimand.is_ratio else values for name, values in scaled.items()}
    columns = {
        name: np.array(values, dtype=float) for name, values in (numbers | {"se": se} | estimate.columns).items()
    }
    for values in columns.values() if failed else ():
        values[list(failed)] = np.nan
    return columns | {"status": status, "message": message}


def constant_columns(estimand: Estimand, analysis: Analysis) -> dict[str, object]:
    """What the study says of a row, so that it need not be stored with it."""
    labels = {"scenario": analysis.scenario, "estimator": analysis.estimator, "estimand": estimand.label}
    scale = "log" if estimand.is_ratio else "identity"
    return labels | {
        "scale": scale,
        "se_method": analysis.se or "none",
        "method": analysis.method,
        "level": analysis.level,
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
