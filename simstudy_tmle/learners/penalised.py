"""What the penalised regressions share: reweighted least squares, and the choice of a quadratic penalty."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simstudy_tmle.core.arrays import Array, expit, logit
from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.one_by_one import Predictor, Training
from simstudy_tmle.learners.registry import Folds, Positive

# Candidate penalties, per row.
PENALTIES = np.logspace(-10, 3, 66)


class PenaltyParams(Section):
    alpha: Positive | None = None
    cv: Folds = 5


def standardiser(x: Array, weights: Array | None) -> Callable[[Array], Array]:
    centre = np.average(x, axis=0, weights=weights)
    spread = np.sqrt(np.average(np.square(x - centre), axis=0, weights=weights))
    scale = np.where(spread > 1e-12 * np.abs(centre), 1 / np.maximum(spread, 1e-300), 0.0)
    return lambda new: (new - centre) * scale


def linear_predictor(expand: Callable[[Array], Array], intercept: float, slopes: Array, probability: bool) -> Predictor:
    return lambda new: (expit if probability else np.asarray)(intercept + expand(new) @ slopes)


def entropy(shares: Array) -> Array:
    """The logistic loss of a perfect fit, which is not 0 for a response between 0 and 1."""
    both = np.array([shares, 1 - shares])
    return -(both * np.log(np.maximum(both, 1e-300))).sum(axis=0)


def working_problem(
    x: Array, y: Array, cases: Array | None, predictor: Array | None
) -> tuple[Array, Array, Array, float]:
    """The weighted least-squares problem at a logistic fit, or the plain one: scaled x and y, and their centres."""
    weights = np.ones(len(y))
    if predictor is not None:
        fitted = expit(predictor)
        weights = np.maximum(fitted * (1 - fitted), 1e-5)
        y = predictor + (y - fitted) / weights
    if cases is not None:
        weights = weights * cases
    x_centre, y_centre, root = weights @ x / weights.sum(), weights @ y / weights.sum(), np.sqrt(weights)
    return (x - x_centre) * root[:, None], (y - y_centre) * root, x_centre, y_centre


def first_predictor(training_y: Array, probability: bool) -> Array | None:
    return np.full(len(training_y), logit(np.clip(training_y.mean(), 1e-4, 1 - 1e-4))) if probability else None


def quadratic_penalty(x: Array, training: Training, penalty: Array, alpha: float | None) -> tuple[float, Array]:
    """Minimise the mean deviance plus alpha b'Sb. Without `alpha`, generalised cross-validation chooses it.

    One eigendecomposition gives the fit at every penalty. For a probability, the choice is by the unbiased risk
    estimate, within the first iterations of reweighting.
    """
    n, predictor = len(x), first_predictor(training.y, training.probability)
    candidates = PENALTIES if alpha is None else np.array([alpha])
    for iteration in range(50):
        z, response, x_centre, y_centre = working_problem(x, training.y, training.weights, predictor)
        gram = z.T @ z / n
        scale = 1 / np.sqrt(np.maximum(np.diag(gram + penalty), 1e-300))
        values, vectors = np.linalg.eigh((gram + penalty) * np.outer(scale, scale))
        root = scale[:, None] * vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13])
        shares, rotation = np.linalg.eigh(root.T @ gram @ root)
        shares, basis = np.clip(shares, 0, 1), root @ rotation
        moments = basis.T @ (z.T @ response) / n
        shrinkage = 1 / np.maximum(shares + candidates[:, None] * (1 - shares), 1e-14)
        error = response @ response / n - (moments**2 * shrinkage * (2 - shares * shrinkage)).sum(axis=1)
        used = (1 + (shares * shrinkage).sum(axis=1)) / n
        risk = error + 2 * used if training.probability else np.abs(error) / np.maximum(1 - used, 1e-6) ** 2
        best = int(np.argmin(np.where(used < 0.9, risk, np.inf))) if used[-1] < 0.9 else -1
        slopes = basis @ (moments * shrinkage[best])
        intercept = y_centre - x_centre @ slopes
        if predictor is None:
            break
        previous, predictor = predictor, np.clip(intercept + x @ slopes, -20, 20)
        if np.abs(predictor - previous).max() < 1e-6:
            break
        candidates = candidates[[best]] if iteration >= 3 else candidates
    return intercept, slopes
