"""The backward recursion of outcome regressions. One time is the case with a single step."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from simstudy_tmle.core.arrays import Array, both, extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.fluctuation import Scale
from simstudy_tmle.estimation.influence import Functions, next_value
from simstudy_tmle.estimation.mean_fit import MeanFit, substitution
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.scaling import Limits, range_setting, response_limits, scales_response
from simstudy_tmle.estimation.settings import OUTCOME_FIT, TRIM, WEIGHTED
from simstudy_tmle.estimation.weighting.fitting import checked_weights, subgroup_of, weights_of
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fit, Fixed, Task
from simstudy_tmle.learners.by_arm import ByArm
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.nuisance import Model, Need


class Recursion:
    """The regressions of one mean. Each is made once, for all scenarios, estimators and estimands that ask for it."""

    def __init__(self, nuisances: Nuisances, analysis: Analysis, mean: Mean, need: Need | None = None) -> None:
        self.nuisances, self.analysis, self.mean, self.policy = nuisances, analysis, mean, nuisances.policy(mean)
        self.need = need or mean.needs["outcome"]
        self.models = analysis.models_of(self.need)
        self.case_weights = weights_of(nuisances, analysis, mean) if analysis[WEIGHTED] else None

    def untargeted(self) -> list[Fit]:
        fits: list[Fit] = []
        for index in reversed(range(self.mean.horizon)):
            fits.insert(0, self.regress(index, fits[0] if fits else None))
        return fits

    def substitution(self) -> MeanFit:
        """G-computation. The weights are fitted only if something asks for them."""
        nuisances, analysis, mean, regressions = self.nuisances, self.analysis, self.mean, self.untargeted()
        issues = Issues(nuisances.support(mean))
        if self.case_weights or analysis[TRIM]:
            checked_weights(nuisances, analysis, mean, issues)
        subgroup = subgroup_of(nuisances, analysis, mean)
        functions = Functions(mean, regressions, subgroup, partial(weights_of, nuisances, analysis, mean))
        fit = substitution(nuisances, functions, regressions, issues)
        return replace(fit, scores=None, case_weights=self.case_weights)

    def regress(self, index: int, following: Fit | None) -> Fit:
        """Each fold regresses its own members' predictions, so a held-out row's outcome never reaches it."""
        source = (following, self.policy, self.mean.response) if following else self.mean.final
        return self.fit(index, partial(next_value, self.nuisances.across, self.mean, index, following), source)

    def fit(self, index: int, response: Callable[[], Array], source: Hashable) -> Fit:
        """The regression of a step. `source` is the same for equal responses."""
        nuisances, model, steps = self.nuisances, self.models[index], self.mean.layout.steps
        assert model
        if model.learner == "oracle":
            assert nuisances.oracle
            true = nuisances.oracle.regression(self.mean, index)
            return nuisances.once(true, lambda: Fixed(true))
        if model.known:
            return nuisances.known(model, index)

        fit_on = partial(self._fit_on, model, index, response, source)
        latest = next((step for step in steps[index::-1] if step.treatment), None)
        if not latest or not (self.need.by_arm or self.analysis[OUTCOME_FIT] == "per_arm"):
            return fit_on(None, lambda: None)
        if len(steps) > 1 and not self.policy.stochastic:
            return fit_on(self.policy, lambda: nuisances.followers(self.policy, index))
        treatment = str(latest.treatment)
        by_arm = ByArm(treatment, latest.levels, lambda arm: fit_on(arm, lambda: nuisances.across[treatment] == arm))
        key = "by arm", self.need, model, index, source, self._scaling(model), self.policy, self.case_weights
        return nuisances.once(key, lambda: by_arm)

    def _scaling(self, model: Model) -> str | tuple[float, ...] | None:
        return range_setting(self.analysis, self.mean) if scales_response(model, self.mean) else None

    def _fit_on(
        self,
        model: Model,
        index: int,
        response: Callable[[], Array],
        source: Hashable,
        subset: Hashable,
        chosen: Callable[[], Array | None],
    ) -> Fit:
        nuisances, rows, scaling = self.nuisances, self.nuisances.across, self._scaling(model)
        is_probability = self.mean.binary and index >= self.need.unbounded_before

        def make() -> tuple[Task, Issues]:
            values = nuisances.once(("response", index, source), response)
            issues, weights = Issues(nuisances.arms(index)), None
            if self.case_weights:
                weights = self.case_weights.clever(rows if nuisances.is_split("outcome") else nuisances.rows, index)
            task = nuisances.task(
                self.need, index, values, both(rows.uncensored(index), chosen()), is_probability, weights
            )
            if scaling:
                task.limits = response_limits(rows, self.mean, scaling, issues)
            return task, issues

        key = self.need.key, index, source, subset, scaling, is_probability, self.case_weights
        task, issues = nuisances.once(key, make)
        fit = fitting.fit(model, task)
        fit.issues.rest_on(issues)
        return fit

    def scale(self, bound: float, issues: Issues) -> Scale:
        """The scale on which the regressions are targeted."""
        setting = range_setting(self.analysis, self.mean)
        predictions = self._predicted() if setting == "auto" else []
        return Scale(response_limits(self.nuisances.rows, self.mean, setting, issues, predictions), bound)

    def _predicted(self) -> list[Limits]:
        """The extremes of the untargeted predictions, where they may leave the responses' range and are cheap."""
        rows, mean, models = self.nuisances.rows, self.mean, self.models[: self.mean.horizon]
        is_cheap = mean.horizon == 1 or all(model and (model.is_fixed or is_parametric(model)) for model in models)
        if mean.binary or not is_cheap or any(scales_response(model, mean) for model in models):
            return []
        return [
            extremes(fit(branch), branch.at_risk(index))
            for index, fit in enumerate(self.untargeted())
            for branch, _ in self.policy.branches(rows, index)
        ]
