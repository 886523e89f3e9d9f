"""The lasso, linear or logistic."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import (
    PenaltyParams,
    first_predictor,
    linear_predictor,
    standardiser,
    working_problem,
)
from simstudy_tmle.learners.registry import LEARNERS, Learner
from simstudy_tmle.model.nuisance import Model

LASSO_PATH = np.logspace(0, -3, 20)  # shares of the least penalty that leaves no feature


def lasso(model: Model, training: Training) -> Predictor:
    """Half the mean deviance plus alpha |b| on standardised features. Without `alpha`, cross-validation chooses it."""
    standardise = standardiser(training.x, training.weights)
    x, y, probability = standardise(training.x), training.y, training.probability
    cases = np.ones(len(y)) if training.weights is None else training.weights
    alphas = np.array([model.params["alpha"]])
    if model.params["alpha"] is None:
        alphas = max(np.abs(x.T @ (cases * (y - np.average(y, weights=cases)))).max() / len(y), 1e-12) * LASSO_PATH
        fold = np.random.default_rng(training.seed).permutation(len(y)) % model.params["cv"]
        loss = np.zeros(len(alphas))
        for held_out in (fold == k for k in np.unique(fold)):
            intercepts, slopes = _lasso_path(x[~held_out], y[~held_out], cases[~held_out], alphas, probability, 1e-1)
            predictor, seen = intercepts + x[held_out] @ slopes, y[held_out, None]
            losses = np.logaddexp(0, predictor) - seen * predictor if probability else (seen - predictor) ** 2
            loss += cases[held_out] @ losses
        alphas = alphas[np.argmin(loss) :][:1]
    intercepts, slopes = _lasso_path(x, y, cases, alphas, probability, 1e-6)
    return linear_predictor(standardise, intercepts[0], slopes[:, 0], probability)


def _lasso_path(
    x: Array, y: Array, cases: Array, alphas: Array, probability: bool, tolerance: float
) -> tuple[Array, Array]:
    """scikit-learn's coordinate descent; for a probability, on each weighted problem, warm from the last penalty."""
    predictor = first_predictor(y, probability)
    if predictor is None:
        z, response, x_centre, y_centre = working_problem(x, y, cases, None)
        path = _descend(z, response, alphas, None)
        return y_centre - x_centre @ path, path
    intercepts, path, slopes = np.empty(len(alphas)), np.empty((x.shape[1], len(alphas))), None
    for index in range(len(alphas)):
        for _ in range(25):
            z, response, x_centre, y_centre = working_problem(x, y, cases, predictor)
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


LEARNERS.register(
    "lasso",
    Learner(one_by_one(lasso), PenaltyParams, library="scikit-learn", module="sklearn", takes_weights=True),
    reserved=True,
)
