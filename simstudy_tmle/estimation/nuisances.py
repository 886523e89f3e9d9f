"""The nuisance fits of a block under one split into folds. Each is made once, for all scenarios and estimators."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, both, masked, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.estimation import laws
from simstudy_tmle.estimation.scaling import outcome_limits, scales_outcome
from simstudy_tmle.estimation.weights import Weights
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fit, Fixed, Task
from simstudy_tmle.learners.by_arm import ByArm
from simstudy_tmle.learners.glm.linear_algebra import Split
from simstudy_tmle.learners.glm.multinomial import MultinomialLogit
from simstudy_tmle.model.layout import CONTINUOUS
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.study import Analysis, Mean
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.policy import Policy, policy_of
from simstudy_tmle.process.rows import Rows


class Nuisances:
    """`rows` predicts each row from its own fold's fits, and `across` from every fold's."""

    def __init__(self, rows: Rows, fold: Array | None, folds: int, oracle: Oracle | None) -> None:
        self.rows, self.across, self.oracle, self.layout = rows.with_fold(fold), rows, oracle, rows.layout
        self.train = np.ones(rows.shape) if fold is None else (fold != np.arange(folds)[:, None]).astype(float)
        self.split = None if fold is None else Split(fold, folds)
        self.once = Memo()

    def policy(self, mean: Mean) -> Policy:
        return policy_of(mean.regime, self.layout)

    def label(self, role: str, index: int) -> str:
        return f"{role} model" + (f" at time {self.layout.steps[index].time}" if len(self.layout.steps) > 1 else "")

    def task(self, role: str, index: int, response: Any, chosen: Array | None, probability: bool) -> Task:
        train = self.train if chosen is None else self.train * chosen
        return Task(self.across, index, response, train, self.label(role, index), probability, split=self.split)

    def followers(self, policy: Policy, index: int) -> Array | None:
        agreement = policy.agreement(self.across, index)
        return agreement > 0 if np.ndim(agreement) else None

    def support(self, mean: Mean) -> Issues:
        """Fails the replicates in which nobody follows a regime. Every method asks this first."""

        def check() -> Issues:
            issues, policy, rows = Issues(), self.policy(mean), self.across
            for index, step in enumerate(self.layout.steps[: mean.horizon]):
                reached = both(self.followers(policy, index - 1), rows.at_risk(index))
                if (stayed := both(self.followers(policy, index), rows.uncensored(index))) is not None:
                    lost = ~stayed.any(axis=-1) & (True if reached is None else reached.any(axis=-1))
                    when = f" through time {step.time}" if len(self.layout.steps) > 1 else ""
                    who = f"follows the regime '{mean.regime.name}'" if any(mean.regime.rules) else "is observed"
                    issues.fail(
                        lost,
                        f"no row {who}{when}" + " without being censored" * bool(step.censoring and step.treatment),
                    )
            return issues

        return self.once(("support", mean), check)

    def _check_arms(self, index: int, issues: Issues) -> None:
        """At the first treatment, a training set with one arm says nothing about the other."""
        step = self.layout.steps[index]
        if step.treatment and step.levels and not any(earlier.treatment for earlier in self.layout.steps[:index]):
            one_arm = ~np.isnan(self._mechanism_task("propensity", index, None).constant)
            where = "a training set holds" if self.train.shape[1] > 1 else "the data hold"
            issues.fail(one_arm, f"{where} only one arm of the treatment '{step.treatment}'")

    def weights(self, analysis: Analysis, mean: Mean) -> Weights:
        policy = self.policy(mean)
        stratum = policy if analysis.per_arm and not policy.stochastic else None
        found = tuple(
            tuple(
                self.law(role, models[index], index, stratum if role == "propensity" and index else None)
                for role, models in (("propensity", analysis.propensity), ("censoring", analysis.censoring))
                if models and models[index]
            )
            for index in range(mean.horizon)
        )
        share = row_mean(self.across[str(self.layout.steps[0].treatment)]) if mean.among_treated else None
        return self.once((found, mean, analysis.bounds), lambda: Weights(found, policy, analysis.bounds, share))

    def law(self, role: str, model: Any, index: int, stratum: Policy | None) -> laws.Law:
        return self.once((role, model, index, stratum), lambda: self._law(role, model, index, stratum))

    def _mechanism_task(self, role: str, index: int, stratum: Policy | None) -> Task:
        def make() -> Task:
            step, at_risk = self.layout.steps[index], self.across.at_risk(index)
            response = masked(self.across[str(step.censoring if role == "censoring" else step.treatment)], at_risk)
            chosen = both(at_risk, self.followers(stratum, index - 1) if stratum else None)
            return self.task(role, index, response, chosen, role == "censoring" or step.levels != CONTINUOUS)

        return self.once((role, index, stratum), make)

    def _law(self, role: str, model: Model, index: int, stratum: Policy | None) -> laws.Law:
        step = self.layout.steps[index]
        column, levels = (None, 2) if role == "censoring" else (step.treatment, step.levels)
        if model.learner == "oracle":
            assert self.oracle
            return laws.true_law(self.oracle, index, role)
        if model.known:
            known = self._known(model, index)
            chance = masked(known(self.across), self.across.at_risk(index))
            known.issues.fail(~((chance >= 0) & (chance <= 1)), f"the known {self.label(role, index)} leaves [0, 1]")
            return laws.Binary(column, known)
        law = self._fitted_law(model, self._mechanism_task(role, index, stratum), column, levels)
        if column:
            self._check_arms(index, first := Issues())
            law.issues.sources.insert(0, first)
        return law

    def _fitted_law(self, model: Model, task: Task, column: str | None, levels: int) -> laws.Law:
        is_glm = model.learner == "glm"
        if levels == 2:
            return laws.Binary(column, fitting.fit(model, task), is_glm and model.params["link"] == "logit")
        if levels == CONTINUOUS:  # a flexible learner's own residuals are too small, so it gets the held-out ones
            return laws.NormalDensity(str(column), fitting.fit(model, task), task, self.across if is_glm else self.rows)
        if is_glm:
            return laws.Categorical(column, [MultinomialLogit(model, task, levels)])
        tasks = (replace(task, response=(task.response == level) * 1.0, fits={}) for level in range(levels))
        return laws.Categorical(column, [fitting.fit(model, each) for each in tasks])

    def _known(self, model: Model, index: int) -> Fit:
        tree = model.known
        assert tree
        return Fixed(lambda rows: masked(evaluate(tree, rows), rows.at_risk(index)))

    def regression(
        self, analysis: Analysis, mean: Mean, index: int, response: Callable[[], Array], source: Hashable
    ) -> Fit:
        """The outcome regression of a step. `source` is the same for equal responses."""
        model, policy, steps = analysis.outcome[index], self.policy(mean), self.layout.steps
        assert model
        if model.learner == "oracle":
            assert self.oracle
            return self.once(true := self.oracle.regression(mean, index), lambda: Fixed(true))
        if model.known:
            return self.once(("known outcome", model, index), lambda: self._known(model, index))
        scaling = analysis.outcome_range if scales_outcome(model, self.across) else None

        def fit_on(subset: Hashable, chosen: Callable[[], Array | None]) -> Fit:
            def make() -> tuple[Task, Issues]:
                values = self.once(("response", index, source), response)
                rows = both(self.across.uncensored(index), chosen())
                task = self.task("outcome", index, values, rows, self.layout.binary_outcome)
                self._check_arms(index, issues := Issues())
                task.limits = outcome_limits(self.across, scaling, issues) if scaling else None
                return task, issues

            task, issues = self.once(("outcome", index, source, subset, scaling), make)
            fit = fitting.fit(model, task)
            fit.issues.rest_on(issues)
            return fit

        latest = next((step for step in steps[index::-1] if step.treatment), None)
        if not analysis.per_arm or not latest:
            return fit_on(None, lambda: None)
        if len(steps) > 1 and not policy.stochastic:
            return fit_on(policy, lambda: self.followers(policy, index))
        treatment = str(latest.treatment)
        by_arm = ByArm(treatment, latest.levels, lambda level: fit_on(level, lambda: self.across[treatment] == level))
        return self.once(("by arm", model, index, source, scaling, policy), lambda: by_arm)
