"""Every model and setting that an analysis runs with, defaults too, as plain values for the manifest.

They are recorded and not looked up later, since a later release may have other defaults.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from simstudy_tmle.core.errors import shorten
from simstudy_tmle.estimation import settings as shared
from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.registry import Method, method_of
from simstudy_tmle.estimation.scaling import scales_response
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.nodes import show
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import CONTINUOUS
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.model.settings import Setting
from simstudy_tmle.model.study import Cell

ANALYSIS = "analysis number"  # a series' place in the manifest's `analyses`; with a space, it is no grid key
LONGEST_FORMULA = 400
BLIND_TO_DESIGN = ("model", "abadie_imbens", "paired", "pooled")  # kinds of standard error
GLM_NAMES = {("gaussian", "identity"): "a linear regression", ("binomial", "logit"): "a logistic regression"}
OF_WEIGHTS = (shared.CLIP, shared.FLOOR, shared.TRUNCATE, shared.BALANCE, shared.NORMALIZE)

Record = dict[str, Any]


def in_force(series: Sequence[tuple[Cell, Analysis]]) -> tuple[list[Record], list[int]]:
    """The distinct records, and the number of each series' own."""
    records: dict[str, tuple[int, Record]] = {}
    numbers = []
    for cell, analysis in series:
        record = _record(cell, analysis)
        numbers.append(records.setdefault(repr(record), (len(records), record))[0])
    return [record for _, record in records.values()], numbers


def _record(cell: Cell, analysis: Analysis) -> Record:
    method = method_of(analysis)
    needs = method.needs(analysis, cell.process.layout, method.roles_used(analysis))
    models = [_model_of(need, analysis) for need in needs if any(analysis.models_of(need))]
    declared = [*method.settings, *(setting for part in parts_of(analysis.estimand) for setting in part.settings)]
    idle = _idle(cell, analysis, method, needs)
    settings = {setting.name: _plain(analysis[setting]) for setting in declared if setting not in idle}
    decided = {"folds": analysis.folds, "se": analysis.se, "interval": analysis.interval}
    settings |= {name: value for name, value in decided.items() if name in settings}
    decomposition = cell.decomposition
    return {
        "method": analysis.method,
        "title": method.title,
        "is_plugin": bool(analysis.plugin),
        "params": {name: _plain(value) for name, value in analysis.params.items()},
        "models": list({repr(model): model for model in models}.values()),
        "settings": settings,
        "is_clustered": cell.process.layout.cluster is not None,
        "is_stratified": bool(cell.process.layout.strata),
        "over": sorted(set(analysis.estimand.overs)),
        "decomposition": decomposition and {"population": decomposition.population, "size": decomposition.size},
    }


def _idle(cell: Cell, analysis: Analysis, method: Method, needs: Collection[Need]) -> set[Setting[Any]]:
    """The settings that the method takes, but that change nothing in this analysis."""
    layout, roles, means = cell.process.layout, {need.role for need in needs}, analysis.estimand.means
    is_scaled = any(
        scales_response(model, mean) for mean in means for model in analysis.models_of(mean.needs["outcome"])
    )
    ignored = set(method.ignores(analysis))
    if method.strategy and (parts := parts_of(analysis.estimand)):
        ignored |= set.intersection(*(set(part.ignores) for part in parts))
    is_bounded = any(setting.name == "outcome_bound" for setting in set(method.settings) - ignored)
    is_targeted = is_bounded and any(not mean.binary for mean in means)
    is_idle: dict[Setting[Any], bool] = {
        shared.RESAMPLES: analysis.se != "bootstrap",
        shared.INTERVAL: not analysis.se,
        shared.LEVEL: not analysis.se,
        shared.DESIGN: not (layout.cluster or layout.strata) or analysis.se in BLIND_TO_DESIGN,
        shared.FOLDS: not needs,
        shared.REPEATS: analysis.folds == 1,
        shared.CROSS_FIT: analysis.folds == 1,
        shared.OUTCOME_FIT: not any(_may_pool(need) for need in needs),
        shared.OUTCOME_RANGE: not (is_scaled or is_targeted),
        shared.WEIGHTED: "outcome" not in roles,
        shared.TRIM: roles <= {"outcome"},
        shared.FLOOR: len(layout.steps) == 1 and not analysis[shared.FLOOR],
    }
    is_weighting = roles - {"outcome"} and (method.uses != ("outcome",) or analysis[shared.WEIGHTED])
    if not is_weighting:
        is_idle |= dict.fromkeys(OF_WEIGHTS, True)
    if analysis[shared.BALANCE] != shared.BALANCE.default:
        is_idle |= dict.fromkeys((shared.CLIP, shared.FLOOR, shared.NORMALIZE), True)
    return ignored | {setting for setting, idle in is_idle.items() if idle}


