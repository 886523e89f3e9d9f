"""A user's function as a method: it is called on one data frame at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.columns import EXTRA
from simstudy_tmle.core.guard import guarded
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.plugins import DEFAULT_ESTIMAND, Plugin
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.estimation.influence import Functions
from simstudy_tmle.estimation.mean_fit import MeanFit, one_step, substitution
from simstudy_tmle.estimation.methods.own.answers import Answer, read_answer
from simstudy_tmle.estimation.methods.own.fits import Fits, data_frame
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import ADAPTER, Method
from simstudy_tmle.estimation.settings import CLIP, FLOOR, INFERENCE, REGRESSING, SPLITTING
from simstudy_tmle.estimation.weighting.laws import Bounds, Law
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.learners.base import Fit, Sensitivities
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand, Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import ROLES, Model, Need
from simstudy_tmle.process.rows import Rows


class OwnMethod(Method):
    title = "a plugin"
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, CLIP, FLOOR)
    uses = ROLES
    is_batched = False
    errors = ()

    def __init__(self, plugin: Plugin) -> None:
        self.name, self.plugin = plugin.name, plugin

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        kinds, estimand = self.plugin.option("estimands"), analysis.estimand
        if kinds is None or estimand.kind in kinds or estimand.label in kinds or not estimand.parts:
            return None
        return f"it lists only {', '.join(kinds)}; add '{estimand.label}' to its estimands"

    def notices(self, analysis: Analysis) -> Iterator[str]:
        if self.plugin.option("reads_estimand") is False and analysis.estimand.kind != DEFAULT_ESTIMAND:
            yield f"the R function {self.name} never reads setup$estimand, yet is scored on {analysis.estimand.label}"

    def needs(self, analysis: Analysis, layout: Layout, roles: Collection[str]) -> list[Need]:
        """It may ask for the fits of any arm, whatever the estimand's own models are."""
        needs = super().needs(analysis, layout, roles)
        plain = [need for role in roles if (need := Need.of(role, layout)).steps]
        is_shifted = any(need.is_classifier for need in needs)
        return [*(need for need in plain if not (is_shifted and need.role == "propensity")), *needs]

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "own"

    def describes_weights(self, analysis: Analysis, diagnose: bool) -> bool:
        return False

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        rows, issues, answers = nuisances.rows, Issues(), []
        for replicate in range(rows.shape[0]):
            answers.append(Answer(np.nan))
            frame, fits, trouble = data_frame(rows, replicate), Fits(nuisances, analysis, replicate), Issues()
            with guarded(trouble, replicate, f"estimator {self.name}", rows.streams[replicate], rows.layout.is_private):
                returned = self.plugin.function(frame, fits, **analysis.params)
                answers[-1] = read_answer(returned, rows.shape[2])
            fits.report_to(issues)
            issues.copy_from(trouble, range(rows.shape[0]))
        return self._gathered(nuisances, analysis, answers, issues)

    def _gathered(self, nuisances: Nuisances, analysis: Analysis, answers: list[Answer], issues: Issues) -> Estimate:
        def on_scale(values: Array) -> Array:
            return np.log(values) if analysis.estimand.is_ratio else values

        def given(name: str) -> Array:
            return np.array([answer.numbers.get(name, np.nan) for answer in answers])

        values = np.array([answer.estimate for answer in answers])
        if analysis.estimand.is_ratio:
            issues.fail(values <= 0, f"the estimator {self.name} gave a ratio that is not positive")
        estimate = Estimate(on_scale(values), issues)
        for name in sorted({name for answer in answers for name in answer.extras}):
            estimate.columns[f"{EXTRA}{name}"] = np.array([answer.extras.get(name, np.nan) for answer in answers])
        if analysis.se == "own":
            rows, design = nuisances.rows, design_of(analysis, nuisances.layout)
            blank = np.full(rows.shape[2], np.nan)
            influence = np.stack([blank if each.influence is None else each.influence for each in answers])[:, None]
            estimate.se = np.where(np.isnan(given("se")), design.standard_error(influence, rows), given("se"))
            estimate.limits = on_scale(np.maximum(given("ci_lower"), _least(analysis))), on_scale(given("ci_upper"))
            estimate.df = given("df")
            if analysis.interval == "t":
                estimate.df = np.where(np.isnan(estimate.df), design.degrees_of_freedom(rows), estimate.df)
        if any(answer.functions for answer in answers) and _can_decompose(analysis.estimand, nuisances.layout):
            estimate.has_fits = np.array([bool(answer.functions) for answer in answers])
            estimate.make_fits = lambda: _own_fits(nuisances, analysis.estimand.means, answers)
        return estimate


