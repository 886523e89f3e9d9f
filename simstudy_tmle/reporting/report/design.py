"""The design as a methods section, in the order of Morris, White and Crowther (2019).

That is aims, data-generating process, estimands, methods and performance measures.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimands.registry import ESTIMANDS
from simstudy_tmle.language.nodes import Call, Name
from simstudy_tmle.language.parser import parse
from simstudy_tmle.reading.world.words import in_words
from simstudy_tmle.reporting.report import analyses
from simstudy_tmle.reporting.report.description import method_title, settings
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import replicate_count
from simstudy_tmle.reporting.tables.labels import listed

ROLE_WORDS = {
    "treatment": "the treatment was {}",
    "outcome": "the outcome was {}",
    "censoring": "censoring was indicated by {}",
    "covariates": "the covariates were {}",
    "instrument": "the instrument was {}",
    "participation": "being in the trial was indicated by {}",
    "cluster": "clusters were identified by {}",
    "strata": "allocation was stratified by {}",
    "hidden": "the estimators did not see {}",
}
POPULATIONS = {
    "quadrature": "an exact sum or an average over {} quasi-random points",
    "sample": "an average over {} simulated records",
}

Study = dict[str, Any]  # a study file as plain values


def paragraphs(results: Summarised, study: Study) -> dict[str, str]:
    parts = {
        "Aims": _aims(results),
        "Data-generating process": _process(results, study),
        "Estimands": _estimands(results, study),
        "Methods": _methods(results, study),
        "Performance measures": _measures(results),
    }
    return {title: " ".join(sentences) for title, sentences in parts.items()}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _names(entry: Any) -> list[Any]:
    return list(entry) if isinstance(entry, list | dict) else [entry]


def _aims(results: Summarised) -> Iterator[str]:
    summary = results.summary()
    counts = {key: summary[key].nunique() for key in ("estimator", "estimand", "scenario")}
    cells = len(summary.drop_duplicates(results.grid_keys))
    scenarios = f" and under {counts['scenario']:,} analysis scenarios" if counts["scenario"] > 1 else ""
    yield (
        f"We assessed the bias, precision and interval coverage of {_count(counts['estimator'], 'estimator')} of "
        f"{_count(counts['estimand'], 'estimand')} by simulation, in {_count(cells, 'setting')} of the data{scenarios}."
    )
    versions = results.manifest.get("versions", {})
    if "simstudy_tmle" in versions:
        yield f"The study ran in simstudy_tmle {versions['simstudy_tmle']}, on Python {versions.get('python')}."


def _process(results: Summarised, study: Study) -> Iterator[str]:
    summary, labels = results.summary(), results.labels
    yield "The variables were drawn in the order of the equations below."
    yield from in_words(study, results.manifest.get("data"))
    roles = {role: _names(names) for role, names in (study.get("roles") or {}).items() if role in ROLE_WORDS and names}
    if roles:
        clauses = listed([ROLE_WORDS[role].format(listed(_glossed(results, names))) for role, names in roles.items()])
        yield f"{clauses[0].upper()}{clauses[1:]}."
    values = {key: summary[key].unique().tolist() for key in results.grid_keys}
    names = _glossed(results, list(values))
    factors = [f"{name} = {listed(list(map(labels, each)))}" for name, each in zip(names, values.values(), strict=True)]
    cells = len(summary.drop_duplicates(results.grid_keys))
    crossing = "all" if cells == math.prod(map(len, values.values())) else f"{cells:,} of the"
    combined = f", in {crossing} combinations" if sum(len(each) > 1 for each in values.values()) > 1 else ""
    yield f"We took {listed(factors, separator='; ')}{combined}, with {replicate_count(summary)} of each setting."
    if isinstance(asked := study.get("replicates"), dict) and asked.get("until"):
        errors = listed([f"{error} for {name}" for name, error in asked["until"].items()])
        yield f"A pilot run set those numbers, to reach Monte Carlo errors of {errors}."
    yield f"The seed was {results.manifest.get('seed')}, and all analyses of a replicate saw the same data."


def _glossed(results: Summarised, names: list[Any]) -> list[str]:
    """Names that the equations use, with their labels."""
    return [f"`{name}` ({results.labels(name)})" if name in results.labels.texts else f"`{name}`" for name in names]


def _estimands(results: Summarised, study: Study) -> Iterator[str]:
    summary, written = results.summary(), study.get("estimands")
    texts = []
    for name in summary["estimand"].unique():
        entry = written.get(name, name) if isinstance(written, dict) else name
        expression = str(entry.get("value") if isinstance(entry, dict) else entry)
        words = _in_words(expression)
        null = f", with the null value {entry['null']}" if isinstance(entry, dict) and "null" in entry else ""
        shown = results.labels(name)
        texts.append((words if shown == expression and shown in words else f"{words} ({shown})") + null)
    yield f"The estimand{'s were' if len(texts) > 1 else ' was'} {listed(texts, separator='; ')}."
    for name, rule in (study.get("regimes") or {}).items():
        by_time = ", time by time" if isinstance(rule, list) else ""
        yield f"The regime {_glossed(results, [name])[0]} set the treatment to {settings(rule)}{by_time}."
    if (study.get("roles") or {}).get("censoring"):
        yield "Estimands refer to a world without censoring."
    if (summary["truth_error"] > 1e-10 * np.fmax(summary["truth"].abs(), summary["sd"])).any():
        largest = summary["truth_error"].max()
        yield f"True values were derived from the process, with numerical standard errors of at most {largest:.1g}."
    else:
        yield "True values were derived from the process, exactly but for rounding."
    if ratios := summary.loc[summary["scale"] == "log", "estimand"].unique().tolist():
        yield f"Estimates of {listed(list(map(results.labels, ratios)))} were judged on the log scale."


def _in_words(expression: str) -> str:
    try:
        node = parse(expression)
    except InputError:
        return expression
    if isinstance(node, Name) and node.name.lower() in ESTIMANDS:
        return ESTIMANDS[node.name.lower()].title
    # A named argument may make the title untrue, as in ate(among=a == 1).
    if isinstance(node, Call) and node.function.lower() in ESTIMANDS and not node.keywords:
        return f"{ESTIMANDS[node.function.lower()].title}, {expression}"
    return f"the value of {expression}"


def _methods(results: Summarised, study: Study) -> Iterator[str]:
    summary, labels = results.summary(), results.labels
    methods = results.rows.column("method").groupby(results.rows.column("estimator"), observed=True).first()
    by_title: dict[str, list[str]] = {}
    for name in summary["estimator"].unique():
        by_title.setdefault(method_title(str(methods[name]), results.manifest), []).append(labels(name))
    entries = [
        title if title.split()[-1:] == names else f"{title}, shown as {listed(names)}"
        for title, names in by_title.items()
    ]
    yield f"The estimator{'s were' if len(methods) > 1 else ' was'} {listed(entries, separator='; ')}."
    if any(results.analyses()):
        yield from analyses.sentences(results)
        return
    for section in ("analysis", "scenarios", "estimators"):
        if isinstance(study.get(section), dict):
            yield f"The study file has {settings({section: study[section]})}."
    yield "All else had the default of the release that ran it, which did not record its settings."


def _measures(results: Summarised) -> Iterator[str]:
    summary = results.summary()
    yield (
        "We report the bias, the empirical standard deviation (SD), the root mean squared estimated standard error "
        "(model SE), the root mean squared error (RMSE) and the coverage of the intervals, with Monte Carlo standard "
        "errors (Morris, White and Crowther, 2019)."
    )
    if results.measure("bias_sharp").notna().any():
        yield (
            "Where that was more precise, the bias and RMSE were estimated with control variates from the true "
            "influence function."
        )
    if results.measure("interaction_mean").notna().any():
        asked = [record["decomposition"] for record in results.analyses() if record and record["decomposition"]]
        sizes = " or ".join(f"{size:,}" for size in sorted({each["size"] for each in asked}))
        population = f", by {POPULATIONS[asked[0]['population']].format(sizes)}" if asked else ""
        yield (
            "Where it could be, the error of an estimate was split into its linear term, the nuisance interaction, the "
            f"remainder and the plug-in bias{population}."
        )
    if failed := summary["failed"].sum():
        total = failed + summary["replicates"].sum()
        yield f"Of the {total:,} analyses, {failed:,} gave no estimate; they were left out, and not redrawn."
    else:
        yield "Every analysis gave an estimate."
