"""One data set at a time: drawing it, replaying its analysis, and analysing a user's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from simstudy_tmle.core.columns import LABELS, NEEDS_TRUTH
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where, chosen_values, selected
from simstudy_tmle.diagnostics.reference import reference_of
from simstudy_tmle.estimation.analyse import analyse
from simstudy_tmle.estimation.own import data_frame
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.learners.one_by_one import RAISING
from simstudy_tmle.model.study import Analysis, Cell, Estimand, Study
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import cross_fitting_folds, draw
from simstudy_tmle.process.streams import Streams
from simstudy_tmle.reading.frames import read_question
from simstudy_tmle.runner.block import Columns, compute_block, estimate_columns
from simstudy_tmle.runner.store.gather import labelled, schema
from simstudy_tmle.runner.store.parts import to_table

if TYPE_CHECKING:
    import pandas as pd


def select(study: Study, where: Where) -> list[Cell]:
    """The cells that match, each with only the analyses that do."""
    first = study.cells[0]
    values = {key: [cell.keys[key] for cell in study.cells] for key in study.grid_keys}
    values |= {key: [getattr(each, key) for each in first.analyses] for key in ("scenario", "estimator")}
    chosen = values | chosen_values(where, values | {"estimand": [each.label for each in first.estimands]})

    def matching(analyses: Sequence[Analysis]) -> tuple[Analysis, ...]:
        return tuple(a for a in analyses if a.scenario in chosen["scenario"] and a.estimator in chosen["estimator"])

    cells = [cell for cell in study.cells if all(value in chosen[key] for key, value in cell.keys.items())]
    if not cells:
        raise InputError("no cell of the grid has these values together")
    return [replace(cell, analyses=matching(cell.analyses)) for cell in cells]


def _check_replicate(replicate: int) -> None:
    if not isinstance(replicate, int | np.integer) or replicate < 1:
        raise InputError(f"replicates are counted from 1, so there is no replicate {replicate}")


def sample_frame(cell: Cell, replicate: int) -> pd.DataFrame:
    _check_replicate(replicate)
    rows = draw(cell.process, cell.seed, cell.n, [int(replicate)])
    frame = data_frame(rows, 0)
    if folds := next((analysis.folds for analysis in cell.analyses if analysis.folds != 1), None):
        name = "fold"
        while name in frame:
            name += "_"
        frame[name] = cross_fitting_folds(rows, int(folds))[0, 0]
    return frame


def _table(
    keys: Mapping[str, Any], estimands: Sequence[Estimand], analysis: Analysis, columns: Sequence[Columns]
) -> pa.Table:
    return labelled(to_table(columns), keys, estimands, analysis, schema(keys))


def replay_rows(study: Study, replicate: int, where: Where) -> pd.DataFrame:
    """The replicate's rows, computed in this process. An exception is raised, not turned into a failed row."""
    _check_replicate(replicate)
    if replicate > study.replicates:
        raise InputError(f"the study has {study.replicates:,} replicates, so there is no replicate {replicate}")
    tables, token = [], RAISING.set(True)
    try:
        for cell in select(study, where):
            block = compute_block(cell, reference_of(cell), cell.analyses, range(replicate, replicate + 1))
            tables += [_table(cell.keys, cell.estimands, *pair) for pair in zip(cell.analyses, block, strict=True)]
    finally:
        RAISING.reset(token)
    frame = pa.concat_tables(tables).to_pandas()
    return selected(frame, [*study.grid_keys, *LABELS], where)


def estimate_rows(frame: Any, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A data frame is a block of one, with the random numbers of a study's first replicate."""
    question = read_question(frame, keys)
    n, columns = len(frame), {name: values[None, None] for name, values in question.columns.items()}
    rows = Rows(question.layout, columns, (1, 1, n), [Streams(question.seed, n, 1)])

    def split(folds: Any, repeat: int) -> tuple[np.ndarray, int]:
        if isinstance(folds, str):
            return question.folds[folds][None, None], int(question.folds[folds].max()) + 1
        return cross_fitting_folds(rows, folds, repeat), folds

    sample, tables = Sample(rows, None, split), []
    for analysis in question.analyses:
        with np.errstate(all="ignore"):
            estimates = zip(analyse(sample, analysis, question.estimands), question.estimands, strict=True)
            tables.append(
                _table(
                    {"n": n}, question.estimands, analysis, [estimate_columns(*pair, analysis) for pair in estimates]
                )
            )
    return pa.concat_tables(tables).drop_columns(["replicate", *NEEDS_TRUTH]).to_pandas()
