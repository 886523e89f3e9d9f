"""What `check` shows: a study's truths, overlap, variables, models, size and cost, before it is run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from simstudy_tmle.diagnostics.reference import Reference, oracle_of, references_of
from simstudy_tmle.estimation.laws import true_laws
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.model.study import Bounds, Cell, Mean, Study
from simstudy_tmle.process.oracle import Underivable
from simstudy_tmle.process.policy import policy_of
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import draw
from simstudy_tmle.runner.costs import expected_seconds
from simstudy_tmle.runner.plan import refits
from simstudy_tmle.runner.progress import duration

PREVIEW_ROWS = 20_000
MOST_PROCESSES, MOST_VARIABLES, MOST_TIMES = 6, 40, 4


def preview(study: Study) -> Iterator[str]:
    references = references_of(study.cells)
    yield f"{study.name} is valid." + (f" {study.title}" if study.title else "")
    distinct: dict[object, tuple[Cell, Reference]] = {}
    for cell, reference in zip(study.cells, references, strict=True):
        distinct.setdefault((cell.process, cell.estimands), (cell, reference))
    shown = list(distinct.values())
    for cell, reference in shown[:MOST_PROCESSES]:
        rows = draw(cell.process, cell.seed, PREVIEW_ROWS, [0])
        yield from ("", f"== {cell.label}")
        with np.errstate(all="ignore"):
            for section in (_truths(cell, reference), _overlap(cell, rows), _variables(rows), _models(cell)):
                yield from section
    if len(shown) > MOST_PROCESSES:
        yield from ("", f"... and {len(shown) - MOST_PROCESSES} more processes")
    with threadpool_limits(1):
        yield from _size(study, references, cpu_count())


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [header, *([f"{v:.6g}" if isinstance(v, float) else str(v) for v in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if rows:
        yield from ("", title)
        yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _rounded(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"


def _truths(cell: Cell, reference: Reference) -> Iterator[str]:
    rows = []
    for estimand, truth in zip(cell.estimands, reference.truths, strict=True):
        value, scale = (math.exp(truth.value), " (log scale)") if estimand.is_ratio else (truth.value, "")
        sd = _rounded(math.sqrt(max(truth.variance, 0) / cell.n))
        rows.append([estimand.label, float(value), f"{truth.error:.1g}", _rounded(truth.variance), sd + scale])
    yield from _table(
        "True values", ["estimand", "truth", "error", "efficiency bound", f"efficient SD at n = {cell.n}"], rows
    )
    if reference.obstacle:
        yield f"  No error terms and no bound: {reference.obstacle}."


def _overlap(cell: Cell, rows: Rows) -> Iterator[str]:
    table = []
    for mean in dict.fromkeys(
        Mean(mean.regime, mean.horizon) for estimand in cell.estimands for mean in estimand.means
    ):
        steps = rows.layout.steps[: mean.horizon]
        try:
            laws = true_laws(oracle_of(cell.process), mean.horizon)
        except Underivable:
            return
        weights = Weights(laws, policy_of(mean.regime, rows.layout), Bounds(on_fixed=True))
        clipped = weights.clipped(rows, mean.horizon).mean()
        observed = Weights(laws, weights.policy, Bounds()).carried(rows, mean.horizon - 1)
        effective = observed.sum() ** 2 / np.square(observed).sum() / observed.size
        label = mean.regime.name + (f" to time {steps[-1].time}" if len(rows.layout.steps) > 1 else "")
        table.append(
            [label, f"{(observed > 0).mean():.1%}", f"{effective:.1%}", _rounded(observed.max()), f"{clipped:.2%}"]
        )
    header = ["regime", "followers", "effective sample", "largest weight", "probability under 0.01"]
    yield from _table(f"Overlap, at the true probabilities in {PREVIEW_ROWS:,} rows", header, table)


def _variables(rows: Rows) -> Iterator[str]:
    table = []
    for name in rows.layout.columns[:MOST_VARIABLES]:
        values = rows[name][~np.isnan(rows[name])]
        summary = [values.mean(), values.std(), values.min(), values.max()] if values.size else [math.nan] * 4
        label = name + " (derived)" * (name in rows.layout.recipes)
        table.append([label, *map(_rounded, summary), f"{1 - values.size / PREVIEW_ROWS:.1%}"])
    yield from _table("Variables", ["name", "mean", "sd", "min", "max", "missing"], table)
    if (more := len(rows.layout.columns) - MOST_VARIABLES) > 0:
        yield f"  ... and {more} more"


def _models(cell: Cell) -> Iterator[str]:
    """The formulas that a reader cannot take from the file: the default ones, and all that may move with time."""
    steps = cell.process.layout.steps
    table = {
        (role, step.time if len(steps) > 1 else "-", f"{getattr(step, column) or 'Q'} ~ {member.formula.text}"): None
        for role, column in (("outcome", "outcome"), ("propensity", "treatment"), ("censoring", "censoring"))
        for analysis in cell.analyses
        for step, model in zip(steps[:MOST_TIMES], getattr(analysis, role), strict=False)
        for member in (model.members if model else ())
        if member.formula and (member.formula.takes_default or len(steps) > 1)
    }
    title = (
        "Default models"
        if len(steps) == 1
        else "Models" + f" of the first {MOST_TIMES} times" * (len(steps) > MOST_TIMES)
    )
    yield from _table(title, ["model", "time", "formula"], list(table))


def _size(study: Study, references: Sequence[Reference], jobs: int) -> Iterator[str]:
    cell = study.cells[0]
    scenarios, estimators = (len({getattr(each, key) for each in cell.analyses}) for key in ("scenario", "estimator"))
    counts = {
        "cell": len(study.cells),
        "scenario": scenarios,
        "estimator": estimators,
        "estimand": len(cell.estimands),
        "replicate": study.replicates,
    }
    yield ""
    yield (
        "Size: "
        + " x ".join(f"{count:,} {word}{'s' * (count != 1)}" for word, count in counts.items())
        + f" = {study.rows:,} rows"
    )
    largest = max(study.cells, key=lambda cell: cell.n)
    for analysis in (analysis for analysis in largest.analyses if refits(largest, analysis)):
        learners = ", ".join(sorted({model.learner for model in analysis.models})) or analysis.method
        cost = f"{refits(largest, analysis):,} refits of {learners} for each replicate at n = {largest.n}"
        yield f"  {analysis.scenario}, {analysis.estimator}: {cost}"
    seconds = expected_seconds(study, references)
    yield f"Expected run time: about {duration(seconds)} on one core" + (
        f", {duration(seconds / jobs)} on {jobs}" if jobs > 1 and seconds > 10 else ""
    )
