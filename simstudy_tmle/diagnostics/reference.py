"""The truth of a cell: its true values, its true functions and its reference populations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import Place, Problem, Problems, StudyError, located
from simstudy_tmle.diagnostics.bound import efficiency_bound
from simstudy_tmle.estimation.influence import true_functions
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.study import Cell, Estimand, Mean
from simstudy_tmle.process import contrasts, population
from simstudy_tmle.process.integration.expectation import Conditional
from simstudy_tmle.process.oracle import Oracle, Underivable
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.truth import Truth, true_value


@dataclass(frozen=True)
class Reference:
    """`obstacle` says why the true influence function cannot be derived, if it cannot."""

    truths: tuple[Truth, ...]
    obstacle: str | None


@lru_cache(maxsize=16)
def oracle_of(process: Process) -> Oracle:
    return Oracle(process)


quadrature_of = lru_cache(maxsize=2)(population.quadrature)
records_of = lru_cache(maxsize=1)(population.records)


def references_of(cells: Iterable[Cell]) -> list[Reference]:
    """Raises all that is wrong with a study and that only its truth can show."""
    problems, references = Problems(), []
    for cell in cells:
        with problems.at(Place()):
            references.append(reference_of(cell))
    problems.raise_any()
    return references


def reference_of(cell: Cell) -> Reference:
    truths = [true_value(cell.process, estimand, cell.seed) for estimand in cell.estimands]
    _check_oracle_models(cell)
    wanted = bool(cell.decomposition or cell.empirical_influence)
    if not wanted and len(cell.process.layout.steps) > 5:  # deriving takes seconds, for a bound that would take more
        return Reference(tuple(truths), None)
    if obstacle := obstacle_of(cell):
        return Reference(tuple(truths), obstacle)
    derived = _true_functions(cell)
    closed = not any(function.expectation.dimensions for function in derived)
    if wanted or all(function.points for function in derived):
        truths = [
            replace(truth, variance=_bound(cell.process, estimand, truth.means, truth.treated_share, closed, cell.seed))
            if estimand.means
            else truth
            for estimand, truth in zip(cell.estimands, truths, strict=True)
        ]
    return Reference(tuple(truths), None)


def _true_functions(cell: Cell) -> list[Conditional]:
    oracle = oracle_of(cell.process)
    return [function for estimand in cell.estimands for mean in estimand.means for function in oracle.derive(mean)]


def obstacle_of(cell: Cell) -> str | None:
    """Why the true influence function cannot be derived. It is an error if the study asks for what needs it."""
    try:
        _true_functions(cell)
    except Underivable as error:
        message = f"the true influence function cannot be derived, because {error}"
        if cell.empirical_influence:
            raise StudyError(Problem(cell.empirical_influence, f"{message}; set empirical_influence: false")) from None
        if cell.decomposition and cell.decomposition.required:
            raise StudyError(Problem(cell.decomposition.place, f"{message}; set decomposition: false")) from None
        return message
    return None


def _check_oracle_models(cell: Cell) -> None:
    oracle, means = oracle_of(cell.process), {mean for estimand in cell.estimands for mean in estimand.means}
    for analysis in cell.analyses:
        for role in ("outcome", "propensity", "censoring"):
            for index, model in enumerate(getattr(analysis, role)):
                if model and model.learner == "oracle":
                    with located(model.place):
                        _derive(oracle, role, index, means)


def _derive(oracle: Oracle, role: str, index: int, means: set[Mean]) -> None:
    try:
        if role != "outcome":
            (oracle.treatment if role == "propensity" else oracle.censoring)(index)
        for mean in (mean for mean in means if role == "outcome" and index < mean.horizon):
            oracle.regression(mean, index)
    except Underivable as error:
        raise Underivable(f"the oracle {role} model cannot be derived, because {error}") from None


def true_influence(
    process: Process, estimand: Estimand, means: tuple[float, ...], treated_share: float, rows: Rows
) -> Array:
    """φ_0 of a causal estimand. Where it needs Sobol points, it has two independent values along the fold axis."""

    def of_mean(index: int) -> Array:
        mean, value = estimand.means[index], means[index]
        functions = true_functions(oracle_of(process), mean, treated_share, halves=True)
        return rows.cached(("true influence", mean, value), None, lambda: functions.influence(rows, value))

    return contrasts.linear(contrasts.gradient(estimand.kind, means), [of_mean(index) for index in range(len(means))])


@lru_cache(maxsize=256)
def _bound(
    process: Process, estimand: Estimand, means: tuple[float, ...], share: float, closed: bool, seed: int
) -> float:
    influence, regimes = partial(true_influence, process, estimand, means, share), [m.regime for m in estimand.means]
    return efficiency_bound(process, influence, closed, seed, regimes).variance
