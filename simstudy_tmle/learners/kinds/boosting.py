"""Forests and boosting: LightGBM under scikit-learn's parameter names."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from simstudy_tmle.core.settings import Flag, Section
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import LEARNERS, Count, Learner, Positive, Share
from simstudy_tmle.model.nuisance import Model

CountOrShare = Annotated[int, Field(ge=1, strict=True)] | Share


class Trees(Section):
    n_estimators: Count = 100
    max_depth: Count | None = None
    max_leaf_nodes: Annotated[int, Field(ge=2, le=131_072)] | None = None
    min_samples_leaf: CountOrShare = 5
    min_samples_split: CountOrShare = 2
    max_features: CountOrShare | Literal["sqrt", "log2"] | None = None
    max_bins: Annotated[int, Field(ge=2, le=1024)] = 255
    random_state: int | None = None
    n_jobs: int | None = None


class Forest(Trees):
    max_samples: CountOrShare | None = None
    bootstrap: Flag = True


class Boosting(Trees):
    max_depth: Count | None = 3
    max_iter: Count | None = None
    learning_rate: Positive = 0.1
    subsample: Share = 1.0
    l2_regularization: Annotated[float, Field(ge=0)] = 0.0


def forest(model: Model, training: Training) -> Predictor:
    """Each tree gets half of the rows, which vary as much as a bootstrap sample does; m / (n + m) for `max_samples` m.

    LightGBM draws each row independently, so a tree gets at least 20 on average, lest it get none. For a 0/1 response,
    squared error splits as Gini's index does.
    """
    params, n = model.params, len(training.y)
    drawn = _count(params["max_samples"] or n, n)
    share = drawn / (n + drawn) if params["bootstrap"] else 1 - 1e-9
    settings = {
        "boosting": "rf",
        "objective": "l2",
        "bagging_fraction": max(share, min(20 / n, 1 - 1e-9)),
        "bagging_freq": 1,
    }
    return _grow(params, training, settings, params["n_estimators"])


def boosting(model: Model, training: Training) -> Predictor:
    params = model.params
    settings = {
        "objective": "cross_entropy" if training.probability else "l2",
        "learning_rate": params["learning_rate"],
        "bagging_fraction": params["subsample"],
        "bagging_freq": int(params["subsample"] < 1),
        "lambda_l2": params["l2_regularization"],
    }
    return _grow(params, training, settings, params["max_iter"] or params["n_estimators"])


def _count(value: float, total: int) -> int:
    """A whole number is a count and a float a share, as in scikit-learn."""
    return value if isinstance(value, int) else max(math.ceil(value * total), 1)


def _grow(params: dict[str, Any], training: Training, settings: dict[str, Any], rounds: int) -> Predictor:
    import lightgbm

    (n, p), y = training.x.shape, training.y
    leaf = max(_count(params["min_samples_leaf"], n), _count(params["min_samples_split"], n) // 2)
    tried = {"sqrt": int(math.sqrt(p)), "log2": int(math.log2(p)), None: p}.get(params["max_features"])
    leaves = min(params["max_leaf_nodes"] or 2**17, 2 ** min(params["max_depth"] or 17, 17), max(n // leaf, 2))
    settings |= {
        "max_depth": params["max_depth"] or -1,
        "num_leaves": leaves,
        "min_data_in_leaf": leaf,
        "feature_fraction_bynode": min(max(_count(params["max_features"], p) if tried is None else tried, 1) / p, 1.0),
        "max_bin": params["max_bins"],
        "min_data_in_bin": 1,
        "seed": training.seed if params["random_state"] is None else params["random_state"],
        "num_threads": 1,
        "verbose": -1,
        "deterministic": True,
        "force_row_wise": True,
        "feature_pre_filter": False,
    }
    # LightGBM holds responses in single precision.
    centre, spread = (0.0, 1.0) if settings["objective"] == "cross_entropy" else (y.mean(), y.std())
    if not np.ptp(training.x, axis=0).any():
        return lambda new: np.full(len(new), y.mean())
    booster = lightgbm.Booster(
        settings, lightgbm.Dataset(training.x, (y - centre) / spread, weight=training.weights, params=settings)
    )
    for _ in range(rounds):
        booster.update()
    return lambda new: centre + spread * np.asarray(booster.predict(new, num_threads=1))


for name, train, params in (("forest", forest, Forest), ("boosting", boosting, Boosting)):
    LEARNERS.register(
        name,
        Learner(
            one_by_one(train), params, library="lightgbm", module="lightgbm", is_tree_based=True, takes_weights=True
        ),
        reserved=True,
    )
