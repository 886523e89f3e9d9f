"""A user's data frame and question to a layout, estimands and analyses. What could be misread is refused by name."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.core.limits import LIMITS
from simstudy_tmle.estimands.question import Examples
from simstudy_tmle.language.nodes import names
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.process.rows import Rows, within_trial
from simstudy_tmle.process.streams import Streams
from simstudy_tmle.reading.file.document import Document, plain
from simstudy_tmle.reading.file.schema import QuestionSpec
from simstudy_tmle.reading.file.validation import validate
from simstudy_tmle.reading.loading import whole_number
from simstudy_tmle.reading.question.analyses import AnalysisReader
from simstudy_tmle.reading.question.column_order import in_time_order
from simstudy_tmle.reading.question.estimands import read_estimands
from simstudy_tmle.reading.question.roles import BEFORE_TREATMENT, OF_DESIGN, TIMED, Roles
from simstudy_tmle.reading.world.columns import coded
from simstudy_tmle.reading.world.process import distributions


@dataclass(frozen=True)
class DataQuestion:
    """`rows` have the random numbers of a study's first replicate. `folds` holds each column of folds, from 0."""

    rows: Rows
    folds: dict[str, Array]
    analyses: list[Analysis]


def read_question(frame: Any, keys: Mapping[str, Any]) -> DataQuestion:
    frame = _checked(frame)
    document, problems = Document(plain(keys)), Problems()
    spec = validate(QuestionSpec, document, problems)
    seed = whole_number(spec.seed, "seed", 0, document, problems)
    settings = (spec.analysis, *spec.scenarios.values(), *spec.estimators.values())
    fold_columns = tuple(each.folds for each in settings if "folds" in each.model_fields_set and each.folds in frame)
    scope = Scope({"n": len(frame)}, distributions=distributions())
    roles = Roles.read(spec.roles, replace(scope, columns=list(frame)), document, problems)
    roles.check([name for name in frame if name not in fold_columns], scope, problems)
    problems.raise_any()
    layout = roles.layout(
        in_time_order([name for name in frame if name not in (*fold_columns, *roles["hidden"])], roles, spec), ()
    )
    columns, levels = _coded(frame, layout)
    layout = roles.with_text(layout, levels)
    columns = _blanked(columns, layout)
    for name in (name for role in (*TIMED, *BEFORE_TREATMENT, *OF_DESIGN) for name in roles[role]):
        _check_column(name, frame, columns, layout)
    layout = roles.with_kinds(layout, columns, {}, problems)
    problems.raise_any()
    scope = replace(scope, columns=layout.columns, levels=levels, refused=dict.fromkeys(roles["hidden"], "is hidden"))
    n = len(frame)
    rows = Rows(
        layout, {name: values[None, None] for name, values in columns.items()}, (1, 1, n), [Streams(seed, n, 1)]
    )
    estimands = read_estimands(spec, Examples(rows), layout, scope, document, problems)
    reader = AnalysisReader(document, layout, scope, estimands, problems, fold_columns)
    analyses = reader.read(spec)
    for model in (model for analysis in analyses for model in analysis.models if model.learner == "oracle"):
        problems.add(model.place, "oracle needs a process to derive from; with data, use {known: ...}")
    problems.raise_any()
    for name in _used(estimands, analyses):
        _check_column(name, frame, columns, layout)
        if len(levels.get(name, ())) > LIMITS["levels of a factor"]:
            raise InputError(
                f"the column '{name}' holds text with {len(levels[name]):,} levels, too many for a factor; leave it "
                "out with roles.covariates"
            )
    _check_order(layout, roles, analyses)
    for notice in dict.fromkeys([*reader.notices, *_taken_as_baseline(list(frame), layout, roles, analyses)]):
        warnings.warn(notice, stacklevel=3)
    return DataQuestion(rows, {name: _folds(frame[name]) for name in fold_columns}, analyses)


def _checked(frame: Any) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"estimate takes a pandas DataFrame, not {type(frame).__name__}")
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(f"the column '{frame.columns[frame.columns.duplicated()][0]}' occurs twice")
    if len(frame) < 2:
        raise InputError("the data frame needs at least two rows")
    return frame


def _coded(frame: pd.DataFrame, layout: Layout) -> tuple[dict[str, Array], dict[str, tuple[str, ...]]]:
    """The values, and the levels of text. A column that is neither is blank, and an error only where it is used."""
    columns, levels = {name: np.full(len(frame), np.nan) for name in layout.columns}, {}
    for name in layout.columns:
        with suppress(InputError):
            columns[name], found = coded(frame[name], are_labels=name in (layout.cluster, *layout.strata))
            if found is not None:
                levels[name] = found
    return columns, levels


