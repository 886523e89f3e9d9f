"""The families and links of a GLM: what its score and its information are at a linear predictor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, expit, logit, normal_density, weighted
from simstudy_tmle.language.functions import special


@dataclass(frozen=True)
class Link:
    """`slope` and `bend` are the mean's first two derivatives in the predictor, from the predictor and the mean.

    Links of the binomial family alone need no `bend`. A power link carries units.
    """

    predictor: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    slope: Callable[[Array, Array], Any]
    bend: Callable[[Array, Array], Any] | None = None
    is_power: bool = False


def _probit_hazards(predictor: Array) -> tuple[Array, Array, Array, Array]:
    inner = math.sqrt(2 / math.pi) / special("erfcx")(np.abs(predictor) / math.sqrt(2))
    slope = normal_density(predictor)
    outer = slope / (1 - slope / inner)
    up, down = np.where(predictor < 0, inner, outer), np.where(predictor < 0, outer, inner)
    return up, down, up * (up + predictor), down * (down - predictor)


def _cloglog_hazards(predictor: Array) -> tuple[Array, Array, Array, Array]:
    down = np.exp(np.clip(predictor, -80.0, 80.0))
    up = down / np.expm1(down)
    return up, down, up * (up + down - 1), down


def _log_hazards(predictor: Array) -> tuple[Array, Array, Array, Array]:
    odds = 1 / np.expm1(-predictor)
    return np.ones_like(odds), odds, np.zeros_like(odds), odds * (1 + odds)


def _identity_hazards(predictor: Array) -> tuple[Array, Array, Array, Array]:
    up, down = 1 / predictor, 1 / (1 - predictor)
    return up, down, up * up, down * down


# For the binomial family.
# The slope over the mean and over 1 less the mean, then the information of a 1 and of a 0. These stay exact where the
# mean rounds to 0 or 1. Without them an outlying row drops out of the score, and the fit settles at a false maximum.
HAZARDS = {"probit": _probit_hazards, "cloglog": _cloglog_hazards, "log": _log_hazards, "identity": _identity_hazards}

# The logarithms of a binomial mean and of 1 less it, from the predictor. The logit has a likelihood of its own.
LOG_CHANCES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "probit": lambda x: (special("log_ndtr")(x), special("log_ndtr")(-x)),
    "cloglog": lambda x: (np.where(x < -40, x, np.log(-np.expm1(-np.exp(x)))), -np.exp(x)),
    "log": lambda x: (x, np.log(-np.expm1(x))),
    "identity": lambda x: (np.log(x), np.log1p(-x)),
}

LINKS = {
    "identity": Link(np.asarray, np.asarray, lambda *_: 1.0, lambda *_: 0.0, True),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda _, m: -m * m, lambda _, m: 2 * m * m * m, True),
    "sqrt": Link(np.sqrt, np.square, lambda x, _: 2 * x, lambda *_: 2.0, True),
    "log": Link(np.log, np.exp, lambda _, m: m, lambda _, m: m),
    "logit": Link(logit, expit, lambda _, m: m * (1 - m)),
    "probit": Link(special("ndtri"), special("ndtr"), lambda x, _: normal_density(x)),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda x: -np.expm1(-np.exp(x)),
        lambda x, m: np.exp(np.minimum(x, 80.0)) * (1 - m),
    ),
}

# The variance function and its derivative.
VARIANCES: dict[str, Callable[[Array], tuple[Any, Any]]] = {
    "gaussian": lambda _: (1.0, 0.0),
    "binomial": lambda mean: (mean * (1 - mean), 1 - 2 * mean),
    "poisson": lambda mean: (mean, 1.0),
    "gamma": lambda mean: (mean * mean, 2 * mean),
}


@dataclass(frozen=True)
class Family:
    name: str
    link_name: str

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def is_least_squares(self) -> bool:
        return (self.name, self.link_name) == ("gaussian", "identity")

    @property
    def is_logistic(self) -> bool:
        return self.link_name == "logit"

    @property
    def is_concave(self) -> bool:
        """Whether the observed information is never negative."""
        return self.link_name == "identity" if self.name == "gaussian" else self != Family("gamma", "identity")

    @property
    def is_unconstrained(self) -> bool:
        """Whether every predictor gives a mean that the family allows."""
        if self.name == "binomial":
            return self.link_name in ("logit", "probit", "cloglog")
        return self.link_name == "log" or self.is_least_squares

    @property
    def has_edge(self) -> bool:
        """Whether a response may lie at the edge of the means' range, and so draw a fit there."""
        return self.name in ("binomial", "poisson")

    def allows(self, response: Array) -> Any:
        if self.name == "poisson":
            return response >= 0
        return response > 0 if self.name == "gamma" else True

    def slope(self, predictor: Array) -> Any:
        return self.link.slope(predictor, self.link.mean(predictor))

    def terms(self, predictor: Array, response: Array) -> tuple[Array, Any, Any, Any]:
        """Each row's residual, what multiplies it in the score, and its observed and expected information."""
        if self.name == "binomial" and not self.is_logistic:
            up, down, of_one, of_zero = HAZARDS[self.link_name](predictor)
            weight = up + down
            residual = (response * up - (1 - response) * down) / weight
            return residual, weight, response * of_one + (1 - response) * of_zero, up * down
        mean = self.link.mean(predictor)
        if self.is_least_squares or self.is_logistic or self == Family("poisson", "log"):  # canonical links
            return response - mean, 1.0, (variance := VARIANCES[self.name](mean)[0]), variance
        assert self.link.bend
        slope, bend = self.link.slope(predictor, mean), self.link.bend(predictor, mean)
        if self.name != "gaussian":  # rounding must not take the variance to 0
            mean = np.maximum(mean, 1e-100)
        variance, growth = VARIANCES[self.name](mean)
        residual, weight = response - mean, slope / variance
        expected = weight * slope
        return residual, weight, expected - (bend - expected * growth) / variance * residual, expected

    def loss(self, predictor: Array, response: Array) -> Array:
        """Each row's negative log likelihood, up to a constant. It is half the deviance, except for the binomial."""
        if self.name == "binomial":
            log_one, log_zero = LOG_CHANCES[self.link_name](predictor)
            return -weighted(response, log_one) - weighted(1 - response, log_zero)
        mean = self.link.mean(predictor)
        if self.name == "gaussian":
            return np.square(response - mean) / 2
        excess = mean / response - 1
        log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log(mean / response))
        if self.name == "poisson":
            return np.where(response > 0, response * (excess - log_ratio), mean)
        return log_ratio - (mean - response) / mean

    def is_outside(self, predictor: Array, level: Array) -> Array:
        """Under a constrained link: where the family has no such mean, or it lies across a pole from `level`."""
        if self.name != "binomial":
            return predictor * level <= 0
        return predictor >= 0 if self.link_name == "log" else (predictor <= 0) | (predictor >= 1)
