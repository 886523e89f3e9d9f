"""Gradient boosting: LightGBM under scikit-learn's parameter names."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import Field

from simstudy_tmle.core.arrays import expit
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import LEARNERS, Count, Learner, Params, Positive, Response, Share
from simstudy_tmle.learners.trees.ensemble import Ensemble
from simstudy_tmle.learners.trees.params import CountOrShare, TreeParams, features_tried, row_count
from simstudy_tmle.model.nuisance import Model


class BoostingParams(TreeParams):
    max_depth: Count | None = 3
    min_samples_leaf: CountOrShare = 5
    max_iter: Count | None = None
    learning_rate: Positive = 0.1
    subsample: Share = 1.0
    l2_regularization: Annotated[float, Field(ge=0)] = 0.0


def _complete(params: Params, _: Response) -> Params:
    """LightGBM limits only the size of a leaf, so `min_samples_split` is taken only where it changes nothing."""
    split, leaf = params["min_samples_split"], params["min_samples_leaf"]
    if split != 2 and not (type(split) is type(leaf) and split <= 2 * leaf):
        raise InputError(
            "boosting has no min_samples_split; use min_samples_leaf, or sklearn.ensemble.GradientBoostingRegressor"
        )
    return params


def boosting(model: Model, training: Training) -> Predictor:
    import lightgbm

    params, (n, p), y = model.params, training.x.shape, training.y
    if not np.ptp(training.x, axis=0).any():
        return lambda new: np.full(len(new), np.average(y, weights=training.weights))
    leaf = row_count(params["min_samples_leaf"], n)
    settings = {
        "objective": "cross_entropy" if training.probability else "l2",
        "learning_rate": params["learning_rate"],
        "bagging_fraction": params["subsample"],
        "bagging_freq": int(params["subsample"] < 1),
        "lambda_l2": params["l2_regularization"],
        "max_depth": params["max_depth"] or -1,
        "num_leaves": min(
            params["max_leaf_nodes"] or 2**17, 2 ** min(params["max_depth"] or 17, 17), max(n // leaf, 2)
        ),
        "min_data_in_leaf": leaf,
        "feature_fraction_bynode": features_tried(params["max_features"], p) / p,
        "max_bin": params["max_bins"],
        "min_data_in_bin": 1,
        "seed": training.seed if params["random_state"] is None else params["random_state"],
        "num_threads": 1,
        "verbose": -1,
        "deterministic": True,
        "force_row_wise": True,
        "feature_pre_filter": False,
    }
    centre, spread = (0.0, 1.0) if training.probability else (y.mean(), y.std())  # it holds y in single precision
    data = lightgbm.Dataset(training.x, (y - centre) / spread, weight=training.weights, params=settings)
    booster = lightgbm.Booster(settings, data)
    for _ in range(params["max_iter"] or params["n_estimators"]):
        booster.update()
    ensemble = Ensemble.of_lightgbm(booster.model_to_string())  # which predicts several times as fast
    if training.probability:
        return lambda new: expit(ensemble.total(new))
    return lambda new: centre + spread * ensemble.total(new)


LEARNERS.register(
    "boosting",
    Learner(
        one_by_one(boosting),
        BoostingParams,
        _complete,
        library="lightgbm",
        module="lightgbm",
        is_tree_based=True,
        takes_weights=True,
    ),
    reserved=True,
)
