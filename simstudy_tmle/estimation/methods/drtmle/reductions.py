"""The reduced regressions, whose inputs are the fitted outcome `Qn` and propensity `gn`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit, extremes
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.methods.drtmle.basis import SplineBasis
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Fit, Task
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.settings import Choice, SideModel
from simstudy_tmle.process.rows import Rows

REDUCED_LAYOUT = Layout(("Qn", "gn"), (), (), False, False)
SPLINE_DF = 3


def _inputs(settings: Mapping[str, Any]) -> tuple[str, ...]:
    return ("Qn", "gn") if settings.get(REDUCTION.name) == "bivariate" else ("Qn",)


def _splines(inputs: tuple[str, ...]) -> str:
    return " + ".join(f"ns({name}, {SPLINE_DF})" for name in inputs)


REDUCTION = Choice("reduction", "univariate", "The construction of the clever covariate", ("univariate", "bivariate"))
OF_OUTCOME = SideModel(
    "reduced_outcome", None, "The outcome residual's model in gn", lambda _: ("gn",), False, _splines
)
OF_FOLLOWING = SideModel("reduced_propensity", None, "The treatment's models in Qn", _inputs, True, _splines)
OF_RESIDUAL = SideModel(
    "reduced_residual",
    None,
    "Overrides reduced_propensity for the signed gr2",
    lambda settings: ("Qn",) if _inputs(settings) == ("Qn",) else (),
    False,
    _splines,
    OF_FOLLOWING.name,
)
REDUCING = (REDUCTION, OF_OUTCOME, OF_FOLLOWING, OF_RESIDUAL)


@dataclass(frozen=True)
class Inputs:
    """The current fits of the replicates `chosen`, on some rows."""

    rows: Rows
    chosen: Array
    outcome: Array
    propensity: Array


class Reduction(ABC):
    @abstractmethod
    def fit(self, inputs: Inputs, response: Array, issues: Issues) -> Callable[[Inputs], Array]: ...


class InitialFits:
    """An arm's fits before targeting, as each fold's default reductions are trained on them.

    A held-out prediction comes from the other folds' rows. Training on those of other rows would thus let a row's own
    treatment and outcome reach its reduction. So a GLM gives each fold its own member's predictions. A flexible
    learner's would be overfitted there, and its held-out ones are used.
    """

    def __init__(
        self, nuisances: Nuisances, analysis: Analysis, mean: Mean, outcome: Fit, propensity: Callable[[Rows], Array]
    ) -> None:
        self.nuisances, self.policy = nuisances, nuisances.policy(mean)
        self.functions: dict[str, Callable[[Rows], Array]] = {"Qn": outcome, "gn": propensity}
        self.is_flexible = dict.fromkeys(self.functions, False)
        for role, need in mean.needs.items():
            if any(model and not model.is_fixed and not is_parametric(model) for model in analysis.models_of(need)):
                self.is_flexible["Qn" if role == "outcome" else "gn"] = True

    def for_training(self, name: str) -> Array:
        rows = self.nuisances.rows if self.is_flexible[name] else self.nuisances.across
        return np.broadcast_to(self.functions[name](self.policy.path(rows)), self.nuisances.train.shape)


def reductions_of(
    analysis: Analysis, fits: InitialFits, follows: Array
) -> tuple[Reduction, Reduction, Reduction | None]:
    """The regressions of Y − Q, of I and of (I − g) / g. A bivariate one that the user wrote needs no third."""
    nuisances, everyone, inputs = fits.nuisances, np.ones(follows.shape), _inputs(analysis.settings)

    def written(setting: SideModel, among: Array, label: str) -> Reduction | None:
        model = analysis[setting]
        return _Written(model, nuisances, among, label, setting.is_probability) if model else None

    outcome = written(OF_OUTCOME, follows, "reduced outcome model") or _Chosen(_basis(fits, ("gn",), follows))
    following = written(OF_FOLLOWING, everyone, "reduced propensity")
    if len(inputs) == 2 and following:
        return outcome, following, None
    basis = _basis(fits, inputs, everyone)
    residual = written(OF_RESIDUAL, everyone, "reduced residual") or _Chosen(basis, is_of_weights=True)
    return outcome, following or _Following(basis), residual


def _basis(fits: InitialFits, inputs: tuple[str, ...], among: Array) -> SplineBasis:
    functions, training = [fits.functions[name] for name in inputs], [fits.for_training(name) for name in inputs]
    return SplineBasis(functions, training, fits.nuisances.train * among, SPLINE_DF)


class _Written(Reduction):
    """A model that the user wrote is refitted on the current fits, across the folds and unbounded, as in R."""

    def __init__(self, model: Model, nuisances: Nuisances, among: Array, label: str, is_probability: bool) -> None:
        self.model, self.nuisances, self.among = model, nuisances, among
        self.label, self.is_probability = label, is_probability

    def _rows(self, inputs: Inputs) -> Rows:
        streams = [self.nuisances.rows.streams[index] for index in inputs.chosen]
        fold = None if inputs.rows.fold is None else inputs.rows.fold[inputs.chosen]
        columns = {"Qn": inputs.outcome, "gn": inputs.propensity}
        return Rows(REDUCED_LAYOUT, columns, inputs.outcome.shape, streams, fold)

    def fit(self, inputs: Inputs, response: Array, issues: Issues) -> Callable[[Inputs], Array]:
        rows, among = self._rows(inputs), self.among[inputs.chosen]
        train = self.nuisances.train[inputs.chosen] * among
        fit = fitting.fit(self.model, Task(rows.with_fold(None), 0, response, train, self.label, self.is_probability))
        issues.rest_on(fit.issues)
        if not self.is_probability:
            low, high = extremes(response, among > 0)
            beyond = np.maximum(low - fit(rows), fit(rows) - high) > high - low
            message = f"the {self.label} extrapolates far beyond its responses, which can inflate the standard error"
            fit.issues.warn(beyond & (high > low), message)
        return lambda new: fit(rows if new is inputs else self._rows(new))


class _Chosen(Reduction):
    """The default regression of a residual: a line, or a spline if BIC prefers it.

    With right models the true one is 0, and a spline would be all noise. That of the weights is noisy even as a line,
    so it is 0 unless its slope passes its standard error. BIC would drop slopes that matter. The choice is made once.
    """

    def __init__(self, basis: SplineBasis, is_of_weights: bool = False) -> None:
        self.basis, self.is_of_weights = basis, is_of_weights
        self.kept: Array | None = None

    def fit(self, inputs: Inputs, response: Array, issues: Issues) -> Callable[[Inputs], Array]:
        columns, train = self.basis.training[inputs.chosen], self.basis.train[inputs.chosen]
        coefficients = np.vecdot(columns, (train * response)[:, :, None])
        if self.kept is None:
            noise = np.vecdot(columns**2, (train * response**2)[:, :, None])
            if self.is_of_weights:  # (I − g) / g is skewed, so a sample often lacks the values that carry its variance
                noise = np.maximum(noise, np.vecdot(columns**2, (train * (1 / inputs.propensity - 1))[:, :, None]))
            self.kept = self._kept(coefficients**2 / np.maximum(noise, 1e-300), train.sum(axis=-1, keepdims=True))
        coefficients *= self.kept[inputs.chosen]
        return lambda new: self.basis.combined(coefficients, new.rows, new.chosen)

    def _kept(self, statistics: Array, count: Array) -> Array:
        """Which columns to keep. They are orthogonal, so their score statistics add up."""
        _, line, spline = self.basis.sizes
        bends = (statistics - np.log(np.maximum(count, 2)) * self.basis.is_used)[..., line:].sum(axis=-1)
        has_slope = statistics[..., 1:line].mean(axis=(1, 2))[:, None] >= 1
        least = np.where(has_slope | (not self.is_of_weights), line, 0)
        return np.arange(statistics.shape[-1]) < np.where(bends > 0, spline, least)[..., None]


class _Following(Reduction):
    """The default regression of I: a logistic line or spline, whichever has the least BIC, fitted once."""

    def __init__(self, basis: SplineBasis) -> None:
        self.basis = basis
        self.coefficients: Array | None = None

    def fit(self, inputs: Inputs, response: Array, issues: Issues) -> Callable[[Inputs], Array]:
        if self.coefficients is None:
            line, line_bic = self.basis.logistic(response, self.basis.sizes[1])
            spline, spline_bic = self.basis.logistic(response, self.basis.sizes[2])
            self.coefficients = np.where((spline_bic < line_bic)[..., None], spline, line)
        coefficients = self.coefficients[inputs.chosen]
        return lambda new: expit(self.basis.combined(coefficients, new.rows, new.chosen))
