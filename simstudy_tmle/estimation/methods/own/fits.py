"""What a user's estimator is given beside its data frame."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import LEVEL
from simstudy_tmle.estimation.weighting.fitting import weights_of
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.r_syntax import as_r
from simstudy_tmle.learners.design import Encoder
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout, Step, constant_regime
from simstudy_tmle.process.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


class Fits:
    """What a plugin estimator knows of one data set. Each fit is the scenario's, cross-fitted if it says so.

    An `arm` is a treatment level, or the name of one of the estimand's regimes. `time` counts from 1, however the
    treatments are numbered. It defaults to the first time for `outcome` and to the last for the others.
    """

    def __init__(self, nuisances: Nuisances, analysis: Analysis, replicate: int) -> None:
        self._nuisances, self._analysis, self._replicate = nuisances, analysis, replicate
        self._means, self._issues = analysis.estimand.means, Issues()
        rows, estimand, steps = nuisances.rows, analysis.estimand, nuisances.layout.steps
        self.estimand = estimand.kind
        self.regimes = list(dict.fromkeys(mean.regime.name for mean in self._means))
        self.variable = next((getattr(part, "variable", None) for part in estimand.parts), None)
        self.probability = next((getattr(part, "probability", None) for part in estimand.parts), None)
        self.treatment_name = next(iter(rows.layout.treatments), None)
        self.outcome_name = steps[-1].outcome if steps else None
        self.covariates = list(steps[0].past) if steps else []
        self.roles = roles_of(rows.layout)
        self.scenario, self.n = analysis.context["scenario"], rows.shape[2]
        self.parameters, self.level = dict(analysis.context["parameters"]), analysis[LEVEL]
        self.fold = None if rows.fold is None else rows.fold[replicate, 0].copy()
        self.rng = np.random.default_rng(rows.streams[replicate].seed("plugin estimator"))

    def outcome(self, arm: int | str, time: int = 1) -> Array:
        """Each row's predicted outcome under an arm."""
        mean, nuisances = self._mean(arm), self._nuisances
        fits, index = Recursion(nuisances, self._analysis, mean).untargeted(), _step(time, mean.horizon)
        values = nuisances.policy(mean).average(fits[index], nuisances.rows, index)
        return self._own(values, *(fit.issues for fit in fits))

    def propensity(self, arm: int | str = 1, time: int | None = None) -> Array:
        """Each row's bounded probability of following an arm, uncensored, through a time."""
        mean = self._mean(arm)
        weights = weights_of(self._nuisances, self._analysis, mean)
        inverse = weights.inverse(weights.policy.path(self._nuisances.rows), _step(time, mean.horizon))
        return self._own(1 / inverse, weights.issues)

    def weights(self, arm: int | str, time: int | None = None) -> Array:
        """Each row's inverse probability weight, which is 0 unless it followed the arm."""
        mean = self._mean(arm)
        weights = weights_of(self._nuisances, self._analysis, mean)
        return self._own(weights.carried(self._nuisances.rows, _step(time, mean.horizon)), weights.issues)

    def formula(self, role: str, time: int | None = None) -> str:
        """The scenario's formula for `outcome`, `propensity` or another model, as R writes it: `y ~ a + I(x^2)`."""
        formula, step = self._formula(role, time)
        responses = {"propensity": step.treatment, "censoring": step.censoring, "participation": step.participation}
        return as_r(responses.get(role) or step.outcome or str(self.outcome_name), formula)

    @property
    def formulas(self) -> dict[str, str]:
        """Those of all the models that have one, by role."""
        found = {}
        for role in dict.fromkeys(need.role for need in self._analysis.by_need):
            with suppress(InputError):
                found[role] = self.formula(role)
        return found

    def matrix(self, role: str, arm: float | None = None, time: int | None = None) -> Array:
        """That formula's columns, without the intercept; with `arm`, as if every row had that treatment."""
        (formula, step), rows = self._formula(role, time), self._nuisances.across
        index = -1 if role == "participation" else rows.layout.steps.index(step)
        encoder = rows.cached(("encoder", formula.text, index), formula.columns, lambda: Encoder(formula, index, rows))
        view = rows if arm is None else rows.setting(dict.fromkeys(rows.layout.treatments, np.float64(arm)))
        features = encoder.design(view).features[self._replicate, 0]
        if not encoder.levels:
            return features.copy()
        # Which levels the block's other data sets have must not matter.
        is_seen = (np.abs(encoder.design(rows).features[self._replicate, 0]) > 1e-12).any(axis=0)
        return features[:, ~encoder.indicators | is_seen]

    def _formula(self, role: str, time: int | None) -> tuple[Formula, Step]:
        layout = self._nuisances.layout
        by_role = {need.role: models for need, models in self._analysis.by_need.items() if need.layout == layout}
        if role not in by_role:
            raise InputError(unknown("model", role, by_role))
        present = [pair for pair in zip(by_role[role], layout.steps, strict=True) if pair[0]]
        model, step = present[_step(time, len(present))]
        assert model
        formulas = [member.formula for member in model.members if member.formula]
        if not formulas:
            raise InputError(f"the {role} model is {model.learner}, which has no formula")
        return formulas[0], step

    def _mean(self, arm: int | str) -> Mean:
        layout = self._nuisances.layout
        means = [mean.everyone() for mean in self._means if mean.layout == layout]
        if isinstance(arm, str):
            if not (named := [mean for mean in means if mean.regime.name == arm]):
                raise InputError(unknown("regime of this estimand", arm, self.regimes))
            return named[0]
        if not layout.treatments or any(step.treatment and arm not in range(step.levels) for step in layout.steps):
            raise InputError(f"the treatment has no level {arm}")
        regime = constant_regime(layout, float(arm), {1: "treated", 0: "control"}.get(arm, str(arm)))
        return (
            replace(means[0], regime=regime)
            if means
            else Mean(layout, regime, len(layout.steps), layout.binary_outcome)
        )

    def _own(self, values: Array, *issues: Issues) -> Array:
        for each in issues:
            self._issues.rest_on(each)
        return np.broadcast_to(values, self._nuisances.rows.shape)[self._replicate, 0].copy()

    def report_to(self, issues: Issues) -> None:
        """Pass on what went wrong in the fits that were asked for, in this data set alone."""
        for record, found in ((issues.fail, self._issues.failed()), (issues.warn, self._issues.warned())):
            if self._replicate in found:
                record(self._replicate, found[self._replicate])


