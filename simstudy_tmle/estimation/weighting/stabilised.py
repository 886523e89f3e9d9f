"""The weights of a marginal structural model: each row's, at the treatments that it had."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import TRIM, TRUNCATE, WEIGHTED
from simstudy_tmle.estimation.weighting.fitting import INFINITE_WEIGHT, bounds_of, is_within, law_of, propensity_of
from simstudy_tmle.estimation.weighting.weights import cap_of
from simstudy_tmle.language.formula import Factor, Formula
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.learners.registry import DEFAULT, LEARNERS, Response
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model, Need


def case_weights(nuisances: Nuisances, analysis: Analysis, issues: Issues) -> Array | None:
    """What `weighted`, `truncate` and `trim` give each row of a regression. None if they give all the same."""
    rows, layout = nuisances.rows, nuisances.layout
    weights = _stabilised(nuisances, analysis, issues) if analysis[WEIGHTED] else None
    if trim := analysis[TRIM]:
        law = propensity_of(nuisances, analysis, Need.of("propensity", layout))
        issues.rest_on(law.issues)
        weights = is_within(law, rows, trim) * (1.0 if weights is None else weights)
    if weights is not None and analysis[TRUNCATE] < 1:
        weights = np.minimum(weights, cap_of(weights, analysis[TRUNCATE]))
    return weights


def _stabilised(nuisances: Nuisances, analysis: Analysis, issues: Issues) -> Array:
    """The probability of each treatment given the earlier ones alone, over its probability given the whole past."""
    rows, layout, bounds = nuisances.rows, nuisances.layout, bounds_of(analysis)
    above: Any = 1.0
    below: Any = 1.0
    for index, step in enumerate(layout.steps):
        for role in step.mechanisms:
            need = Need.of(role, layout)
            law = law_of(nuisances, need, analysis.models_of(need)[index], index)
            chance = law.probability(rows)
            issues.rest_on(law.issues)
            if role == "propensity":
                marginal = law_of(nuisances, need, _of_earlier_treatments(layout, index), index)
                issues.rest_on(marginal.issues)
                if law.is_density:  # bounds then act on the ratio, which has no units
                    chance = chance / marginal.probability(rows)
                else:
                    above = above * marginal.probability(rows)
            below = below * np.clip(chance, *law.limits(rows, bounds))
    weights = masked(above / np.maximum(below, bounds.floor), rows.uncensored(len(layout.steps) - 1))
    issues.fail(~np.isfinite(weights), INFINITE_WEIGHT)
    return np.where(np.isfinite(weights), weights, 0.0)


def _of_earlier_treatments(layout: Layout, index: int) -> Model:
    earlier = [step for step in layout.steps[:index] if step.treatment]
    terms = tuple((Factor(Name(str(step.treatment)), "factor" if step.levels > 2 else "value"),) for step in earlier)
    learner, response = LEARNERS.built_in[DEFAULT], Response("treatment", bool(layout.steps[index].levels))
    assert learner.params
    return Model(DEFAULT, Formula(terms), learner.complete(learner.params().model_dump(), response))
