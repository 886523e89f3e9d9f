"""One row of performance measures for each setting, estimator and estimand."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from simstudy_tmle.core.columns import RESERVED, free_name
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.reporting.summary.causes import causes
from simstudy_tmle.reporting.summary.diagnostics import diagnostics, extras
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.groups import Groups
from simstudy_tmle.reporting.summary.performance import performance
from simstudy_tmle.reporting.summary.rows import FrameRows, StoredRows
from simstudy_tmle.reporting.summary.sharp import sharp

REQUIRED = ("estimator", "replicate", "truth", "estimate")
LIMITS = ("ci_lower", "ci_upper")


def summarize(
    rows: pd.DataFrame,
    by: str | Sequence[str] | None = None,
    level: float | None = None,
    reference: object = None,
    complete: bool = False,
) -> pd.DataFrame:
    """Performance measures with Monte Carlo errors, for any frame of estimator, replicate, truth, estimate and se.

    Args:
        rows: one row per replicate and estimator. A row with no estimate counts as failed. Where the truth varies
            by replicate, every measure is of estimate − truth.
        by: the columns that define a setting; by default `n`, a study's other grid keys and `scenario`, where
            present. Estimators and estimands are always kept apart.
        level: the confidence level; by default that of the `level` column, or 0.95. Stored intervals (`ci_lower`
            and `ci_upper`) are used, unless the `level` column or their width shows that they have another level.
        reference: the estimator against which `relative_precision` is measured; by default the first.
        complete: also count rows that have no `se` as failed, as R's rsimsum drops them.

    Example:
        >>> table = st.summarize(results.replicates, level=0.9)
    """
    _check_columns(rows)
    if level is not None and not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
    if complete and "se" not in rows:
        raise InputError("complete=True needs the column 'se'")
    source = FrameRows(rows)
    _check_values(source)
    keys = _keys(source.names, by)
    groups = Groups(source, keys)
    _check_truths(rows, keys, len(groups))
    return summarize_groups(groups, level, reference, complete)


def summarize_groups(
    groups: Groups, level: float | None = None, reference: object = None, complete: bool = False
) -> pd.DataFrame:
    reference = _reference(groups, reference)
    # Groups with no value, or only one, have undefined statistics, which are meant to come out as NaN.
    with np.errstate(all="ignore"):
        estimates = Estimates(groups, level, complete)
        failed = groups.count(estimates.failed)
        columns = {
            "truth": estimates.stated_truth,
            "truth_error": estimates.truth_error,
            "replicates": groups.sizes - failed,
            "failed": failed,
            "warned": groups.count(groups.equals("status", "warning") & ~estimates.failed),
            **performance(estimates, reference),
            **diagnostics(estimates),
            "level": estimates.level,
            "scale": np.where(estimates.is_ratio, "log", "identity"),
        }
        newer = {"null": estimates.stated_null} | sharp(estimates, columns) | extras(estimates)
        newer |= causes(estimates, columns | newer)
    newer = {name: columns.pop(name) for name in list(columns) if name.startswith("nonlinear_term")} | newer
    # As keys, the first three only repeat themselves.
    if clashes := [key for key in groups.keys if key in columns and key not in ("truth", "level", "scale")]:
        raise InputError(f"'{clashes[0]}' cannot be a key, since the summary has a measure of that name; rename it")
    columns |= {free_name(name, groups.keys.columns): values for name, values in newer.items()}
    return pd.DataFrame({**{key: groups.keys[key] for key in groups.keys}, **columns})


def _reference(groups: Groups, reference: object) -> object:
    estimators = groups.keys["estimator"].unique().tolist()
    if reference is not None and reference not in estimators:
        raise InputError(unknown("reference estimator", str(reference), map(str, estimators)))
    return estimators[0] if reference is None else reference


def _keys(names: list[str], by: str | Sequence[str] | None) -> list[str]:
    if by is not None:
        keys = [by] if isinstance(by, str) else list(by)
    elif names[0] == "n" and "scenario" in names and names.index("scenario") < min(map(names.index, REQUIRED)):
        keys = names[: names.index("scenario") + 1]
    else:
        keys = [name for name in ("n", "variant", "scenario") if name in names]
    for key in keys:
        if key not in names:
            raise InputError(unknown("column", str(key), map(str, names)))
        if key in ("replicate", "estimate", "se"):
            raise InputError(f"`by` names the columns that define a setting, and '{key}' is not one")
    return list(dict.fromkeys([*keys, "estimator", *(["estimand"] if "estimand" in names else [])]))


def _check_columns(rows: pd.DataFrame) -> None:
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"summarize needs a pandas DataFrame, not {type(rows).__name__}")
    if rows.columns.has_duplicates:
        raise InputError(f"the column '{rows.columns[rows.columns.duplicated()][0]}' occurs twice")
    needed = (*REQUIRED, *(LIMITS if any(name in rows for name in LIMITS) else ["se"]))
    if missing := [name for name in needed if name not in rows]:
        raise InputError(f"the rows lack the column{'s' * (len(missing) > 1)} {', '.join(missing)}")
    if rows.empty:
        raise InputError("there are no rows to summarise")
    for name in ("estimator", "replicate"):
        if rows[name].isna().any():
            raise InputError(f"the column '{name}' has missing values")
    if "scale" in rows and not rows["scale"].isin(["identity", "log"]).all():
        raise InputError("the column 'scale' must hold 'identity' or 'log'")


def _check_truths(rows: pd.DataFrame, keys: list[str], settings: int) -> None:
    """A truth may vary by replicate. One that goes with another column shows settings that `by` has not told apart."""

    def distinct(*names: str) -> int:
        return len(rows.drop_duplicates([*keys, *names]))

    if (truths := distinct("truth")) == settings:
        return
    for name in rows:
        is_label = name not in (*RESERVED, *keys) and not str(name).endswith(("_by_time", "_error"))
        if is_label and distinct(name) == truths == distinct(name, "truth") and truths <= len(rows) / 2:
            raise InputError(f"'truth' is not the same for all values of '{name}'; name that column in `by`")


def _check_values(rows: StoredRows) -> None:
    estimate, truth, se, level, lower, upper = map(rows.numbers, ("estimate", "truth", "se", "level", *LIMITS))
    faults = {
        "an infinite estimate (make it NaN to count it as failed)": np.isinf(estimate),
        "an infinite truth": np.isinf(truth),
        "a negative se": se < 0,
        "a level that is not between 0 and 1": (level <= 0) | (level >= 1),
        "ci_lower above ci_upper": lower > upper,
        "scale 'log' and an estimate, truth or limit that is not a ratio above 0": rows.equals("scale", "log")
        & ((estimate <= 0) | (truth <= 0) | (lower < 0)),
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"the row at position {where.argmax()} has {fault}")
