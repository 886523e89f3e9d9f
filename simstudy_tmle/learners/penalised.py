"""Ridge regression, the lasso and additive splines, each with a penalty that is given or chosen from the data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simstudy_tmle.core.arrays import Array, expit, logit
from simstudy_tmle.learners.one_by_one import Predictor, Training
from simstudy_tmle.learners.splines import natural_spline, quantile_knots
from simstudy_tmle.model.study import Model

# Candidate penalties of ridge and gam, per row.
PENALTIES = np.logspace(-10, 3, 66)
LASSO_PATH = np.logspace(0, -3, 20)


def _standardiser(x: Array) -> Callable[[Array], Array]:
    centre, spread = x.mean(axis=0), x.std(axis=0)
    scale = np.where(spread > 1e-12 * np.abs(centre), 1 / np.maximum(spread, 1e-300), 0.0)
    return lambda new: (new - centre) * scale


def _predictor(expand: Callable[[Array], Array], intercept: float, slopes: Array, probability: bool) -> Predictor:
    return lambda new: (expit if probability else np.asarray)(intercept + expand(new) @ slopes)


def _working(x: Array, y: Array, predictor: Array | None) -> tuple[Array, Array, Array, float]:
    """The weighted least-squares problem at a logistic fit, or the plain one: scaled x and y, and their centres."""
    weights = np.ones(len(y))
    if predictor is not None:
        fitted = expit(predictor)
        weights = np.maximum(fitted * (1 - fitted), 1e-5)
        y = predictor + (y - fitted) / weights
    x_centre, y_centre, root = weights @ x / weights.sum(), weights @ y / weights.sum(), np.sqrt(weights)
    return (x - x_centre) * root[:, None], (y - y_centre) * root, x_centre, y_centre


def _start(training_y: Array, probability: bool) -> Array | None:
    return np.full(len(training_y), logit(np.clip(training_y.mean(), 1e-4, 1 - 1e-4))) if probability else None


def ridge(model: Model, training: Training) -> Predictor:
    standardise = _standardiser(training.x)
    x = standardise(training.x)
    fit = _quadratic_penalty(x, training, np.eye(x.shape[1]), model.params["alpha"])
    return _predictor(standardise, *fit, training.probability)


def gam(model: Model, training: Training) -> Predictor:
    """A natural spline in each feature with more than two values, penalised by its squared second derivative."""
    knots = [np.unique(quantile_knots(column, model.params["df"])) for column in training.x.T]
    knots = [each if len(np.unique(column)) > 2 else each[:0] for each, column in zip(knots, training.x.T, strict=True)]

    def spline(column: Array, at: Array) -> Array:
        return np.column_stack(natural_spline(column, at)) if len(at) > 2 else column[:, None]

    def expand(new: Array) -> Array:
        return np.hstack([spline(column, at) for column, at in zip(new.T, knots, strict=True)])

    x = expand(training.x)
    penalty, first = np.zeros((x.shape[1], x.shape[1])), 0
    for at in knots:
        grid = np.linspace(at[0], at[-1], 101) if len(at) > 2 else np.zeros(3)
        bends = np.diff(spline(grid, at), 2, axis=0) * 1e3
        span = slice(first, first := first + bends.shape[1])
        penalty[span, span] = bends.T @ bends
    return _predictor(expand, *_quadratic_penalty(x, training, penalty, None), training.probability)


def _quadratic_penalty(x: Array, training: Training, penalty: Array, alpha: float | None) -> tuple[float, Array]:
    """Minimise the mean deviance plus alpha b'Sb. Without `alpha`, generalised cross-validation chooses it.

    One eigendecomposition gives the fit at every penalty. For a probability, the choice is by the unbiased risk
    estimate, within the first iterations of reweighting.
    """
    n, predictor = len(x), _start(training.y, training.probability)
    candidates = PENALTIES if alpha is None else np.array([alpha])
    for iteration in range(50):
        z, response, x_centre, y_centre = _working(x, training.y, predictor)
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
        if (
            predictor is None
            or np.abs(predictor - (predictor := np.clip(intercept + x @ slopes, -20, 20))).max() < 1e-6
        ):
            break
        candidates = candidates[[best]] if iteration >= 3 else candidates
    return intercept, slopes


def lasso(model: Model, training: Training) -> Predictor:
    """Half the mean deviance plus alpha |b| on standardised features. Without `alpha`, cross-validation chooses it."""
    standardise = _standardiser(training.x)
    x, y, probability = standardise(training.x), training.y, training.probability
    alphas = np.array([model.params["alpha"]])
    if model.params["alpha"] is None:
        alphas = max(np.abs(x.T @ (y - y.mean())).max() / len(y), 1e-12) * LASSO_PATH
        fold = np.random.default_rng(training.seed).permutation(len(y)) % model.params["cv"]
        loss = np.zeros(len(alphas))
        for held_out in (fold == k for k in np.unique(fold)):
            intercepts, slopes = _lasso_path(x[~held_out], y[~held_out], alphas, probability, 1e-1)
            predictor, seen = intercepts + x[held_out] @ slopes, y[held_out, None]
            loss += (np.logaddexp(0, predictor) - seen * predictor if probability else (seen - predictor) ** 2).sum(
                axis=0
            )
        alphas = alphas[np.argmin(loss) :][:1]
    intercepts, slopes = _lasso_path(x, y, alphas, probability, 1e-6)
    return _predictor(standardise, intercepts[0], slopes[:, 0], probability)


def _lasso_path(x: Array, y: Array, alphas: Array, probability: bool, tolerance: float) -> tuple[Array, Array]:
    """scikit-learn's coordinate descent; for a probability, on each weighted problem, warm from the last penalty."""
    predictor = _start(y, probability)
    if predictor is None:
        z, response, x_centre, y_centre = _working(x, y, None)
        path = _descend(z, response, alphas, None)
        return y_centre - x_centre @ path, path
    intercepts, path, slopes = np.empty(len(alphas)), np.empty((x.shape[1], len(alphas))), None
    for index in range(len(alphas)):
        for _ in range(25):
            z, response, x_centre, y_centre = _working(x, y, predictor)
            slopes = path[:, index] = _descend(z, response, alphas[index : index + 1], slopes)[:, 0]
            intercepts[index] = y_centre - x_centre @ slopes
            previous, predictor = predictor, np.clip(intercepts[index] + x @ slopes, -20, 20)
            if np.mean((predictor - previous) ** 2) < tolerance**2:
                break
    return intercepts, path


def _descend(x: Array, y: Array, alphas: Array, start: Array | None) -> Array:
    from sklearn import config_context
    from sklearn.linear_model import lasso_path

    with config_context(skip_parameter_validation=True):
        settings = {"coef_init": start, "check_input": False, "tol": 1e-7, "max_iter": 10_000}
        return lasso_path(x, y, alphas=alphas, precompute=x.T @ x, Xy=x.T @ y, **settings)[1]
