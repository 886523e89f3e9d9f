"""From an analysis's models to the weights of a mean. Each law and each set of weights is made once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from simstudy_tmle.core.arrays import Array, both, masked, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import BALANCE, CLIP, FLOOR, OUTCOME_FIT, TRIM, TRUNCATE
from simstudy_tmle.estimation.weighting import laws
from simstudy_tmle.estimation.weighting.balance import Balance, Balanced
from simstudy_tmle.estimation.weighting.laws import Law
from simstudy_tmle.estimation.weighting.ratios import Classified, Shifted, true_ratio
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.estimation.weighting.weights import Normalised, Truncated, Weights
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Task
from simstudy_tmle.learners.glm.multinomial import MultinomialLogit
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import CONTINUOUS, IN_TRIAL
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.operators.shifting import ShiftingPolicy
from simstudy_tmle.process.rows import Rows

NO_CHANCE = 1e-8  # a separated fit stops closer to 0 than this
INFINITE_WEIGHT = "a row has probability 0 of what happened to it, so its weight is infinite; set clip"


def bounds_of(analysis: Analysis) -> laws.Bounds:
    clip, floor = analysis[CLIP], analysis[FLOOR]
    if isinstance(clip, str):
        return laws.Bounds(floor=floor)
    return laws.Bounds(clip[0], clip[1] if len(clip) == 2 else None, floor)


def subgroup_of(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> Subgroup | None:
    """The rows that a mean is over, less those that `trim` drops. None means all."""
    trim = analysis[TRIM]
    if not trim:
        return nuisances.once(mean.among, lambda: Subgroup(mean.among, nuisances.rows)) if mean.among else None
    law = propensity_of(nuisances, analysis, mean.needs["propensity"])
    kept = partial(is_within, law, trim=trim)
    return nuisances.once((mean.among, law, trim), lambda: Subgroup(mean.among, nuisances.rows, kept=kept))


def is_within(law: laws.Binary, rows: Rows, trim: float) -> Array:
    return (law.one(rows) >= trim) & (law.one(rows) <= 1 - trim)


def propensity_of(nuisances: Nuisances, analysis: Analysis, need: Need) -> laws.Binary:
    """The law of one binary treatment."""
    return cast(laws.Binary, law_of(nuisances, need, analysis.models_of(need)[0], 0))


def weights_of(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> Weights:
    policy, subgroup, rows = nuisances.policy(mean), subgroup_of(nuisances, analysis, mean), nuisances.rows
    if (kind := analysis[BALANCE]) != BALANCE.default:
        [model] = analysis.models_of(mean.needs["propensity"])
        balance = nuisances.once((kind, model, subgroup), lambda: Balance(kind, model, nuisances.across, subgroup))
        weights: Weights = nuisances.once((balance, policy), lambda: Normalised(Balanced(balance, policy), rows, 1))
    else:
        found = tuple(tuple(_laws_at(nuisances, analysis, mean, index)) for index in range(mean.horizon))
        key = found, policy, bounds_of(analysis), subgroup
        weights = nuisances.once(key, lambda: Weights(*key))
    if (quantile := analysis[TRUNCATE]) < 1:
        return nuisances.once((weights, quantile), lambda: Truncated(weights, rows, quantile))
    return weights


def _laws_at(nuisances: Nuisances, analysis: Analysis, mean: Mean, index: int) -> Iterator[Law]:
    policy = nuisances.policy(mean)
    for role in nuisances.layout.steps[index].mechanisms:
        need = mean.needs[role]
        model = analysis.models_of(need)[index]
        assert model
        if role != "propensity":
            yield law_of(nuisances, need, model, index)
        elif not isinstance(policy, ShiftingPolicy):
            on_followers = index and analysis[OUTCOME_FIT] == "per_arm" and not policy.stochastic
            yield law_of(nuisances, need, model, index, policy if on_followers else None)
        elif policy.changes(index):
            yield nuisances.once((model, index, policy), partial(_ratio, nuisances, need, model, policy, index))


def _ratio(nuisances: Nuisances, need: Need, model: Model, policy: ShiftingPolicy, index: int) -> Law:
    if model.learner == "oracle":
        assert nuisances.oracle
        return true_ratio(nuisances.oracle, policy, index)
    if nuisances.layout.steps[index].levels == 2:
        return Shifted(law_of(nuisances, need, model, index), policy, index, 2)
    return Classified(nuisances, need, model, policy, index)


def checked_weights(nuisances: Nuisances, analysis: Analysis, mean: Mean, issues: Issues) -> Weights:
    """The weights, with what is wrong with them added to `issues`."""
    weights = weights_of(nuisances, analysis, mean)
    issues.rest_on(weights.issues)
    if analysis[TRIM] and weights.subgroup:
        issues.fail(weights.subgroup.share == 0, "trim leaves no row")
    for index in range(mean.horizon):
        infinite = ~np.isfinite(weights.observed(nuisances.rows, index).sum(axis=-1))
        issues.fail(infinite, INFINITE_WEIGHT)
    if mean.layout.participation and weights.laws[0]:
        inside = weights.subgroup.members(nuisances.rows) > 0 if weights.subgroup else True
        is_outside = weights.laws[0][0].probability(nuisances.rows) < NO_CHANCE
        issues.warn(is_outside & inside, "there is no overlap: some target rows have no chance of being in the trial")
    if analysis[TRIM]:
        nobody = weights.carried(nuisances.rows, mean.horizon - 1).sum(axis=-1) == 0
        issues.fail(nobody, f"trim leaves no row that follows the regime '{mean.regime.name}'")
    return weights


def law_of(nuisances: Nuisances, need: Need, model: Model | None, index: int, stratum: Policy | None = None) -> Law:
    """With a `stratum`, the law is fitted on the rows that have followed that policy so far."""
    assert model
    return nuisances.once(
        (need.role, need.key, model, index, stratum), lambda: _law(nuisances, need, model, index, stratum)
    )


def _law(nuisances: Nuisances, need: Need, model: Model, index: int, stratum: Policy | None) -> Law:
    step = nuisances.layout.steps[index]
    column = {"participation": IN_TRIAL, "propensity": step.treatment, "censoring": None}[need.role]
    if model.learner == "oracle":
        assert nuisances.oracle
        return laws.true_law(nuisances.oracle, index, need.role)
    at = -1 if need.role == "participation" else index  # it is fitted on everyone, before the first step
    if model.known:
        law: Law = laws.Binary(column, known := nuisances.known(model, at))
        chance = known(nuisances.across)
        law.issues.fail(~((chance >= 0) & (chance <= 1)), f"the known {nuisances.label(need.key, index)} leaves [0, 1]")
        return law

    levels = step.levels if need.role == "propensity" else 2
    task = mechanism_task(nuisances, need, at, stratum)
    law = _fitted_law(nuisances, model, task, column, levels)
    seen = task.train.max(axis=1, keepdims=True)
    shares = [row_mean(seen * (task.response == level)) / np.maximum(row_mean(seen), 1e-300) for level in range(levels)]
    law.bound_by_default(shares or [0.5], nuisances.rows.shape[2])
    if need.role == "propensity":
        law.issues.sources.insert(0, nuisances.arms(index))
    return law


def mechanism_task(nuisances: Nuisances, need: Need, index: int, stratum: Policy | None = None) -> Task:
    """The regression of a treatment, censoring or participation on its past."""

    def make() -> Task:
        step, at_risk = nuisances.layout.steps[max(index, 0)], nuisances.across.at_risk(index)
        column = {"participation": step.participation, "propensity": step.treatment, "censoring": step.censoring}
        response = masked(nuisances.across[str(column[need.role])], at_risk)
        chosen = both(at_risk, nuisances.followers(stratum, index - 1) if stratum else None)
        is_probability = need.role != "propensity" or step.levels == 2 or bool(step.levels and not need.is_mean)
        return nuisances.task(need, index, response, chosen, is_probability)

    is_plain = not need.is_mean or nuisances.layout.steps[index].levels <= 2
    return nuisances.once((need.role, need.key, is_plain, index, stratum), make)


def _fitted_law(nuisances: Nuisances, model: Model, task: Task, column: str | None, levels: int) -> Law:
    is_glm = is_parametric(model)
    if levels == 2:
        return laws.Binary(column, fitting.fit(model, task), is_glm and model.params["link"] == "logit")
    if levels == CONTINUOUS:  # a flexible learner's own residuals are too small, so it gets the held-out ones
        rows = nuisances.across if is_glm else nuisances.rows
        return laws.NormalDensity(str(column), fitting.fit(model, task), task, rows)
    if is_glm:
        return laws.Categorical(column, [MultinomialLogit(model, task, levels)])
    tasks = (replace(task, response=(task.response == level) * 1.0, fits={}) for level in range(levels))
    return laws.Categorical(column, [fitting.fit(model, each) for each in tasks])