def _stopped_before(name: str, columns: Mapping[str, Array], layout: Layout) -> Array:
    stops = [
        stop for stop in layout.columns[: layout.columns.index(name)] if stop in (*layout.censoring, *layout.events)
    ]
    stopped = [np.zeros(len(columns[name]), bool), *(columns[stop] == 1 for stop in stops)]
    if layout.participation and name in layout.of_trial:
        stopped.append(columns[layout.participation] == 0)
    return np.any(stopped, axis=0)


def _blanked(columns: dict[str, Array], layout: Layout) -> dict[str, Array]:
    """Whatever stands after censoring or an event is not data."""
    stopped: Any = False
    columns = within_trial(columns, layout)
    for name in layout.columns:
        columns[name] = np.where(stopped, np.nan, columns[name])
        if name in (*layout.censoring, *layout.events):
            stopped = stopped | (columns[name] == 1)
    return columns


def _used(estimands: list[Estimand], analyses: list[Analysis]) -> list[str]:
    """The columns that a model, a regime or an estimand reads."""
    models = [model for analysis in analyses for model in analysis.nuisance_models]
    used = {name for estimand in estimands for part in estimand.parts for name in part.columns}
    used |= {name for model in models if model.known for name in names(model.known)}
    return sorted(used | {name for model in models if model.formula for name in model.formula.columns})


def _check_column(name: str, frame: pd.DataFrame, columns: Mapping[str, Array], layout: Layout) -> None:
    if name not in layout.levels:
        coded(frame[name])  # for its error
    if missing := int((~np.isfinite(columns[name]) & ~_stopped_before(name, columns, layout)).sum()):
        _check_censoring_code(name, frame, columns, layout)
        is_outcome = any(name == each.outcome for each in layout.steps)
        advice = (
            "flag them with 1 in an earlier column that has the role censoring" if is_outcome else "impute or drop them"
        )
        raise InputError(f"the column '{name}' has {missing} missing or infinite value(s); {advice}")


def _check_censoring_code(name: str, frame: pd.DataFrame, columns: Mapping[str, Array], layout: Layout) -> None:
    is_seen = frame[name].notna().to_numpy()
    for flag in (flag for flag in layout.censoring if layout.columns.index(flag) < layout.columns.index(name)):
        if is_seen[columns[flag] == 1].any() and not is_seen[columns[flag] == 0].any():
            raise InputError(
                f"'{name}' is missing wherever '{flag}' is 0, so '{flag}' seems to be coded 1 for observed; a "
                f"censoring column is 1 for censored, so use 1 - {flag}"
            )


def _uses_defaults(analyses: list[Analysis]) -> bool:
    return any(model.formula and model.formula.takes_default for each in analyses for model in each.nuisance_models)


def _taken_as_baseline(written: list[str], layout: Layout, roles: Roles, analyses: list[Analysis]) -> list[str]:
    """A notice, since nothing but its place could tell that a column is a mediator or another outcome."""
    if len(layout.treatments) != 1 or "covariates" in roles.columns or not _uses_defaults(analyses):
        return []
    later = [name for name in written[written.index(layout.treatments[0]) :] if name in layout.steps[0].past]
    if not later:
        return []
    return [
        f"the default models adjust for {', '.join(later[:8])}{', ...' * (len(later) > 8)}, to the right of the "
        "treatment; if one of these came after it in time, list the true covariates in roles.covariates"
    ]


def _check_order(layout: Layout, roles: Roles, analyses: list[Analysis]) -> None:
    """A column that counts as later than the last treatment is in no default model, which may not be meant."""
    if not layout.steps or not any(analysis.by_need for analysis in analyses):
        return
    timed = {name for role in (*TIMED, *BEFORE_TREATMENT, "cluster") for name in roles[role]}
    responses = [names(mean.response) for each in analyses for mean in each.estimand.means if mean.response]
    timed |= {name for columns in responses if len(columns) == 1 for name in columns}
    late = [name for name in layout.columns if name not in (*layout.steps[-1].history, *timed, "fold")]
    if "covariates" in roles.columns:
        late = [name for name in late if name in roles["covariates"]]
    elif not _uses_defaults(analyses):
        return
    if late:
        last = layout.steps[-1]
        raise InputError(
            f"time order is read from the order of the columns, and {', '.join(late[:5])} come(s) after "
            f"'{last.treatment or last.censoring or last.outcome}'; move covariates before it, or list them in "
            "roles.covariates and leave the later columns out of that list"
        )


def _folds(column: pd.Series) -> Array:
    codes, levels = pd.factorize(column, sort=True)
    if (codes < 0).any() or len(levels) < 2:
        raise InputError(f"the column of folds, '{column.name}', needs at least two values and none missing")
    return codes
