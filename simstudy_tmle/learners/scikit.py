"""Any scikit-learn estimator, and users' own learners."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.one_by_one import Predictor, Training
from simstudy_tmle.model.study import Model


def scikit_learn(model: Model, training: Training) -> Predictor:
    from sklearn.base import clone

    estimator = clone(model.template)
    params = estimator.get_params()
    unseeded = [name for name, value in params.items() if name.endswith("random_state") and value is None]
    return _fitted(estimator.set_params(**dict.fromkeys(unseeded, training.seed)), training.x, training.y)


def _fitted(estimator: Any, x: Array, y: Array) -> Predictor:
    from sklearn.base import is_classifier

    if not is_classifier(estimator):
        return estimator.fit(x, y).predict
    if ((y == 0) | (y == 1)).all():
        estimator.fit(x, y)
    else:  # a response in [0, 1] is a row of each class, weighted
        estimator.fit(np.vstack([x, x]), np.repeat([1.0, 0.0], len(y)), sample_weight=np.concatenate([y, 1 - y]))
    return lambda new: estimator.predict_proba(new)[:, 1]


def plugged(model: Model, training: Training) -> Predictor:
    assert model.plugin
    accepted = inspect.signature(model.plugin.function).parameters
    extras = {name: getattr(training, name) for name in ("seed", "probability") if name in accepted}
    return model.plugin.function(training.x, training.y, **(extras | model.params))
