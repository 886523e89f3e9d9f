"""Lasso fits along falling penalties, for a training set and its cross-validation folds side by side.

Each minimises half the mean deviance plus alpha |b|, by Newton steps on the columns that any of them needs. The scores
are always exact, so the second derivatives need not be: they are kept from one step and one penalty to the next, for as
long as steps do well with them.
"""

from __future__ import annotations

import copy
import warnings

import numpy as np

from simstudy_tmle.core.arrays import Array, logit
from simstudy_tmle.learners.one_by_one import Training
from simstudy_tmle.learners.penalised import entropy

MOST_STEPS = 200
MOST_HALVINGS = 40
FEW_COLUMNS = 40  # so few are all members throughout
FEWEST_JOINING = 20  # columns that may join in one step; more may as the set grows
# The slope that may be left in the objective, as a share of the penalty.
ROUGH, FINE = 0.05, 1e-7
ROUNDING = 1e-13


class Path:
    """`columns` has the axes (column, row), and starts with ones. `mass`, by (fit, row), adds to 1 in each fit.

    `members` are the columns in use. `coefficients`, by (fit, member), and `grams` are theirs. All have `scores`.
    """

    def __init__(self, columns: Array, y: Array, mass: Array, probability: bool) -> None:
        self.columns, self.y, self.mass, self.probability = columns, y, mass, probability
        self.members, self.used = np.zeros(1, int), columns[:1]
        average = mass @ y[:, None]
        self._stand_at(logit(np.clip(average, 1e-9, 1 - 1e-9)) if probability else average)
        self._score()
        self._refresh()
        if len(columns) <= FEW_COLUMNS:
            self._admit(np.arange(len(columns)))

    @property
    def largest_penalty(self) -> float:
        """The least that leaves no column in the first fit. It is to be read before any move."""
        return max(float(np.abs(self.scores[0, 1:]).max(initial=0.0)), 1e-12)

    def first_alone(self) -> Path:
        """A path that goes on from here with the first fit only."""
        alone = copy.copy(self)
        for name in ("mass", "coefficients", "losses", "residuals", "scores", "curvatures", "grams"):
            setattr(alone, name, getattr(self, name)[:1])
        return alone

    def solution(self) -> tuple[Array, float, Array]:
        """Of the first fit: the columns that it uses, counted without the ones; its intercept; and their slopes."""
        slopes = self.coefficients[0, 1:]
        return self.members[1:][slopes != 0] - 1, float(self.coefficients[0, 0]), slopes[slopes != 0]

    def move_to(self, alpha: float, tolerance: float) -> None:
        from simstudy_tmle.learners.sparse.compiled import descend

        allowed, before = max(tolerance * alpha, ROUNDING), np.inf
        for _ in range(MOST_STEPS):
            outside = np.abs(self.scores).max(axis=0) - alpha
            outside[self.members] = 0.0
            inside = self._slope_left(alpha)
            if max(inside, outside.max()) <= allowed:
                return
            if self.probability and inside > max(0.3 * before, allowed):
                self._refresh()
            before = max(inside, outside.max())
            self._admit(outside)
            proposed = self.coefficients.copy()
            descend(
                self.grams, self.scores.take(self.members, axis=1), proposed, alpha, max(allowed, 1e-3 * before) / 4
            )
            self._step_towards(proposed, alpha)
            self._score()
        if max(inside, outside.max()) > ROUGH * alpha:
            warnings.warn("the lasso did not converge", stacklevel=1)

    def _slope_left(self, alpha: float) -> float:
        """The most by which a member misses the conditions for a minimum."""
        scores = self.scores.take(self.members, axis=1)
        slopes = np.abs(scores - alpha * np.sign(self.coefficients)) - alpha * (self.coefficients == 0)
        slopes[:, 0] = np.abs(scores[:, 0])
        return float(slopes.max())

    def _stand_at(self, coefficients: Array) -> None:
        """`losses` is half of each row's deviance in each fit, up to a constant."""
        self.coefficients, predictors = coefficients, coefficients @ self.used
        if not self.probability:
            self.residuals = self.y - predictors
            self.losses = 0.5 * self.residuals**2
            return
        is_positive, odds = predictors > 0, np.exp(-np.abs(predictors))
        self.residuals = self.y - np.maximum(odds, is_positive) / (1 + odds)
        self.losses = np.log(1 + odds) + predictors * (is_positive - self.y)

    def _score(self) -> None:
        self.scores = (self.mass * self.residuals) @ self.columns.T

    def _step_towards(self, proposed: Array, alpha: float) -> None:
        """A logistic step is halved until it lowers the objective."""
        if not self.probability:
            self._stand_at(proposed)
            return
        start, allowed = self.coefficients, self._objective(alpha) + ROUNDING
        for _ in range(MOST_HALVINGS):
            self._stand_at(proposed)
            is_better = self._objective(alpha) <= allowed
            if is_better.all():
                return
            proposed = np.where(is_better[:, None], proposed, (start + proposed) / 2)

    def _objective(self, alpha: float) -> Array:
        return np.vecdot(self.mass, self.losses) + alpha * np.abs(self.coefficients[:, 1:]).sum(axis=1)

    def _refresh(self) -> None:
        """Let go of the members that no fit uses, and take the second derivatives at the present fits."""
        stays = np.asarray(self.coefficients.any(axis=0)) | (len(self.columns) <= FEW_COLUMNS)
        stays[0] = True
        self.members, self.used = self.members[stays], self.used[stays]
        self.coefficients, self.curvatures = self.coefficients.compress(stays, axis=1), self.mass
        if self.probability:
            fitted = self.y - self.residuals
            self.curvatures = self.mass * np.maximum(fitted * (1 - fitted), 1e-10)
        scaled = (self.used * root for root in np.sqrt(self.curvatures))
        self.grams = np.array([each @ each.T for each in scaled])

    def _admit(self, excess: Array) -> None:
        """Add the columns whose scores pass the penalty by most."""
        joining, old = np.flatnonzero(excess > 0), len(self.members)
        if not len(joining):
            return
        joining = joining[np.argsort(-excess[joining], kind="stable")[: FEWEST_JOINING + old // 2]]
        self.members = np.concatenate([self.members, joining])
        self.used = np.concatenate([self.used, self.columns[joining]])
        self.coefficients = np.concatenate([self.coefficients, np.zeros((len(self.mass), len(joining)))], axis=1)
        grams = np.empty((len(self.mass), len(self.members), len(self.members)))
        for gram, curvature in zip(grams, self.curvatures, strict=True):
            gram[old:] = (self.used[old:] * curvature) @ self.used.T
        grams[:, :old, :old], grams[:, :old, old:] = self.grams, np.swapaxes(grams[:, old:, :old], 1, 2)
        self.grams = grams


class Lasso:
    """The lasso of a training set's response on `columns`, which are centred but for the ones that come first.

    A response that is no probability is standardised, and its penalties with it.
    """

    def __init__(self, columns: Array, training: Training) -> None:
        self.columns, self.training = columns, training
        self.centre, self.unit = 0.0, 1.0
        if not training.probability:
            self.centre, self.unit = training.y.mean(), training.y.std() or 1.0
        self.y = (training.y - self.centre) / self.unit

    def _path(self, cases: Array) -> Path:
        mass = cases / np.maximum(cases.sum(axis=1, keepdims=True), 1e-300)
        return Path(self.columns, self.y, mass, self.training.probability)

    def at(self, alpha: float) -> tuple[Path, float]:
        """A rough fit at a penalty in the response's units, and that penalty in the path's."""
        path, alpha = self._path(self.training.cases[None]), alpha / self.unit
        on_the_way = path.largest_penalty / 2
        while on_the_way > max(alpha, 1e-6):
            path.move_to(on_the_way, ROUGH)
            on_the_way /= 2
        return path, alpha

    def cross_validated(self, shares: Array, folds: int, hopeless: float) -> tuple[Path, float]:
        """A rough fit at the penalty with the least held-out deviance, among `shares` of the largest; and that penalty.

        The search ends once the deviance is `hopeless` times the least so far.
        """
        cases, n = self.training.cases, len(self.y)
        fold = np.random.default_rng(self.training.seed).permutation(n) % folds
        held_out = (fold == np.arange(min(folds, n))[:, None]) * cases
        path = self._path(np.vstack([cases, cases - held_out]))
        perfect = cases @ entropy(self.y) if self.training.probability else 0.0
        least, alphas = np.inf, path.largest_penalty * shares
        best = path.first_alone(), alphas[0]
        for alpha in alphas:
            path.move_to(alpha, ROUGH)
            deviance = np.vdot(held_out, path.losses[1:]) - perfect
            if deviance < least:
                least, best = deviance, (path.first_alone(), alpha)
            elif deviance > hopeless * least and alpha < best[1] / 2:
                break
        return best

    def solution(self, path: Path) -> tuple[Array, float, Array]:
        """The path's solution, in the response's units."""
        chosen, intercept, slopes = path.solution()
        return chosen, self.centre + self.unit * intercept, self.unit * slopes
