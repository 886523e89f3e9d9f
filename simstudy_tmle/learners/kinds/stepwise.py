"""A linear or logistic regression whose terms are chosen one at a time by AIC, as R's `step` does."""

from __future__ import annotations

import warnings
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simstudy_tmle.core.arrays import Array, logit
from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.glm import newton
from simstudy_tmle.learners.glm.likelihoods import Logistic
from simstudy_tmle.learners.glm.linear_algebra import ALIASED, solve, unexplained
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import entropy, linear_predictor, standardiser
from simstudy_tmle.learners.registry import LEARNERS, Learner
from simstudy_tmle.model.nuisance import Model

VALUES_AT_ONCE = 2**21
TIE = 1e-7  # criteria this close are equal
PERFECT = 1e-16  # the share of the deviance below which a fit has left only rounding error


class StepwiseParams(Section):
    direction: Literal["both", "backward", "forward"] = "both"
    penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2.0


class Candidate(NamedTuple):
    criterion: float
    terms: Array  # which of the formula's it has
    coefficients: Array
    is_separated: bool


class Search:
    """Fits of one training set on subsets of the terms. Several are solved at once, as the folds of a GLM are."""

    def __init__(self, x: Array, training: Training, penalty: float) -> None:
        self.training, self.penalty = training, penalty
        self.columns = np.vstack([np.ones(len(x)), x.T])
        self.gram = (self.columns * training.cases) @ self.columns.T
        self.is_binary = training.probability and bool(np.isin(training.y, (0, 1)).all())

    def best(self, subsets: Array) -> Candidate:
        """Of subsets by (candidate, term), the first with the least criterion."""
        size, n = self.columns.shape
        together = max(VALUES_AT_ONCE // (n + size * size), 1)
        fits = [fit for at in range(0, len(subsets), together) for fit in self._fits(subsets[at : at + together])]
        least = min(fit.criterion for fit in fits)
        return next(fit for fit in fits if fit.criterion <= least + TIE)

    def _fits(self, subsets: Array) -> list[Candidate]:
        wanted = np.column_stack([np.ones(len(subsets), bool), subsets[:, self.training.terms]])
        used = wanted.any(axis=0)
        grams = self.gram[used][:, used] * (wanted[:, used, None] & wanted[:, None, used])
        kept = unexplained(grams, ALIASED) > ALIASED
        fit = self._logistic if self.training.probability else self._least_squares
        coefficients = np.zeros(wanted.shape)
        coefficients[:, used], deviances, separated = fit(self.columns[used], grams, kept)
        n = self.columns.shape[1]
        if not self.is_binary:  # the dispersion is estimated too
            deviances = n * np.log(np.maximum(deviances, PERFECT * n * self.training.y.var()))
        return list(map(Candidate, deviances + self.penalty * kept.sum(axis=1), subsets, coefficients, separated))

    def _least_squares(self, columns: Array, grams: Array, kept: Array) -> tuple[Array, Array, Array]:
        y, cases = self.training.y, self.training.cases
        coefficients = solve(grams, columns @ (cases * (y - y.mean())) * kept, kept)
        deviances = np.square(y - y.mean() - coefficients @ columns) @ cases
        coefficients[:, 0] += y.mean()
        return coefficients, deviances, np.zeros(len(kept), bool)

    def _logistic(self, columns: Array, grams: Array, kept: Array) -> tuple[Array, Array, Array]:
        """Start from the intercept alone, where the derivatives follow from the Gram matrix."""
        y, cases, count = self.training.y, self.training.cases, len(kept)
        likelihood = Logistic(columns[None], y[None, None], np.tile(cases, (1, count, 1)))
        share, start = np.clip(np.average(y, weights=cases), 1e-9, 1 - 1e-9), np.zeros((1, *kept.shape))
        start[..., 0] = logit(share)
        first = (columns @ (cases * (y - share)) * kept)[None], share * (1 - share) * grams[None]
        reach, skip = np.abs(columns).max(axis=1)[None], np.zeros((1, count), bool)
        found = newton.maximise(likelihood, start, reach, skip, first, kept=kept[None])
        deviances = 2 * (likelihood.loss(found.coefficients)[0] - cases @ entropy(y))
        return found.coefficients[0], deviances, (found.separated | found.unconverged)[0]


def stepwise(model: Model, training: Training) -> Predictor:
    """A term stays for as long as an interaction that holds it does, and an interaction waits for its margins."""
    assert model.formula
    terms, direction = [set(term) for term in model.formula.terms], model.params["direction"]
    is_margin = np.array([[inner < outer for outer in terms] for inner in terms])
    standardise = standardiser(training.x, training.weights)
    search = Search(standardise(training.x), training, model.params["penalty"])
    current = search.best(np.full((1, len(terms)), direction != "forward"))
    while True:
        may_leave = current.terms & ~(is_margin @ current.terms) & (direction != "forward")
        may_join = ~current.terms & ~(~current.terms @ is_margin) & (direction != "backward")
        changes = np.eye(len(terms), dtype=bool)[may_leave | may_join]
        if not len(changes):
            break
        following = search.best(current.terms ^ changes)
        if not following.criterion < current.criterion - TIE:
            break
        current = following
    if current.is_separated:
        warnings.warn("it is separated, so some fitted values are 0 or 1", stacklevel=1)
    return linear_predictor(standardise, current.coefficients[0], current.coefficients[1:], training.probability)


LEARNERS.register("stepwise", Learner(one_by_one(stepwise), StepwiseParams, takes_weights=True))
