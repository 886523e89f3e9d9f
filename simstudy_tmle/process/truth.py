"""True values, with the standard errors of their computation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, located
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Name, Number, call
from simstudy_tmle.model.layout import Process
from simstudy_tmle.model.study import Estimand, Mean
from simstudy_tmle.process import contrasts
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.integrate import error_of_sets, integrate
from simstudy_tmle.process.intervention import check_regime, counterfactual
from simstudy_tmle.process.quantiles import quantile_law


@dataclass(frozen=True)
class Truth:
    """`value` and `error` are on the log scale for a ratio.

    `means` are an estimand's true means, or the variable's mean. `treated_share` is for `att`, and `variance` is that
    of the efficient influence function, where it is known.
    """

    value: float
    error: float
    means: tuple[float, ...] = ()
    treated_share: float = 1.0
    variance: float = np.nan


def true_value(process: Process, estimand: Estimand, seed: int) -> Truth:
    with located(estimand.place), np.errstate(all="ignore"):
        if estimand.kind == "quantile":
            law, q = quantile_law(process, str(estimand.variable), seed), float(estimand.probability or 0)
            return Truth(law.quantile(q), error_of_sets(law.quantiles(q)), variance=q * (1 - q) / law.density(q) ** 2)
        if estimand.variable:
            return _moment(process, estimand.variable, estimand.kind, seed)
        return _causal(process, estimand, seed)


def _causal(process: Process, estimand: Estimand, seed: int) -> Truth:
    sets, share = _mean_sets(process, estimand.means, seed)
    means = tuple(float(values.mean()) for values in sets)
    for mean, value in zip(estimand.means, means, strict=True):
        if not np.isfinite(value):
            raise InputError(f"the outcome has no finite mean under '{mean.regime.name}'")
        if not contrasts.is_defined(estimand.kind, value):
            needs = "between 0 and 1" if estimand.kind == "or" else "positive"
            raise InputError(
                f"{estimand.kind} needs means that are {needs}, but that of '{mean.regime.name}' is {value:.4g}"
            )
    error = error_of_sets(contrasts.linear(contrasts.gradient(estimand.kind, means), sets))
    return Truth(float(contrasts.combine(estimand.kind, means)), float(error), means, share)


@lru_cache(maxsize=64)
def _mean_sets(process: Process, means: tuple[Mean, ...], seed: int) -> tuple[list[Array], float]:
    for mean in means:
        check_regime(process, mean.regime)
    if not means[0].among_treated:
        return integrate([Expectation(*counterfactual(process, mean)) for mean in means], seed), 1.0
    treatment = next(variable for variable in process.variables if variable.name == process.layout.steps[0].treatment)
    natural = Variable("natural treatment", treatment.tree, treatment.place)
    tilted = [counterfactual(process, mean) for mean in means]
    expectations = [
        Expectation([*variables, natural], call("*", Name(natural.name), target)) for variables, target in tilted
    ]
    *totals, share = integrate([*expectations, Expectation(process.variables, Name(treatment.name))], seed)
    return [total / share for total in totals], float(share.mean())


def _moment(process: Process, name: str, kind: str, seed: int) -> Truth:
    def central(power: float, centre: float) -> Array:
        deviation = call("+", Name(name), Number(-centre))
        target = deviation if power == 1 else call("^", deviation, Number(power))
        return _moment_sets(process, target, seed)

    mean = central(1, 0.0)
    if not np.isfinite(centre := float(mean.mean())):
        raise InputError(f"'{name}' has no finite mean")
    variance = central(2, centre)
    if kind == "mean":
        return Truth(centre, error_of_sets(mean), (centre,), variance=_if_settled(variance))
    if np.isnan(value := _if_settled(variance)):
        raise InputError(f"the variance of '{name}' does not settle as points are added, so it may be infinite")
    return Truth(value, error_of_sets(variance), (centre,), variance=_if_settled(central(4, centre)) - value**2)


@lru_cache(maxsize=64)
def _moment_sets(process: Process, target: Any, seed: int) -> Array:
    return integrate([Expectation(process.variables, target)], seed)[0]


def _if_settled(sets: Array) -> float:
    return float(sets.mean()) if error_of_sets(sets) <= 0.01 * sets.mean() else np.nan
