"""One data set at a time: drawing it, replaying its analysis, and analysing a user's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from simstudy_tmle.core.columns import LABELS
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.guard import RAISING
from simstudy_tmle.core.selection import Where, chosen_values
from simstudy_tmle.diagnostics.reference import reference_of
from simstudy_tmle.estimation.analyse import analyse
from simstudy_tmle.estimation.inference.designs import SamplingDesign, design_of
from simstudy_tmle.estimation.inference.intervals import Columns, estimate_columns
from simstudy_tmle.estimation.methods.own.fits import data_frame
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.process.sampling import draw
from simstudy_tmle.reading.frames import read_question
from simstudy_tmle.runner.block import compute_block
from simstudy_tmle.runner.store.gather import extras_of, labelled, schema, value_columns
from simstudy_tmle.runner.store.parts import to_table

if TYPE_CHECKING:
    import pandas as pd


MUCH_CLIPPED = 0.05


def select(study: Study, where: Where) -> list[Cell]:
    """The cells that match, each with only the analyses that do."""
    values = {key: [cell.keys[key] for cell in study.cells] for key in study.grid_keys}
    values |= {key: [_labels(each)[key] for cell in study.cells for each in cell.analyses] for key in LABELS}
    chosen = {key: set(each) for key, each in (values | chosen_values(where, values)).items()}

    def matching(analyses: Sequence[Analysis]) -> tuple[Analysis, ...]:
        return tuple(each for each in analyses if all(label in chosen[key] for key, label in _labels(each).items()))

    cells = [cell for cell in study.cells if all(value in chosen[key] for key, value in cell.keys.items())]
    if not any(matching(cell.analyses) for cell in cells):
        raise InputError("no cell of the grid has these values together")
    return [replace(cell, analyses=matching(cell.analyses)) for cell in cells]


def _labels(analysis: Analysis) -> dict[str, str]:
    return dict(zip(LABELS, (analysis.scenario, analysis.estimator, analysis.estimand.label), strict=True))


def _check_replicate(replicate: int) -> None:
    if not isinstance(replicate, int | np.integer) or replicate < 1:
        raise InputError(f"replicates are counted from 1, so there is no replicate {replicate}")


def sample_frame(cell: Cell, replicate: int) -> pd.DataFrame:
    _check_replicate(replicate)
    rows = draw(cell.process, cell.seed, cell.n, [int(replicate)])
    frame = data_frame(rows, 0)
    if split := next((analysis for analysis in cell.analyses if analysis.folds != 1), None):
        name = "fold"
        while name in frame:
            name += "_"
        frame[name] = design_of(split, rows.layout).folds(rows, int(split.folds), 0)[0, 0]
    return frame


def _table(keys: Mapping[str, Any], analyses: Sequence[Analysis], found: Sequence[Columns]) -> pa.Table:
    whole = schema(keys, extras_of(name for columns in found for name in columns))
    pairs = zip(analyses, found, strict=True)
    return pa.concat_tables(labelled(to_table(columns), keys, analysis, whole) for analysis, columns in pairs)


def replay_rows(study: Study, replicate: int, where: Where) -> pd.DataFrame:
    """The replicate's rows, computed in this process. An exception is raised, not turned into a failed row."""
    _check_replicate(replicate)
    if replicate > study.replicates:
        raise InputError(f"the study has {study.replicates:,} replicates, so there is no replicate {replicate}")
    tables, token = [], RAISING.set(True)
    try:
        for cell in (cell for cell in select(study, where) if cell.analyses):
            block = compute_block(cell, reference_of(cell), cell.analyses, range(replicate, replicate + 1))
            tables.append(_table(cell.keys, cell.analyses, block))
    finally:
        RAISING.reset(token)
    return pa.concat_tables(tables, promote_options="default").to_pandas()


def estimate_rows(frame: Any, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A data frame is a block of one, with the random numbers of a study's first replicate."""
    question = read_question(frame, keys)
    rows, analyses = question.rows, question.analyses

    def split(design: SamplingDesign, folds: Any, repeat: int) -> tuple[np.ndarray, int]:
        if isinstance(folds, str):
            return question.folds[folds][None, None], int(question.folds[folds].max()) + 1
        return design.folds(rows, folds, repeat), folds

    with np.errstate(all="ignore"):
        estimates = analyse(Sample(rows, None, split), analyses)
    found = [estimate_columns(estimate, analysis) for analysis, estimate in zip(analyses, estimates, strict=True)]
    for columns in found:
        _warn_of_clipping(columns)
    of_truth = [column.name for column in value_columns() if column.needs_truth]
    return _table({"n": len(frame)}, analyses, found).drop_columns(["replicate", *of_truth]).to_pandas()


def _warn_of_clipping(columns: Columns) -> None:
    """A study's tables mark this. One estimate has only its message."""
    if (share := columns.get("clipped_share", [0.0])[0]) > MUCH_CLIPPED:
        message = (
            f"the weights of {share:.0%} of the rows are clipped, so overlap is poor and the estimate may be biased"
        )
        columns["status"][0], columns["message"][0] = (
            "warning",
            "; ".join(filter(None, (columns["message"][0], message))),
        )
