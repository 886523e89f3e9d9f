"""Ridge regression, linear or logistic."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import (
    PenaltyParams,
    linear_predictor,
    quadratic_penalty,
    standardiser,
)
from simstudy_tmle.learners.registry import LEARNERS, Learner
from simstudy_tmle.model.nuisance import Model


def ridge(model: Model, training: Training) -> Predictor:
    standardise = standardiser(training.x, training.weights)
    x = standardise(training.x)
    fit = quadratic_penalty(x, training, np.eye(x.shape[1]), model.params["alpha"])
    return linear_predictor(standardise, *fit, training.probability)


LEARNERS.register("ridge", Learner(one_by_one(ridge), PenaltyParams, takes_weights=True), reserved=True)
