"""Any scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import ADAPTERS, Learner
from simstudy_tmle.model.nuisance import Model

DRAWS = 5  # sets of 0/1 responses that stand for shares, where a classifier takes no weights


def scikit_learn(model: Model, training: Training) -> Predictor:
    """The features are an array, unless the estimator picks them by name."""
    if not _names_features(model.template, training.names):
        try:
            return _fitted(model.template, training, np.asarray)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):  # the user's own step may want names
            if not hasattr(model.template, "steps") and type(model.template).__module__.startswith("sklearn."):
                raise
    import pandas as pd

    return _fitted(model.template, training, lambda x: pd.DataFrame(x, columns=list(training.names)))


def _names_features(template: Any, names: tuple[str, ...]) -> bool:
    def mentions(value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return any(map(mentions, value))
        return value in names if isinstance(value, str) else type(value).__name__ == "make_column_selector"

    return any(mentions(value) for key, value in template.get_params().items() if not key.endswith("steps"))


def _unfitted(template: Any, seed: int) -> Any:
    from sklearn.base import clone

    estimator = clone(template)
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


def _weight_argument(estimator: Any) -> str | None:
    """The argument of `fit` that takes case weights. In a pipeline, it is that of the last step."""
    from sklearn.utils.validation import has_fit_parameter

    if steps := getattr(estimator, "steps", None):
        inner = _weight_argument(steps[-1][1])
        return inner and f"{steps[-1][0]}__{inner}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search hands its arguments on
        return _weight_argument(estimator.estimator)
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _fitted(template: Any, training: Training, shaped: Callable[[Array], Any]) -> Predictor:
    from sklearn.base import is_classifier

    argument = _weight_argument(template)

    def fit(x: Array, y: Array, weights: Array | None) -> Predictor:
        if np.ptp(y) == 0:
            return lambda new: np.full(len(new), y[0])
        estimator = _unfitted(template, training.seed)
        estimator.fit(shaped(x), y, **({argument: weights} if argument and weights is not None else {}))
        if is_classifier(estimator):
            return lambda new: estimator.predict_proba(shaped(new))[:, 1]
        return lambda new: estimator.predict(shaped(new))

    x, y, weights = training.x, training.y, training.weights
    if not is_classifier(template) or ((y == 0) | (y == 1)).all():
        return fit(x, y, weights)
    if argument:  # a response in [0, 1] is a row of each class, weighted
        shares = np.concatenate([y, 1 - y]) * (1.0 if weights is None else np.tile(weights, 2))
        return fit(np.vstack([x, x]), np.repeat([1.0, 0.0], len(y)), shares)
    # Or else it is the chance of a 1, in several draws that are spread evenly, and whose fits are averaged.
    offsets = np.random.default_rng(training.seed).random(len(y))
    predictors = [fit(x, ((offsets + draw / DRAWS) % 1 < y) * 1.0, None) for draw in range(DRAWS)]
    return lambda new: np.mean([predictor(new) for predictor in predictors], axis=0)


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