def _step(time: int | None, count: int) -> int:
    if time is not None and time not in range(1, count + 1):
        raise InputError(f"time counts from 1 to {count}, however the treatments are numbered, not {time}")
    return (count if time is None else int(time)) - 1


def roles_of(layout: Layout) -> dict[str, list[str]]:
    """The columns of each role that the study has."""
    covariates = layout.steps[0].past if layout.steps else ()
    roles = {
        "treatment": layout.treatments,
        "outcome": [step.outcome for step in layout.steps],
        "censoring": layout.censoring,
        "covariates": covariates,
        "instrument": layout.by_instrument.treatments if layout.by_instrument else (),
        "participation": [layout.participation],
        "cluster": [layout.cluster],
        "strata": layout.strata,
    }
    return {role: present for role, columns in roles.items() if (present := [name for name in columns if name])}


def data_frame(rows: Rows, replicate: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
    import pandas as pd

    values = {name: np.broadcast_to(rows[name], rows.shape)[replicate, 0] for name in columns or rows.layout.columns}
    texts = {
        name: pd.Categorical.from_codes(np.nan_to_num(values[name], nan=-1).astype(int), pd.Index(levels))
        for name, levels in rows.layout.levels.items()
        if name in values
    }
    return pd.DataFrame(values | texts)
