"""One coefficient of the outcome's GLM, scored against the estimand as the user wrote it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from simstudy_tmle.core.arrays import Array, masked
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.inference.coefficients import Combination, set_error
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.settings import (
    CLIP,
    COEFFICIENT_ERRORS,
    FLOOR,
    INFERENCE,
    RESAMPLING,
    TRIM,
    TRUNCATE,
    WEIGHTED,
)
from simstudy_tmle.estimation.weighting.stabilised import case_weights
from simstudy_tmle.language.nodes import Call, Name, Node, Number, show
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Task
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.glm.linear_algebra import project
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.model.settings import FormulaTerm

TERM = FormulaTerm("term", None, "The term whose coefficient is the estimate")
SAME_ERRORS = ("influence", "sandwich")  # both are HC0 here


class Regression(Method):
    name = "regression"
    title = "a coefficient of the outcome regression"
    other_names = {"ols": "", "ancova": "", "msm": "weighted: true"}
    settings = (*INFERENCE, TERM, WEIGHTED, CLIP, FLOOR, TRUNCATE, TRIM)
    uses = ("outcome",)
    errors = (*COEFFICIENT_ERRORS, *SAME_ERRORS)

    def needs(self, analysis: Analysis, layout: Layout, roles: Collection[str]) -> list[Need]:
        weights = [Need.of(role, layout) for role in roles if role != "outcome"]
        return [_outcome_need(layout), *(need for need in weights if need.steps)]

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        estimand = analysis.estimand
        if not layout.steps or layout.survival:
            return "it needs a treatment and one outcome"
        if any(mean.response for mean in estimand.means if mean.layout == layout):
            return "its response is the outcome"
        if estimand.parts and all(part.is_descriptive for part in parts_of(estimand)):
            return "a coefficient is no summary of one variable"
        if analysis[TRIM] and not (layout.is_point_treatment and layout.steps[0].levels == 2):
            return "trim needs one binary treatment"
        if not analysis.by_need:
            return None
        model = _outcome_model(analysis, layout)
        if not is_parametric(model):
            return f"it needs a GLM as the outcome model, and not {model.learner}"
        if isinstance(estimand.combine, Call) and estimand.is_ratio:
            link = cast(Call, estimand.combine.args[0]).function
            if model.params["link"] != link:
                return f"that ratio needs the {link} link, and the outcome model has {model.params['link']}"
        if _contrast(analysis, layout) is None:
            return f"`term` must name one column of the formula {model.formula and model.formula.text}"
        return None

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "hc2"

    def default_interval(self, analysis: Analysis) -> str:
        params = cast(Model, next(iter(analysis.by_need.values()))[-1]).params
        return "t" if (params["family"], params["link"]) == ("gaussian", "identity") else "wald"

    def notices(self, analysis: Analysis) -> Iterator[str]:
        estimand, link = analysis.estimand, cast(Model, next(iter(analysis.by_need.values()))[-1]).params["link"]
        if link != "identity" and estimand.kind not in ("expression", "constant") and not estimand.is_ratio:
            yield f"a coefficient on the {link} scale is scored against '{estimand.label}', which is not on that scale"

    def describes_weights(self, analysis: Analysis, diagnose: bool) -> bool:
        return False

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        layout, rows, last = nuisances.layout, nuisances.rows, len(nuisances.layout.steps) - 1
        need, issues = _outcome_need(layout), Issues(nuisances.arms(last))
        weights = case_weights(nuisances, analysis, issues)

        def task() -> Task:
            seen = rows.uncensored(last)
            outcome = masked(rows[str(layout.steps[last].outcome)], seen)
            return nuisances.task(need, last, outcome, seen, layout.binary_outcome, weights)

        own_task = task() if weights is not None else nuisances.once(need, task)
        fit = cast(Glm, fitting.fit(_outcome_model(analysis, layout), own_task))
        issues.rest_on(fit.issues)
        if fit.family.name == "binomial" and not layout.binary_outcome:
            issues.fail(
                (own_task.response < 0) | (own_task.response > 1), "the binomial family needs outcomes in [0, 1]"
            )

        contrast = _in_design(fit, _contrast(analysis, layout) or {})
        gradient = contrast * np.ones((rows.shape[0], 1, 1))
        if fit.basis.transform is not None:
            gradient = gradient @ np.swapaxes(fit.basis.transform, 1, 2)
        combination = Combination(fit, gradient)
        issues.fail(
            ~fit.varies & (not fit.family.is_least_squares), "the outcome is constant, so it has no coefficient"
        )
        issues.fail(
            _is_aliased(combination, contrast), "the term is constant or repeats others, so it has no coefficient"
        )
        estimate = Estimate(np.vecdot(fit.coefficients, gradient)[:, 0], issues)
        if weights is not None:
            estimate.columns["max_weight"] = own_task.mass.max(axis=(1, 2))
        if analysis.se and analysis.se not in RESAMPLING:
            set_error(estimate, [combination], analysis, rows)
        return estimate


def _outcome_need(layout: Layout) -> Need:
    return replace(Need.of("outcome", layout), only_last=True)


def _outcome_model(analysis: Analysis, layout: Layout) -> Model:
    return cast(Model, analysis.models_of(_outcome_need(layout))[-1])


def _contrast(analysis: Analysis, layout: Layout) -> dict[str, float] | None:
    """The estimate's weight on each column, by the column's name. None if no one coefficient is meant."""
    formula = _outcome_model(analysis, layout).formula
    assert formula
    wanted = formula.terms
    if written := analysis[TERM]:
        wanted = tuple(term for term in formula.terms if [set(term)] == [set(each) for each in written.terms])
    elif len(wanted) > 1:
        treatment = Name(layout.treatments[-1] if layout.treatments else "")
        wanted = tuple(term for term in wanted if [factor.tree for factor in term] == [treatment])
    if len(wanted) != 1:
        return None
    [term] = wanted
    if all(factor.expansion == "value" for factor in term):
        return {":".join(map(str, term)): 1.0}
    # Of a factor of the treatment, the difference between the two levels that the estimand compares.
    levels = [mean.regime.rules[-1] for mean in analysis.estimand.means]
    if len(term) > 1 or term[0].expansion != "factor" or len(levels) != 2:
        return None
    if not all(isinstance(level, Number) for level in levels):
        return None
    return {f"{term[0]}[{show(cast(Node, level))}]": sign for level, sign in zip(levels, (1.0, -1.0), strict=True)}


def _in_design(fit: Glm, contrast: Mapping[str, float]) -> Array:
    """The weights on the design's columns, which start with the intercept. A level that no row has makes them NaN."""
    names = fit.encoder.names
    weights = np.array([0.0, *(contrast.get(name, 0.0) for name in names)])
    return weights if set(contrast) <= set(names) else weights + np.nan


def _is_aliased(combination: Combination, contrast: Array) -> Array:
    """A contrast is estimable if the rows' parts in it add up to it."""
    fit = combination.fit
    design, parts = fit.design(fit.task.rows), combination.information * combination.along

    def summed(matrix: Array, centre: Array, weights: Array) -> Array:
        return project(matrix[:, 0], weights) + weights.sum(axis=-1, keepdims=True) * centre

    found = summed(design.matrix, design.centre, parts)
    sizes = summed(np.abs(design.matrix), np.abs(design.centre), np.abs(parts))
    return ~(np.abs(found - contrast) <= 1e-6 * sizes)[..., 1:].all(axis=-1) & fit.varies


register(Regression())
