"""Users' own estimators: each is called on one data frame, with the shared nuisance fits at hand."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation import methods, sequential
from simstudy_tmle.estimation.estimate import Estimate, standard_error
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.learners.one_by_one import guarded
from simstudy_tmle.model.layout import constant_regime
from simstudy_tmle.model.study import Analysis, Estimand, Mean
from simstudy_tmle.process.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


class Fits:
    """What a plugin estimator knows of one data set. Each fit is the scenario's, cross-fitted if it says so.

    An `arm` is a treatment level, or the name of one of the estimand's regimes. `time` counts from 1, however the
    treatments are numbered. It defaults to the first time for `outcome` and to the last for the others.
    """

    def __init__(
        self, nuisances: Nuisances, analysis: Analysis, estimand: Estimand, replicate: int, issues: Issues
    ) -> None:
        self._nuisances, self._analysis, self._replicate, self._issues = nuisances, analysis, replicate, issues
        rows, self._means = nuisances.rows, estimand.means
        self.estimand = estimand.kind
        self.regimes = [mean.regime.name for mean in estimand.means]
        self.variable, self.probability = estimand.variable, estimand.probability
        steps = rows.layout.steps
        self.treatment_name = steps[0].treatment if steps else None
        self.outcome_name = steps[-1].outcome if steps else None
        self.covariates = list(steps[0].past) if steps else []
        self.fold = None if rows.fold is None else rows.fold[replicate, 0].copy()
        self.rng = np.random.default_rng(rows.streams[replicate].seed("plugin estimator"))

    def outcome(self, arm: int | str, time: int = 1) -> Array:
        """Each row's predicted outcome under an arm."""
        mean, nuisances = self._mean(arm), self._nuisances
        fits = sequential.untargeted(nuisances, self._analysis, mean)
        values = nuisances.policy(mean).average(fits[index := _step(time, mean)], nuisances.rows, index)
        return self._own(values, *(fit.issues for fit in fits))

    def propensity(self, arm: int | str = 1, time: int | None = None) -> Array:
        """Each row's bounded probability of following an arm, uncensored, through a time."""
        mean = self._mean(arm)
        weights = self._nuisances.weights(self._analysis, mean)
        inverse = weights.inverse(weights.policy.path(self._nuisances.rows), _step(time, mean))
        return self._own(1 / inverse, weights.issues)

    def weights(self, arm: int | str, time: int | None = None) -> Array:
        """Each row's inverse probability weight, which is 0 unless it followed the arm."""
        mean = self._mean(arm)
        weights = self._nuisances.weights(self._analysis, mean)
        return self._own(weights.carried(self._nuisances.rows, _step(time, mean)), weights.issues)

    def _mean(self, arm: int | str) -> Mean:
        layout = self._nuisances.layout
        if isinstance(arm, str):
            if arm not in self.regimes:
                raise InputError(unknown("regime of this estimand", arm, self.regimes))
            return replace(self._means[self.regimes.index(arm)], among_treated=False)
        if not self._means or any(step.treatment and arm not in range(step.levels) for step in layout.steps):
            raise InputError(f"the treatment has no level {arm}")
        name = {1: "treated", 0: "control"}.get(arm, str(arm))
        return Mean(constant_regime(layout, float(arm), name), self._means[0].horizon)

    def _own(self, values: Array, *issues: Issues) -> Array:
        for each in issues:
            self._issues.rest_on(each)
        return np.broadcast_to(values, self._nuisances.rows.shape)[self._replicate, 0].copy()


def _step(time: int | None, mean: Mean) -> int:
    if time is not None and time not in range(1, mean.horizon + 1):
        raise InputError(f"time counts from 1 to {mean.horizon}, however the treatments are numbered, not {time}")
    return (mean.horizon if time is None else int(time)) - 1


def data_frame(rows: Rows, replicate: int) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({name: rows[name][replicate, 0] for name in rows.layout.columns})


def own_estimate(nuisances: Nuisances, analysis: Analysis, estimand: Estimand) -> Estimate:
    assert analysis.plugin
    rows, issues = nuisances.rows, Issues()
    values, errors = np.full((2, rows.shape[0]), np.nan)
    for replicate in range(rows.shape[0]):
        with guarded(issues, replicate, f"estimator {analysis.plugin.name}"):
            fits = Fits(nuisances, analysis, estimand, replicate, issues)
            answer = analysis.plugin.function(data_frame(rows, replicate), fits, **analysis.params)
            values[replicate], errors[replicate] = _read(answer, rows.shape[2])
    if estimand.is_ratio:
        issues.fail(values <= 0, f"the estimator {analysis.plugin.name} gave a ratio that is not positive")
        values = np.log(values)
    estimate = Estimate(values, issues, errors if analysis.se == "own" else None)
    if issues.sources:  # it used the shared fits, so its error can be decomposed at them
        estimate.fits = [methods.aipw(nuisances, analysis, mean) for mean in estimand.means]
    return estimate


def _read(answer: Any, n: int) -> tuple[float, float]:
    pair: Any = answer if isinstance(answer, tuple | list) and len(answer) == 2 else (answer, None)
    value, spread = pair
    if value is None or np.ndim(value) or (spread is not None and np.shape(spread) not in ((), (n,))):
        raise TypeError("it must return an estimate, (estimate, se), or (estimate, one influence value for each row)")
    if np.ndim(spread):
        return float(value), standard_error(np.asarray(spread, dtype=float))[0]
    if spread is not None and spread < 0:
        raise ValueError("its standard error is negative")
    return float(value), np.nan if spread is None else float(spread)