def _may_pool(need: Need) -> bool:
    return need.role == "outcome" and bool(need.layout.treatments) and not (need.by_arm or need.before_treatment)


def _model_of(need: Need, analysis: Analysis) -> Record:
    """`key` is the setting under which it is written, and `times` has its text at each time that has one."""
    pairs = [(step, model) for step, model in zip(need.layout.steps, analysis.models_of(need), strict=True) if model]
    members = [member for _, model in pairs for member in model.members if not member.is_fixed]
    levels = {step.levels for step, _ in pairs} if need.role == "propensity" and not need.is_mean else set()
    forms = {
        "classifier": need.is_classifier,
        "density": CONTINUOUS in levels and not need.is_classifier,
        "categorical": max(levels, default=0) > 2 and not need.is_classifier,
        "mean": need.is_mean,
        "by_arm": need.by_arm,
        "other_response": not need.keeps_family and not need.by_arm,
    }
    return {
        "key": need.key,
        "times": {str(step.time): model_text(model) for step, model in pairs},
        "form": [name for name, holds in forms.items() if holds],
        "is_fitted": bool(members),
        "is_flexible": not all(map(is_parametric, members)),
    }


def model_text(model: Model) -> str:
    if model.learner == "oracle":
        return "the true function"
    if model.known is not None:
        return f"the known function {shorten(show(model.known), LONGEST_FORMULA)}"
    params = ", ".join(f"{name} {_plain(value)}" for name, value in model.params.items() if value is not None)
    unset = ", ".join(name for name, value in model.params.items() if value is None)
    details = "; ".join(filter(None, [params, unset and f"{unset} left to the learner"]))
    if model.template is not None:
        learner = " ".join(repr(model.template).split())
    elif is_parametric(model):
        family, link = model.params["family"], model.params["link"]
        learner, details = GLM_NAMES.get((family, link), f"a {family} GLM with the {link} link"), ""
    else:
        learner = f"the learner {model.plugin.name if model.plugin else model.learner}"
    if details:
        learner += f" ({details})"
    if model.library:
        return f"{learner}, combining [{'; '.join(map(model_text, model.library))}]"
    assert model.formula
    if not model.formula.terms:
        return f"{learner} on an intercept alone"
    return f"{learner} on {shorten(_with_runs(model.formula.text), LONGEST_FORMULA)}"


def _with_runs(formula: str) -> str:
    """Five or more terms that count up, as `X1 + ... + X9`."""
    runs: list[list[str]] = []
    following = None
    for term in formula.split(" + "):
        if term != following:
            runs.append([])
        runs[-1].append(term)
        numbered = re.fullmatch(r"(\w*?)([0-9]{1,9})", term)
        following = f"{numbered[1]}{int(numbered[2]) + 1}" if numbered else None
    return " + ".join(" + ".join([run[0], "...", run[-1]] if len(run) > 4 else run) for run in runs)


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return model_text(value)
    if isinstance(value, Formula):
        return value.text
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value if isinstance(value, str | int | float | None) else shorten(repr(value), LONGEST_FORMULA)
