"""`report.html`: the whole study in one file that works offline."""

from __future__ import annotations

import base64
import html
import re
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from simstudy_tmle.core.columns import free_name
from simstudy_tmle.core.figure_kinds import KINDS
from simstudy_tmle.core.files import write_text
from simstudy_tmle.reporting.figures.catalogue import applicable, draw
from simstudy_tmle.reporting.figures.choices import Choices
from simstudy_tmle.reporting.report import description, design
from simstudy_tmle.reporting.results import Results
from simstudy_tmle.reporting.summary.causes import PARTS
from simstudy_tmle.reporting.tables.contents import details_table, performance_table, replicate_count
from simstudy_tmle.reporting.tables.digest import digest_table
from simstudy_tmle.reporting.tables.layout import arrange
from simstudy_tmle.reporting.tables.markup import html_text
from simstudy_tmle.reporting.tables.render import coverage_keys
from simstudy_tmle.reporting.verdicts.explanation import Explanation, explain

MOST_ROWS = 2000
MOST_OPEN_ROWS = 24
MOST_VERDICTS = 4
FIGURE_WIDTH = 8  # inches, so that its text can be read on a printed page
MOST_MESSAGES = 50
FURTHER_TABLES = {
    "Where the coverage went": (*PARTS, "coverage_cause", "bias_source"),
    "Precision": (
        "bias",
        "bias_sharp",
        "mse",
        "rmse",
        "rmse_sharp",
        "relative_bias",
        "relative_precision",
        "efficient_sd",
        "median_bias",
        "mad",
    ),
    "Standard errors and intervals": ("se_error_percent", "bias_eliminated_coverage", "power", "ci_width"),
    "The terms of the error": (
        *("linear_term_root_n_sd", "interaction_root_n_sd", "interaction_mean", "remainder_mean"),
        *("remainder_left_mean", "plugin_bias_mean", "nonlinear_term_mean", "reference_error"),
    ),
    "Nuisance fits and overlap": ("outcome_error", "propensity_error", "max_weight_median", "clipped_share"),
}


def write_report(results: Results) -> Path:
    path = results.output_folder() / "report.html"
    write_text(path, report_html(results))
    return path


def report_html(results: Results) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(label=results.labels, code=_with_code)
    template = environment.from_string(resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    data, explanation, kinds = description.study_data(results.study_text), explain(results), applicable(results)
    telling = _telling_kinds(kinds, explanation)
    return template.render(
        results=results,
        manifest=results.manifest,
        data=data,
        replicates=replicate_count(results.summary()),
        describe=description,
        design=design.paragraphs(results, data),
        truths=_truths(results),
        verdicts=explanation.paragraphs[len(results.warnings()) :],
        most_verdicts=MOST_VERDICTS,
        open_table=_open_table(results),
        folded_tables=_folded_tables(results),
        telling_figures=[_figure(results, kind) for kind in telling],
        other_figures=[_figure(results, kind) for kind in kinds if kind not in telling],
        messages=results.messages().to_dict("records"),
        most_messages=MOST_MESSAGES,
    )


def _with_code(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def _telling_kinds(kinds: list[str], explanation: Explanation) -> list[str]:
    """The two or three figures that show the findings."""
    causes = {finding.cause for finding in explanation.findings}
    wanted = ["coverage", "bias", "sd"]
    if "nested_loop" in kinds:
        wanted = ["nested_loop", "coverage"]
    elif any(finding.cell.fails for finding in explanation.findings):
        wanted = ["coverage", "causes", "bias" if "bias" in causes else "sd"]
    return [kind for kind in wanted if kind in kinds]


def _truths(results: Results) -> str:
    summary = results.summary()
    by_estimand = summary.groupby("estimand")
    # Keys on which no truth depends are left out; n is the usual one.
    keys = [key for key in results.grid_keys if summary[key].nunique() > 1]
    if (by_estimand["truth"].nunique() <= 1).all():
        keys = []
    elif "n" in keys and (summary.groupby(["estimand", *keys[1:]])["truth"].nunique() <= 1).all():
        keys.remove("n")
    rows = summary.drop_duplicates(["estimand", *keys])
    table = arrange(rows, ["truth", "truth_error"], ["estimand", *keys], [], results.labels)
    return html_text(replace(table, caption="True values, and the standard errors of their computation"), MOST_ROWS)


def _is_long(results: Results) -> bool:
    return len(results.summary()) > MOST_OPEN_ROWS


def _open_table(results: Results) -> str:
    return html_text(digest_table(results) if _is_long(results) else performance_table(results))


def _folded_tables(results: Results) -> dict[str, str]:
    summary = results.summary()
    tables = {
        f"The main measures, in all {len(summary):,} rows": performance_table(results) if _is_long(results) else None,
        "Behind the marks": details_table(results),
    }
    if across := coverage_keys(results):
        tables["Coverage"] = performance_table(results, "coverage", across)
    extras = [name for name in summary if name.startswith("extra_") and f"{name}_mcse" in summary]
    for title, names in {**FURTHER_TABLES, "Further numbers from plugins": extras}.items():
        if measures := [free_name(name, results.keys) for name in names if results.measure(name).notna().any()]:
            tables[title] = performance_table(results, measures)
    return {title: html_text(table, MOST_ROWS) for title, table in tables.items() if table}


def _figure(results: Results, kind: str) -> dict[str, Any]:
    figure = draw(results, kind, Choices(width=FIGURE_WIDTH, titles=False))
    image = base64.b64encode(figure.to_small_png(190)).decode()
    return {"kind": kind, "title": KINDS[kind].title, "caption": figure.caption, "image": image}