def _least(analysis: Analysis) -> float:
    return 0.0 if analysis.estimand.is_ratio else -np.inf


def _can_decompose(estimand: Estimand, layout: Layout) -> bool:
    """A plugin's two functions are those of the arms of one treatment."""
    means = estimand.means
    are_arms = all(isinstance(mean.regime.rules[0], Number) and mean.layout == layout for mean in means)
    return layout.is_point_treatment and 0 < len(means) == len(estimand.parts) and are_arms


class _Given(Fit):
    """The function that each replicate's call returned, at the treatment that a view of the rows sets."""

    def __init__(self, role: str, answers: Sequence[Answer], sample: Rows) -> None:
        self.role, self.answers, self.streams, self.issues = role, answers, sample.streams, Issues()

    def predict(self, rows: Rows) -> Array:
        step, layout = rows.layout.steps[0], rows.layout
        known = [name for name in layout.columns if layout.inputs[name] <= set(step.known)]
        arm, values = int(rows[str(step.treatment)]), np.full((len(self.answers), 1, rows.shape[2]), np.nan)
        for replicate, answer in enumerate(self.answers):
            if answer.functions:
                label = f"plugin's {self.role} function"
                with guarded(self.issues, replicate, label, self.streams[replicate], layout.is_private):
                    frame = data_frame(rows, replicate % rows.shape[0], known)
                    values[replicate, 0] = np.asarray(answer.functions[self.role](frame, arm), dtype=float).ravel()
        return values


class _GivenLaw(Law):
    def probability(self, rows: Rows) -> Array:
        return self.fits[0](rows)

    def influence(self, sensitivities: Sensitivities) -> Any:
        return 0.0


def _check_arms(propensity: _Given, rows: Rows) -> None:
    """The probability of treatment, returned for both arms, would give wrong terms that look right."""
    step = rows.layout.steps[0]
    if step.levels == 2:
        control, treated = (propensity(rows.setting({str(step.treatment): np.float64(arm)})) for arm in (0, 1))
        is_same = (control == treated).all(axis=-1) & (treated != 0.5).any(axis=-1)
        propensity.issues.fail(is_same, "the plugin's propensity ignores the arm; it must give that arm's probability")


def _own_fits(nuisances: Nuisances, means: Sequence[Mean], answers: Sequence[Answer]) -> list[MeanFit]:
    """The plugin's functions do not depend on the folds, and serve every mean."""
    whole = nuisances.once("whole", lambda: Nuisances(nuisances.across, nuisances.oracle))
    outcome, propensity = (_Given(role, answers, whole.rows) for role in ("outcome", "propensity"))
    _check_arms(propensity, whole.rows)
    return [_one_step_at(whole, mean, outcome, propensity) for mean in means]


def _one_step_at(whole: Nuisances, mean: Mean, outcome: Fit, propensity: Fit) -> MeanFit:
    law = _GivenLaw(mean.layout.treatments[0], [propensity])
    subgroup = Subgroup(mean.among, whole.rows) if mean.among else None
    weights = Weights([[law]], whole.policy(mean), Bounds(), subgroup)
    fit = substitution(whole, Functions.of(mean, [outcome], weights), [outcome], Issues(weights.issues))
    return one_step(fit, weights, normalize=False)


ADAPTER.append(OwnMethod)
