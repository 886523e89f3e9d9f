"""The truth of a cell: each estimand's true value, true influence function and efficiency bound."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from simstudy_tmle.core.arrays import Array, linear
from simstudy_tmle.core.errors import Place, Problem, Problems, StudyError, located
from simstudy_tmle.diagnostics.bound import Bound, efficiency_bound
from simstudy_tmle.diagnostics.truth import Truth, true_value
from simstudy_tmle.diagnostics.varying import truths_by_replicate, varies
from simstudy_tmle.estimation.functional import Estimable, TruePart, parts_of
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.study import Cell
from simstudy_tmle.process.integration.expectation import Conditional
from simstudy_tmle.process.oracle import Oracle, Underivable
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import draw_whole

Reference = dict[Estimand, Truth]
MOST_TIMES_UNASKED = 5  # past it, deriving takes seconds, for a bound that would take more


@lru_cache(maxsize=16)
def oracle_of(process: Process) -> Oracle:
    return Oracle(process)


def references_of(cells: Iterable[Cell]) -> list[Reference]:
    """Raises all that is wrong with a study and that only its truth can show."""
    problems, references = Problems(), []
    for cell in cells:
        with problems.at(Place()):
            references.append(reference_of(cell))
    problems.raise_any()
    return references


def reference_of(cell: Cell) -> Reference:
    """For the estimands of the cell's analyses."""
    estimands = dict.fromkeys(analysis.estimand for analysis in cell.analyses)
    truths = {estimand: _truth(cell, estimand) for estimand in estimands}
    _check_oracle_models(cell)
    return {estimand: _with_bound(cell, estimand, truth) for estimand, truth in truths.items()}


def _truth(cell: Cell, estimand: Estimand) -> Truth:
    with located(estimand.place):
        if not varies(cell.process, estimand):
            return true_value(cell.process, estimand, cell.seed)
    trial = draw_whole(cell.process, cell.seed, max(min(cell.n, 1000), cell.process.fewest_rows), [0])
    truths_by_replicate(cell.process, estimand, trial)  # for its errors
    return Truth(np.nan, np.nan, varies=True)


def _dependence(process: Process, estimand: Estimand) -> str | None:
    """Why an estimator's error is not, to first order, the mean of one function over independent rows."""
    scheme = process.scheme
    if {"sample", "covariates"} & set(estimand.over):
        return "the truth varies by replicate"
    if scheme is None:
        return None
    reasons = {
        "the rows share a draw": bool(scheme.shared),
        "the rows lie in clusters": scheme.has_clusters,
        "sample statistics make the rows depend on each other": scheme.has_statistics,
        "the rows are not drawn from the source population": scheme.keeps and "source" in estimand.over,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _with_bound(cell: Cell, estimand: Estimand, truth: Truth) -> Truth:
    if _dependence(cell.process, estimand):
        return replace(truth, obstacle=obstacle_of(cell, estimand))
    if len(truth.parts) == 1 and (variance := truth.parts[0].variance) is not None:
        [slope] = estimand.at([truth.parts[0].value])[1]
        return replace(truth, bound=Bound(float(slope) ** 2 * variance))
    is_wanted = bool(cell.decomposition or cell.empirical_influence)
    if not is_wanted and len(cell.process.layout.steps) > MOST_TIMES_UNASKED:
        return truth
    if obstacle := obstacle_of(cell, estimand):
        return replace(truth, obstacle=obstacle)
    derived = _true_functions(cell.process, estimand)
    if not is_wanted and not all(function.points for function in derived):
        return truth
    is_closed = not any(function.expectation.dimensions for function in derived)
    return replace(truth, bound=_bound(cell.process, estimand, truth.parts, is_closed, cell.seed))


def _true_functions(process: Process, estimand: Estimand) -> list[Conditional]:
    return [function for part in parts_of(estimand) for function in part.derive(oracle_of(process))]


def obstacle_of(cell: Cell, estimand: Estimand) -> str | None:
    """Why the true influence function cannot be derived. It is an error if the study asks for what needs it."""
    if not estimand.parts:
        return "a constant has no influence function"
    try:
        if dependence := _dependence(cell.process, estimand):
            raise Underivable(dependence)
        _true_functions(cell.process, estimand)
    except Underivable as error:
        message = f"the true influence function cannot be derived, because {error}"
        if cell.empirical_influence:
            raise StudyError(Problem(cell.empirical_influence, f"{message}; set empirical_influence: false")) from None
        if cell.decomposition and cell.decomposition.required:
            raise StudyError(Problem(cell.decomposition.place, f"{message}; set decomposition: false")) from None
        return message
    return None


def _check_oracle_models(cell: Cell) -> None:
    for analysis in cell.analyses:
        oracles = {
            need.key: model for need, models in analysis.by_need.items() for model in models if _is_oracle(model)
        }
        for part in parts_of(analysis.estimand):
            for role, need in part.needs.items():
                if model := oracles.get(need.key):
                    _derive(cell.process, part, role, model)


def _is_oracle(model: Model | None) -> bool:
    return model is not None and model.learner == "oracle"


def _derive(process: Process, part: Estimable, role: str, model: Model) -> None:
    with located(model.place):
        try:
            part.derive(oracle_of(process), [role])
        except Underivable as error:
            raise Underivable(f"the oracle {part.needs[role].key} model cannot be derived, because {error}") from None


def part_influence(process: Process, part: Estimable, truth: TruePart, rows: Rows) -> Array:
    """φ_0. Where it needs Sobol points, it has two independent values along the fold axis."""
    return rows.cached(
        ("true influence", part, truth), None, lambda: part.true_influence(oracle_of(process), truth, rows)
    )


def true_influence(process: Process, estimand: Estimand, truths: Sequence[TruePart], rows: Rows) -> Array:
    pairs = zip(parts_of(estimand), truths, strict=True)
    slopes = estimand.at([truth.value for truth in truths])[1]
    return linear(slopes, [part_influence(process, part, truth, rows) for part, truth in pairs])


@lru_cache(maxsize=256)
def _bound(process: Process, estimand: Estimand, truths: tuple[TruePart, ...], is_closed: bool, seed: int) -> Bound:
    regimes = dict.fromkeys(
        mean.regime for mean in estimand.means if mean.layout == process.layout and not mean.regime.shifts
    )
    return efficiency_bound(process, partial(true_influence, process, estimand, truths), is_closed, seed, list(regimes))
