"""The performance table of a study, for the terminal, a spreadsheet or a manuscript."""

from __future__ import annotations

import pandas as pd

from simstudy_tmle.core.errors import InputError, shorten, unknown
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import Names, chosen_measures, details_table, performance_table, place_keys
from simstudy_tmle.reporting.tables.labels import Labels
from simstudy_tmle.reporting.tables.latex import latex_text
from simstudy_tmle.reporting.tables.layout import NOTES, USUAL, Look, Table, TableCell, TableColumn, positions
from simstudy_tmle.reporting.tables.markup import markdown_text
from simstudy_tmle.reporting.tables.rounding import label
from simstudy_tmle.reporting.tables.spreadsheet import csv_text
from simstudy_tmle.reporting.tables.terminal import terminal_text, wrap

WRITERS = {"table": terminal_text, "markdown": markdown_text, "latex": latex_text}
FORMATS = (*WRITERS, "csv")
MOST_MESSAGES = 5
MOST_ACROSS = 5


def render(
    results: Summarised,
    format: str = "table",
    measures: Names = None,
    across: Names = None,
    down: Names = None,
    look: Look = USUAL,
) -> str:
    """`measures` are columns of the summary; `across` and `down` are keys. Each is a list, or text with commas."""
    check_format(format)
    if format == "csv":
        return csv_text(_csv_frame(results, measures, across, down, results.labels, look))
    parts = [WRITERS[format](performance_table(results, measures, across, down, look))]
    wants_details = look.marks and (format == "table" or not measures)
    if wants_details and (details := details_table(results, look)):
        parts.append(WRITERS[format](details))
    if format == "table" and (messages := message_text(results)):
        parts.append(messages)
    return "\n".join(parts)


def stored_csv(results: Summarised, measures: Names = None) -> str:
    """For files that programs read, which keep the study's names whatever its labels are."""
    return csv_text(_csv_frame(results, measures, None, None, Labels(), USUAL))


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(unknown("table format", format, FORMATS))


def render_sizes(sizes: pd.DataFrame, target: float, labels: Labels, format: str = "table") -> str:
    """The answer of `sample_size`, with its notes as footnotes."""
    if format == "csv":
        return csv_text(sizes)
    *keys, n, lower, upper, note = sizes.columns
    keys = [key for key in keys if key in ("estimator", "estimand") or sizes[key].nunique() > 1]
    marks = {text: str(number) for number, text in enumerate(filter(None, sizes[note].unique()), 1)}
    columns = [TableColumn((), name, [TableCell(label(value)) for value in sizes[name]]) for name in (n, lower, upper)]
    if marks:
        columns.append(TableColumn((), NOTES, [TableCell(marks.get(text, "")) for text in sizes[note]]))
    stubs = [tuple(map(labels, row)) for row in sizes[keys].itertuples(index=False)]
    footnotes = ["n lower and n upper are a 95% Monte Carlo interval.", *(f"{marks[text]}: {text}." for text in marks)]
    caption = f"Sample sizes for a power of {target:g}"
    return WRITERS[format](Table(list(map(labels, keys)), stubs, columns, caption, footnotes))


def coverage_keys(results: Summarised) -> list[str]:
    """What goes across a table of coverage alone: the estimators or else the sample sizes, if a page can hold them."""
    summary = results.summary()
    return [key for key in ("estimator", "n") if 1 < summary[key].nunique() <= MOST_ACROSS][:1]


def message_text(results: Summarised) -> str:
    """The most frequent failures and warnings, if there are any."""
    if not results.summary()[["failed", "warned"]].to_numpy().any():
        return ""
    lines, messages = [], results.messages()
    for row in messages.head(MOST_MESSAGES).to_dict("records"):
        verb = "failed" if row["status"] == "failed" else "warned"
        rows = f"{row['count']:,} row{'s' * (row['count'] > 1)}"
        text = f"{results.labels(row['estimator'])} {verb} in {rows}: {shorten(label(row['message']), 170)}"
        lines += wrap(text, indent="   ")
    if len(messages) > MOST_MESSAGES:
        lines.append(f"The column 'message' has {len(messages) - MOST_MESSAGES:,} more.")
    return "".join(f"{line}\n" for line in lines)


def _csv_frame(
    results: Summarised, measures: Names, across: Names, down: Names, labels: Labels, look: Look
) -> pd.DataFrame:
    summary = results.summary()
    names = [name for name in summary if name not in results.keys]
    if asked := chosen_measures(results, measures):
        wanted = ["replicates", "failed", *(name + end for name in asked for end in ("", "_mcse"))]
        names = [name for name in dict.fromkeys(wanted) if name in summary]
    if not look.errors:
        names = [name for name in names if not name.endswith("_mcse") or name in asked]
    if look.decimals is not None:
        summary[names] = summary[names].round(look.decimals)
    if not across and not down:
        return pd.concat([_labelled(summary[results.keys], labels), summary[names]], axis=1)
    across_keys, down_keys = place_keys(results, across, down)
    stub_keys = [key for key in results.keys if key not in across_keys + down_keys] + down_keys
    groups, group_of = positions(summary, across_keys)
    summary.index = pd.Index(positions(summary, stub_keys)[1])
    parts = [_labelled(summary.loc[~summary.index.duplicated(), stub_keys], labels)]
    for group, rows in summary[names].astype(object).groupby(pd.Index(group_of).to_numpy()):
        prefix = "".join(f"{text}, " for text in map(labels.heading, across_keys, groups[group]))
        parts.append(rows.add_prefix(prefix))
    return pd.concat(parts, axis=1).sort_index()


def _labelled(keys: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    if not labels.texts:
        return keys
    return keys.map(lambda value: labels.texts.get(value, value)).rename(columns=labels.texts)
