"""What a study's tables say: which keys and measures appear where, the caption and the footnotes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy_tmle.core.columns import MEASURES
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.reporting.summary.marks import SUSPECT, marks, marks_among
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.layout import (
    NOTES,
    SHARES,
    TYPE_ONE,
    USUAL,
    Look,
    Table,
    arrange,
    title,
    truth_text,
)
from simstudy_tmle.reporting.tables.rounding import label

Names = str | Sequence[str] | None


def chosen(kind: str, names: Names, choices: Sequence[str]) -> list[str]:
    """Names given as a list, as text with commas, or both."""
    parts = [names] if isinstance(names, str) else list(names or ())
    found = [name.strip() for part in parts for name in str(part).split(",") if name.strip()]
    for name in found:
        if name not in choices:
            raise InputError(unknown(kind, name, choices))
    return list(dict.fromkeys(found))


def varying_keys(results: Summarised) -> list[str]:
    """From the slowest to the fastest in a table, so that the estimators of one setting stand together."""
    summary = results.summary()
    order = ["estimand", "scenario", *results.grid_keys[1:], "n", "estimator"]
    return [key for key in order if summary[key].nunique(dropna=False) > 1]


def place_keys(results: Summarised, across: Names, down: Names) -> tuple[list[str], list[str]]:
    """Every key that varies goes across or down, since a table never averages over one."""
    across_keys, down_keys = chosen("key", across, results.keys), chosen("key", down, results.keys)
    if both := [key for key in across_keys if key in down_keys]:
        raise InputError(f"'{both[0]}' cannot go both across and down")
    rest = [key for key in varying_keys(results) if key not in across_keys + down_keys]
    if down_keys and not across_keys:
        return rest, down_keys
    return across_keys, rest + down_keys if across_keys or rest else ["estimator"]


def chosen_measures(results: Summarised, measures: Names) -> list[str]:
    try:
        return chosen("measure", measures, [name for name in results.summary() if name not in results.keys])
    except InputError as error:
        raise InputError(f"{error}. A measure is any column of summary.csv, such as {', '.join(MEASURES)}") from None


def performance_table(
    results: Summarised, measures: Names = None, across: Names = None, down: Names = None, look: Look = USUAL
) -> Table:
    summary = marked(results)
    across_keys, down_keys = place_keys(results, across, down)
    asked = chosen_measures(results, measures)
    shown = [*(asked or _default_measures(summary)), "failed"]
    if look.marks:
        shown += ["warned", NOTES]
    shown = list(dict.fromkeys(shown))
    notes = [] if asked else _sharpen(results, summary, shown)
    is_null = truth_is_null(results)
    if "power" in shown and is_null.any() and not is_null.all():
        summary[NOTES] += np.where(is_null, "N", "")
        start = "N: the truth is the null value, so" if look.marks else "Where the truth is the null value,"
        notes.append(f"{start} the power is the type I error.")
    if look.errors:
        notes = [*_on_errors(summary, shown), *notes]
    bare = () if asked else ("model_se", "rmse")
    table = arrange(summary, shown, down_keys, across_keys, results.labels, look, bare)
    if is_null.all():
        columns = [replace(each, measure=TYPE_ONE) if each.measure == "power" else each for each in table.columns]
        table = replace(table, columns=columns)
    constant = [key for key in results.keys if key not in across_keys + down_keys]
    notes += footnotes(results, summary, look.marks)
    return replace(table, caption=caption(results, summary, constant), footnotes=notes)


def _on_errors(summary: pd.DataFrame, shown: list[str]) -> list[str]:
    notes = ["Monte Carlo standard errors are in parentheses."]
    is_extreme = summary[[name for name in SHARES if name in shown]].isin([0, 1]).any(axis=1)
    if is_extreme.any():
        reach = 1 - 0.05 ** (1 / summary.loc[is_extreme, "intervals"].min())
        notes.append(f"A share of 0 or 1 has none, but is within {reach:.2g} of its true value with 95% confidence.")
    return notes


def truth_is_null(results: Summarised) -> pd.Series:
    truth, error, spread = (results.measure(name) for name in ("truth", "truth_error", "mad"))
    return abs(truth - results.measure("null")) <= 4 * error.fillna(0) + 1e-10 * spread.fillna(0)


def sharpened(results: Summarised, summary: pd.DataFrame, name: str) -> pd.Series:
    """Put the sharp form of a measure in its place, wherever that is the more precise. Returns those rows."""
    error = results.measure(f"{name}_sharp_mcse").reindex(summary.index)
    is_sharp = error < summary[f"{name}_mcse"]
    summary[name] = summary[name].mask(is_sharp, results.measure(f"{name}_sharp"))
    summary[f"{name}_mcse"] = summary[f"{name}_mcse"].mask(is_sharp, error)
    return is_sharp


def _sharpen(results: Summarised, summary: pd.DataFrame, shown: list[str]) -> list[str]:
    """Returns the footnotes that say so."""
    notes = []
    for name, letter in (("bias", "P"), ("rmse", "Q")):
        if name in shown and (is_sharp := sharpened(results, summary, name)).any():
            is_plain = ~is_sharp & summary[name].notna()
            summary[NOTES] += np.where(is_plain, letter, "")
            exception = f"; {letter} marks the plain one" if NOTES in shown else ", where that is the more precise"
            if not is_plain.any():
                exception = ""
            notes.append(f"The {title(name)} is the sharp one, estimated with control variates{exception}.")
    return notes


def details_table(results: Summarised, look: Look = USUAL) -> Table | None:
    """The figures behind the marks, for the rows that have such a mark."""
    summary = marked(results)
    detailed = [mark for mark in marks_among(summary[NOTES].tolist()) if mark.details]
    if not detailed:
        return None
    rows = summary[summary[NOTES].str.contains("|".join(mark.letter for mark in detailed))]
    measures = [*(name for mark in detailed for name in mark.details), NOTES]
    table = arrange(rows, measures, place_keys(results, None, None)[1], [], results.labels, look)
    return replace(table, caption="Behind the marks")


def marked(results: Summarised) -> pd.DataFrame:
    summary = results.summary()
    return pd.concat([summary, pd.Series(marks(summary), summary.index, name=NOTES)], axis=1)


def _default_measures(summary: pd.DataFrame) -> list[str]:
    last = [name for name in ("influence_gap_sd", "interaction_sd") if name in summary and summary[name].notna().any()]
    truth = [] if _common_truth(summary) else ["truth"]
    # The diagnostics take the place of the measures that can best be spared, to keep the table narrow.
    return [*truth, "bias", "sd", *["model_se", "rmse"][: 2 - len(last)], "coverage", *last]


def _common_truth(summary: pd.DataFrame) -> str | None:
    truths = set(map(truth_text, summary["truth"], summary["truth_error"]))
    return truths.pop() if len(truths) == 1 else None


def replicate_count(summary: pd.DataFrame) -> str:
    counts = summary["replicates"] + summary["failed"]
    fewest = f"{counts.min():,} to " if counts.min() < counts.max() else ""
    return f"{fewest}{counts.max():,} replicates"


def caption(results: Summarised, summary: pd.DataFrame, constant: list[str]) -> str:
    facts = [f"{results.labels(key)} {results.labels(summary[key].iloc[0])}" for key in constant]
    facts = [fact for fact in facts if fact != "scenario default"]
    if truth := _common_truth(summary):
        facts.append(f"truth {truth}")
    facts.append(replicate_count(summary))
    if summary["level"].nunique() == 1:
        facts.append(f"{100 * summary['level'].iloc[0]:g}% intervals")
    return f"{label(results.title)} ({', '.join(facts)})"


def footnotes(results: Summarised, summary: pd.DataFrame, with_marks: bool) -> list[str]:
    """Without the marks, a table still says what makes its numbers untrustworthy."""

    def names(rows: pd.DataFrame, keys: list[str]) -> str:
        settings = (" / ".join(map(results.labels, row)) for row in rows[keys].itertuples(index=False))
        return ", ".join(dict.fromkeys(settings))

    notes = []
    if ratios := names(summary[summary["scale"] == "log"], ["estimand"]):
        notes.append(f"For {ratios} the truth is a ratio; bias, spread and interval width are on the log scale.")
    if summary["level"].nunique() > 1:
        keys = [key for key in results.keys if summary.groupby(key)["level"].nunique().max() == 1][:1] or results.keys
        levels = [f"{100 * level:g}% for {names(rows, keys)}" for level, rows in summary.groupby("level")]
        notes.append(f"Nominal coverage: {'; '.join(levels)}.")
    if lacking := names(summary[(summary["intervals"] == 0) & (summary["replicates"] > 0)], ["estimator"]):
        notes.append(f"Where {lacking} has no standard error, it has no coverage.")
    present = marks_among(summary[NOTES].tolist())
    if with_marks:
        notes += [f"{mark.letter}: {mark.meaning}." for mark in present]
    elif SUSPECT in present:
        notes.append(f"{SUSPECT.meaning}.")
    if failed := summary["failed"].sum():
        notes.append(f"failed: replicates with no estimate ({failed:,} in all), which every measure leaves out.")
    if with_marks and (warned := summary["warned"].sum()):
        notes.append(f"warned: replicates with a warning ({warned:,} in all), which every measure includes.")
    if results.unfinished:
        notes.append(f"These rows are from an earlier run; the latest is unfinished: {results.unfinished}")
    return notes
