"""Any scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import ADAPTERS, Learner
from simstudy_tmle.model.nuisance import Model


def scikit_learn(model: Model, training: Training) -> Predictor:
    from sklearn.base import clone

    estimator = clone(model.template)
    params = estimator.get_params()
    unseeded = [name for name, value in params.items() if name.endswith("random_state") and value is None]
    return _fitted(
        estimator.set_params(**dict.fromkeys(unseeded, training.seed)), training.x, training.y, training.weights
    )


def _weight_argument(estimator: Any) -> str | None:
    """The argument of `fit` that takes case weights. In a pipeline, it is that of the last step."""
    from sklearn.utils.validation import has_fit_parameter

    if steps := getattr(estimator, "steps", None):
        inner = _weight_argument(steps[-1][1])
        return inner and f"{steps[-1][0]}__{inner}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search hands its arguments on
        return _weight_argument(estimator.estimator)
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _fitted(estimator: Any, x: Array, y: Array, weights: Array | None) -> Predictor:
    from sklearn.base import is_classifier

    if is_classifier(estimator) and not ((y == 0) | (y == 1)).all():
        # A response in [0, 1] is a row of each class, weighted.
        shares = np.concatenate([y, 1 - y])
        weights = shares if weights is None else shares * np.tile(weights, 2)
        x, y = np.vstack([x, x]), np.repeat([1.0, 0.0], len(y))
    estimator.fit(x, y, **({} if weights is None else {str(_weight_argument(estimator)): weights}))
    if is_classifier(estimator):
        return lambda new: estimator.predict_proba(new)[:, 1]
    return estimator.predict


def _has_trees(model: Model) -> bool:
    described = repr(model.template).lower()
    return any(word in described for word in ("forest", "boost", "tree", "lgbm", "xgb", "bagging"))


ADAPTERS["sklearn"] = Learner(
    one_by_one(scikit_learn),
    library="scikit-learn",
    module="sklearn",
    is_tree_based=_has_trees,
    takes_weights=lambda model: _weight_argument(model.template) is not None,
)
