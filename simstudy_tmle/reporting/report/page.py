"""`report.html`: the whole study in one file that works offline."""

from __future__ import annotations

import base64
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from simstudy_tmle.core.columns import free_name
from simstudy_tmle.core.figure_kinds import KINDS
from simstudy_tmle.core.files import write_text
from simstudy_tmle.reading.world.words import in_words
from simstudy_tmle.reporting.figures.catalogue import applicable, draw
from simstudy_tmle.reporting.report import description
from simstudy_tmle.reporting.results import Results
from simstudy_tmle.reporting.summary.causes import PARTS
from simstudy_tmle.reporting.tables.contents import details_table, performance_table, replicate_count
from simstudy_tmle.reporting.tables.layout import arrange
from simstudy_tmle.reporting.tables.markup import html_text
from simstudy_tmle.reporting.tables.render import coverage_keys
from simstudy_tmle.reporting.tables.rounding import label
from simstudy_tmle.reporting.verdicts.explanation import explain

MOST_ROWS = 2000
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
    environment.filters.update(settings=description.settings, label=label)
    template = environment.from_string(resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    data = description.study_data(results.study_text)
    return template.render(
        results=results,
        manifest=results.manifest,
        data=data,
        replicates=replicate_count(results.summary()),
        describe=description,
        scheme=in_words(data, results.manifest.get("data")),
        grid={key: results.summary()[key].unique().tolist() for key in results.grid_keys},
        truths=_truths(results),
        estimators=_estimators(results, data),
        verdicts=explain(results).paragraphs,
        tables=_tables(results),
        further_tables=_further_tables(results),
        figures=[_figure(results, kind) for kind in applicable(results)],
        messages=results.messages().to_dict("records"),
        most_messages=MOST_MESSAGES,
    )


def _truths(results: Results) -> str:
    summary = results.summary()
    by_estimand = summary.groupby("estimand")
    # Keys on which no truth depends are left out; n is the usual one.
    keys = [key for key in results.grid_keys if summary[key].nunique() > 1]
    if (by_estimand["truth"].nunique() <= 1).all():
        keys = []
    elif "n" in keys and (summary.groupby(["estimand", *keys[1:]])["truth"].nunique() <= 1).all():
        keys.remove("n")
    table = arrange(summary.drop_duplicates(["estimand", *keys]), ["truth", "truth_error"], ["estimand", *keys], [])
    return html_text(replace(table, caption="True values, and the standard errors of their computation"), MOST_ROWS)


def _estimators(results: Results, data: dict[str, Any]) -> list[dict[str, Any]]:
    written = data["estimators"] if isinstance(data.get("estimators"), dict) else {}
    estimator, method, se_method = map(results.rows.column, ("estimator", "method", "se_method"))
    entries = []
    for name in results.summary()["estimator"].unique():
        rows = np.asarray(estimator == name)
        kind, own = str(method[rows].iloc[0]), written.get(name)
        entries.append(
            {
                "name": name,
                "method": description.method_title(kind, results.manifest),
                "se": ", ".join(filter(None, se_method[rows].dropna().unique())) or "none",
                "settings": {key: own[key] for key in own if key != "method"} if isinstance(own, dict) else {},
            }
        )
    return entries


def _tables(results: Results) -> list[str]:
    tables = [performance_table(results), details_table(results)]
    if across := coverage_keys(results):
        tables.append(replace(performance_table(results, "coverage", across), caption="Coverage"))
    return [html_text(table, MOST_ROWS) for table in tables if table]


def _further_tables(results: Results) -> dict[str, str]:
    summary = results.summary()
    tables = {}
    extras = [name for name in summary if name.startswith("extra_") and f"{name}_mcse" in summary]
    for title, names in {**FURTHER_TABLES, "Further numbers from plugins": extras}.items():
        if measures := [free_name(name, results.keys) for name in names if results.measure(name).notna().any()]:
            tables[title] = html_text(performance_table(results, measures), MOST_ROWS)
    return tables


def _figure(results: Results, kind: str) -> dict[str, Any]:
    figure = draw(results, kind)
    image = base64.b64encode(figure.to_small_png(150)).decode()
    return {"kind": kind, "title": KINDS[kind].title, "image": image, "width": round(100 * figure.get_figwidth())}
