"""What `check` shows: a study's truths, overlap, variables, models, size and cost, before it is run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from simstudy_tmle.core.errors import shorten
from simstudy_tmle.diagnostics.reference import Reference, oracle_of, references_of
from simstudy_tmle.estimation.influence import true_weights
from simstudy_tmle.estimation.weighting.laws import Bounds
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Need
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.process.oracle import Underivable
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import example_rows
from simstudy_tmle.reading.world.words import in_words
from simstudy_tmle.runner.costs import expected_seconds
from simstudy_tmle.runner.plan import refits
from simstudy_tmle.runner.progress import duration

PREVIEW_ROWS = 20_000
MOST_PROCESSES, MOST_VARIABLES, MOST_TIMES = 6, 40, 4


def preview(study: Study) -> Iterator[str]:
    references = references_of(study.cells)
    yield f"{study.name} is valid." + (f" {study.title}" if study.title else "")
    if sentences := in_words(study.data, asdict(study.data_file) if study.data_file else None):
        yield from ("", *sentences)
    distinct: dict[object, tuple[Cell, Reference]] = {}
    for cell, reference in zip(study.cells, references, strict=True):
        distinct.setdefault((cell.process, cell.estimands), (cell, reference))
    shown = list(distinct.values())
    for cell, reference in shown[:MOST_PROCESSES]:
        rows = example_rows(cell.process, PREVIEW_ROWS, cell.seed)
        yield from ("", f"== {cell.label}")
        if cell.solved:
            yield from ("", "Solved: " + ", ".join(f"{name} = {value:.8g}" for name, value in cell.solved.items()))
        if cell.process.scheme and cell.process.scheme.keeps:
            yield from (
                "",
                f"About {100 * cell.process.scheme.kept_share:.3g}% of the rows meet the condition of keep.",
            )
        with np.errstate(all="ignore"):
            for section in (
                _truths(cell, reference),
                _overlap(cell, rows),
                _variables(rows),
                _times(rows.layout),
                _models(cell),
            ):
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
    if math.isnan(value):
        return "-"
    return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"


def _truths(cell: Cell, reference: Reference) -> Iterator[str]:
    rows = []
    notes: dict[str, None] = {}
    for estimand in (estimand for estimand in cell.estimands if estimand in reference):
        truth, bound = reference[estimand], reference[estimand].bound
        value, scale = (math.exp(truth.value), " (log scale)") if estimand.is_ratio else (truth.value, "")
        variance = _rounded(bound.variance) + (f" ({bound.error:.1g})" if bound.error > 5e-4 * bound.variance else "")
        sd = _rounded(math.sqrt(max(bound.variance, 0) / cell.n))
        rows.append(
            [estimand.label, float(value), f"{truth.error:.1g}" if truth.error else "exact", variance, sd + scale]
        )
        if truth.varies:
            rows[-1][1:3] = "varies by replicate", "-"
        if truth.obstacle:
            notes[f"  No error terms and no bound: {truth.obstacle}."] = None
        if bound.note:
            notes[f"  The bound of {estimand.label}: {bound.note}."] = None
    header = ["estimand", "truth", "error", "efficiency bound", f"efficient SD at n = {cell.n}"]
    yield from _table("True values", header, rows)
    yield from notes


def _overlap(cell: Cell, rows: Rows) -> Iterator[str]:
    table = {}
    for mean in (mean.everyone() for estimand in cell.estimands for mean in estimand.means):
        steps, view = mean.layout.steps, rows.seen_as(mean.layout)
        label = mean.regime.name + (
            f" to time {steps[mean.horizon - 1].time}" if steps[0].time != steps[-1].time else ""
        )
        if label in table:
            continue
        try:
            weights = true_weights(oracle_of(cell.process), mean)
        except Underivable:
            return
        clipped = Weights(weights.laws, weights.policy, Bounds(0.01)).clipped(view, mean.horizon).mean()
        observed = weights.carried(view, mean.horizon - 1)
        effective = observed.sum() ** 2 / np.square(observed).sum() / observed.size
        table[label] = [f"{(observed > 0).mean():.1%}", f"{effective:.1%}", _rounded(observed.max()), f"{clipped:.2%}"]
    header = ["regime", "followers", "effective sample", "largest weight", "probability under 0.01"]
    title = f"Overlap, at the true probabilities in {PREVIEW_ROWS:,} rows"
    yield from _table(title, header, [[label, *cells] for label, cells in table.items()])


def _variables(rows: Rows) -> Iterator[str]:
    table = []
    for name in rows.layout.columns[:MOST_VARIABLES]:
        values = rows[name][~np.isnan(rows[name])]
        summary = [values.mean(), values.std(), values.min(), values.max()] if values.size else [math.nan] * 4
        if name in rows.layout.levels:
            summary = [math.nan] * 4
        elif rows.layout.is_private:  # an extreme is one person's value
            summary[2:] = math.nan, math.nan
        label = name + " (derived)" * (name in rows.layout.recipes) + " (text)" * (name in rows.layout.levels)
        table.append([label, *map(_rounded, summary), f"{1 - values.size / rows.shape[2]:.1%}"])
    yield from _table("Variables", ["name", "mean", "sd", "min", "max", "missing"], table)
    if (more := len(rows.layout.columns) - MOST_VARIABLES) > 0:
        yield f"  ... and {more} more"


def _models(cell: Cell) -> Iterator[str]:
    """The formulas that a reader cannot take from the file: the default ones, and all that may move with time."""
    table: dict[tuple[object, ...], None] = {}
    for need, models in (pair for analysis in cell.analyses for pair in analysis.by_need.items()):
        steps = need.layout.steps
        is_as_written = len(steps) == 1 and need == Need.of(need.role, need.layout)
        for step, model in zip(steps[:MOST_TIMES], models, strict=False):
            columns = {"propensity": step.treatment, "censoring": step.censoring, "participation": step.participation}
            response = columns.get(need.role) or (step.outcome if need.is_probability is None else None) or "Q"
            if need.by_arm:  # an instrument's regressions, of the treatment and of the outcome
                response = cell.process.layout.treatments[0] if need.key == "propensity" else step.outcome or "Q"
            members = model.members if model else ()
            for member in members:
                if member.formula and (member.formula.takes_default or not is_as_written):
                    table[need.key, step.time if len(steps) > 1 else "-", f"{response} ~ {member.formula.text}"] = None
    steps = cell.process.layout.steps
    title = "Default and adapted models" if len(steps) == 1 else "Models"
    if len(steps) > MOST_TIMES:
        title += f" of the first {MOST_TIMES} times"
    yield from _table(title, ["model", "time", "formula"], list(table))


def _times(layout: Layout) -> Iterator[str]:
    """Shown where they are not simply those of the treatments."""
    if len(layout.steps) > 1 and not all(step.treatment for step in layout.steps):
        rows: list[list[object]] = []
        earlier: tuple[str, ...] = ()
        for step in layout.steps[: 2 * MOST_TIMES]:
            new = shorten(", ".join(name for name in step.past if name not in earlier), 50)
            rows.append(
                [step.time, new or "-", *(name or "-" for name in (step.treatment, step.censoring, step.outcome))]
            )
            earlier = step.known
        yield from _table("Times", ["time", "new covariates", "treatment", "censoring", "outcome"], rows)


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
    if study.until:
        yield f"  That is the most: a pilot of {study.until.pilot:,} replicates sets each cell's number."
    largest = max(study.cells, key=lambda cell: cell.n)
    for analysis in {
        (each.scenario, each.estimator): each for each in largest.analyses if refits(largest, each)
    }.values():
        learners = ", ".join(sorted({model.learner for model in analysis.models})) or analysis.method
        cost = f"{refits(largest, analysis):,} refits of {learners} for each replicate at n = {largest.n}"
        yield f"  {analysis.scenario}, {analysis.estimator}: {cost}"
    seconds = expected_seconds(study, references)
    yield f"Expected run time: about {duration(seconds)} on one core" + (
        f", {duration(seconds / jobs)} on {jobs}" if jobs > 1 and seconds > 10 else ""
    )
