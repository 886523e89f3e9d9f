"""The lasso, linear or logistic."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import PenaltyParams, linear_predictor, standardiser
from simstudy_tmle.learners.registry import LEARNERS, Learner
from simstudy_tmle.learners.sparse.path import FINE, Lasso
from simstudy_tmle.model.nuisance import Model

PENALTIES = np.logspace(0, -3, 20)  # shares of the least penalty that leaves no feature
HOPELESS = 1.25  # times the least held-out deviance: smaller penalties are then not tried


def lasso(model: Model, training: Training) -> Predictor:
    """Half the mean deviance plus alpha |b| on standardised features. Without `alpha`, cross-validation chooses it."""
    standardise, (n, p) = standardiser(training.x, training.weights), training.x.shape
    columns = np.ones((1 + p, n))
    columns[1:] = standardise(training.x).T
    problem = Lasso(columns, training)
    if model.params["alpha"] is None:
        path, alpha = problem.cross_validated(PENALTIES, model.params["cv"], HOPELESS)
    else:
        path, alpha = problem.at(model.params["alpha"])
    path.move_to(alpha, FINE)
    chosen, intercept, found = problem.solution(path)
    slopes = np.zeros(p)
    slopes[chosen] = found
    return linear_predictor(standardise, intercept, slopes, training.probability)


LEARNERS.register("lasso", Learner(one_by_one(lasso), PenaltyParams, module="numba", takes_weights=True), reserved=True)
