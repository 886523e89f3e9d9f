"""The likelihoods of a block's fits, as their derivatives. Arrays have the replicate first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, weighted
from simstudy_tmle.learners.glm.families import VARIANCES, Family
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, Basis, gram, project, unexplained


@dataclass
class Likelihood(ABC):
    matrix: Array
    response: Array
    weights: Array

    def predictor(self, coefficients: Array) -> Array:
        return coefficients * self.matrix if self.matrix.shape[1] == 1 else coefficients @ self.matrix

    @abstractmethod
    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        """The score and, if `informed`, the information."""

    @property
    def safe_move(self) -> Any:
        """A change of the predictor that changes the information by a factor of about e at most."""
        return 1.0

    @property
    def may_be_flat(self) -> bool:
        """Whether the start may lie so far out that the information says nothing about the maximum."""
        return False

    def only(self, replicates: Array) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value[replicates] for name, value in values.items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)


@dataclass
class Logistic(Likelihood):
    """Responses anywhere in [0, 1], and an offset as exp(-offset)."""

    odds_against: Array | None = None

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        fitted = expit_of_minus(self.predictor(-coefficients), self.odds_against)
        mass = self.weights * fitted
        score = self.total - project(self.matrix, mass)
        if not informed:
            return score, None
        np.subtract(1.0, fitted, out=fitted)
        mass *= fitted
        return score, gram(self.matrix, mass)

    @cached_property
    def total(self) -> Array:
        return project(self.matrix, self.weights * self.response)

    @property
    def may_be_flat(self) -> bool:
        return self.odds_against is not None


@dataclass
class General(Likelihood):
    """Any family and link. The score is NaN where a mean leaves the family's range.

    `level` is a typical response of each fit, by which the response's units are taken out.
    """

    family: Family
    level: Array

    @cached_property
    def dispersion(self) -> Array:
        squares = np.vecdot(self.weights, np.square(self.response - self.level)) / self.weights.sum(axis=-1)
        return squares[..., None] / VARIANCES[self.family.name](self.level)[0]

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        predictor, family = self.predictor(coefficients), self.family
        residual, weight, observed, expected = family.terms(predictor, self.response)
        score = project(self.matrix, weighted(self.weights, residual * weight)) / self.dispersion
        if not family.is_unconstrained:
            score[(family.is_outside(predictor, self.level) & (self.weights > 0)).any(axis=-1)] = np.nan
        if not informed:
            return score, None
        if family.is_concave:
            return score, self._summed(np.maximum(observed, 0.0))
        information = self._summed(observed)
        if (indefinite := ~(unexplained(information, ALIASED).min(axis=-1) > -ALIASED)).any():
            information[indefinite] = self._summed(expected)[indefinite]
        return score, information

    def at_level(self, weights_gram: Array) -> tuple[Array, Array]:
        """The score and expected information where every mean is `level`, from the weights' own Gram matrix."""
        _, weight, _, expected = self.family.terms(self.family.link.predictor(self.level), self.level)
        score = project(self.matrix, self.weights * (self.response - self.level)) * weight / self.dispersion
        return score, weights_gram * (expected / self.dispersion)[..., None]

    def _summed(self, information: Array) -> Array:
        return gram(self.matrix, weighted(self.weights, information)) / self.dispersion[..., None]

    @property
    def safe_move(self) -> Any:
        link = self.family.link
        return 0.1 * np.abs(link.predictor(self.level[..., 0])) if link.is_power else 1.0


@dataclass
class Multinomial(Likelihood):
    """`response` has the indicators of the levels from 1 along its third axis; coefficients go level by level."""

    def predictor(self, coefficients: Array) -> Array:
        return coefficients.reshape(*coefficients.shape[:2], -1, self.matrix.shape[1]) @ self.matrix[:, None]

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        fitted = softmax(self.predictor(coefficients))
        score = (self.weights[:, :, None] * (self.response - fitted)) @ np.swapaxes(self.matrix, 1, 2)[:, None]
        levels = range(fitted.shape[2])
        blocks = [
            [gram(self.matrix, self.weights * fitted[:, :, j] * ((j == k) - fitted[:, :, k])) for k in levels]
            for j in levels
        ]
        return score.reshape(coefficients.shape), np.block(blocks)


def softmax(predictors: Array) -> Array:
    """The probabilities of the levels from 1, which lie along the next to last axis."""
    largest = np.maximum(predictors.max(axis=-2, keepdims=True), 0.0)
    odds = np.exp(predictors - largest)
    return odds / (np.exp(-largest) + odds.sum(axis=-2, keepdims=True))


class Rough:
    """A likelihood in single precision, which halves the cost of the first steps."""

    def __init__(self, exact: Likelihood, basis: Basis) -> None:
        response, weights = exact.response.astype(np.float32), exact.weights.astype(np.float32)
        self.single, self.unit = (
            replace(exact, matrix=basis.single, response=response, weights=weights),
            basis.unit[:, None],
        )

    def derivatives(self, coefficients: Array, informed: bool = True) -> tuple[Array, Any]:
        score, information = self.single.derivatives((coefficients * self.unit).astype(np.float32))
        return score * self.unit, information * self.unit[..., None] * self.unit[..., None, :]
