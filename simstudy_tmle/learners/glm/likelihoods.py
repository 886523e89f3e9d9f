"""The likelihoods of a block's fits, as their derivatives. Arrays have the replicate first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from simstudy_tmle.core.arrays import Array, expit_of_minus, weighted
from simstudy_tmle.learners.glm.families import VARIANCES, Family
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, Basis, gram, project, unexplained


@dataclass
class Likelihood(ABC):
    matrix: Array
    response: Array
    weights: Array

    # The share of the first information down to which `exact_derivatives` keep their digits.
    LEAST_INFORMATION: ClassVar[float] = 1e-30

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
    def has_walls(self) -> bool:
        """Whether the maximum may lie on the edge of the allowed coefficients, where steps halt short of it."""
        return False

    def exact_derivatives(self, coefficients: Array) -> tuple[Array, Any]:
        """The same, without the short cuts that lose the digits of fitted values near the edge of their range."""
        return self.derivatives(coefficients)

    @abstractmethod
    def loss(self, coefficients: Array) -> Array:
        """The log likelihood's negative, up to a constant, for each replicate and fold."""

    def largest_predictor(self, coefficients: Array) -> Array:
        """In absolute value, among each fit's training rows."""
        sizes = np.abs(self.predictor(coefficients))
        if sizes.ndim == 4:
            sizes = sizes.max(axis=2)
        return (sizes * (self.weights > 0)).max(axis=-1)

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def members(self, replicates: Array, fold: int) -> Self:
        """The fits of one fold in some replicates."""
        by_fold = {name: value for name, value in self._arrays().items() if name != "matrix" and value.shape[1] > 1}
        changes: dict[str, Any] = {name: value[:, fold : fold + 1] for name, value in by_fold.items()}
        return replace(self, **changes).only(replicates)

    def only(self, replicates: Array) -> Self:
        changes: dict[str, Any] = {name: value[replicates] for name, value in self._arrays().items()}
        return replace(self, **changes)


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

    def _logits(self, coefficients: Array) -> Array:
        predictor = self.predictor(coefficients)
        return predictor if self.odds_against is None else predictor - np.log(self.odds_against)

    def exact_derivatives(self, coefficients: Array) -> tuple[Array, Any]:
        logits = self._logits(coefficients)
        smaller = expit_of_minus(np.abs(logits))  # the smaller of the probabilities of 0 and 1
        residual = np.where(logits > 0, self.response - 1 + smaller, self.response - smaller)
        information = gram(self.matrix, weighted(self.weights, smaller * (1 - smaller)))
        return project(self.matrix, weighted(self.weights, residual)), information

    def loss(self, coefficients: Array) -> Array:
        logits = self._logits(coefficients)
        losses = np.log1p(np.exp(-np.abs(logits))) + logits * ((logits > 0) - self.response)
        return weighted(self.weights, losses).sum(axis=-1)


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

    def loss(self, coefficients: Array) -> Array:
        predictor, family = self.predictor(coefficients), self.family
        losses = family.loss(predictor, self.response)
        if not family.is_unconstrained:
            losses = np.where(family.is_outside(predictor, self.level), np.inf, losses)
        return weighted(self.weights, losses).sum(axis=-1) / self.dispersion[..., 0]

    @property
    def has_walls(self) -> bool:
        return self.family.has_edge and not self.family.is_unconstrained

    def touches_edge(self, coefficients: Array, distance: float) -> Array:
        """Whether a training row's mean is this near to the edge of the family's range."""
        mean = self.family.link.mean(self.predictor(coefficients))
        near = mean < distance * self.level
        if self.family.name == "binomial":
            near |= mean > 1 - distance
        return np.asarray((near & (self.weights > 0)).any(axis=-1))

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

    LEAST_INFORMATION: ClassVar[float] = 1.0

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

    def loss(self, coefficients: Array) -> Array:
        predictors = self.predictor(coefficients)
        largest = np.maximum(predictors.max(axis=2), 0.0)
        others = np.exp(-largest) + np.exp(predictors - largest[:, :, None]).sum(axis=2)
        losses = np.log(others) + (largest - (self.response * predictors).sum(axis=2))
        return weighted(self.weights, losses).sum(axis=-1)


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
