"""Breiman's random forest. For a 0/1 response, squared error splits as Gini's index does."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.settings import Flag
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import LEARNERS, Learner, Params
from simstudy_tmle.learners.trees.ensemble import Ensemble
from simstudy_tmle.learners.trees.params import CountOrShare, TreeParams, features_tried, row_count
from simstudy_tmle.model.nuisance import Model

ROWS_IN_LEAF = 5
VALUES_AT_ONCE = 2**15


class ForestParams(TreeParams):
    max_samples: CountOrShare | None = None
    bootstrap: Flag = True


def forest(model: Model, training: Training) -> Predictor:
    from simstudy_tmle.learners.trees import compiled

    params, (n, p) = model.params, training.x.shape
    limits = compiled.Limits(
        depth=params["max_depth"] or n,
        leaves=params["max_leaf_nodes"] or 0,
        rows_in_leaf=min(row_count(params["min_samples_leaf"] or _default_leaf(training), n), n),
        rows_to_split=min(row_count(params["min_samples_split"], n), n + 1),
        features_tried=features_tried(params["max_features"], p),
    )
    bins = compiled.Bins(*_binned(training.x, params["max_bins"]))
    rng = np.random.default_rng(training.seed if params["random_state"] is None else abs(params["random_state"]))
    centre, seeds = training.y.mean(), rng.integers(1, 2**31 - 1, size=params["n_estimators"]).tolist()
    y, by_tree = training.y - centre, zip(_case_weights(params, training.cases, rng), seeds, strict=True)
    trees = [compiled.grow(bins, y, weights, limits, seed) for weights, seed in by_tree]
    ensemble, count, low, high = Ensemble.of(trees), len(trees), training.y.min(), training.y.max()
    return lambda new: np.clip(centre + ensemble.total(new) / count, low, high)


def _default_leaf(training: Training) -> int:
    """A probability may be divided by, so its leaves grow with the rows, and with the rarity of the rarer class."""
    if not training.probability:
        return ROWS_IN_LEAF
    n, share = len(training.y), training.y.mean()
    rarer = max(min(share, 1 - share), 1 / n)
    return max(min(round(math.sqrt(n / rarer)), n // 5), ROWS_IN_LEAF)


def _case_weights(params: Params, cases: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Each tree's weights. Small samples are drawn for many trees at once."""
    n, count = len(cases), params["n_estimators"]
    if not params["bootstrap"]:
        yield from [cases] * count
        return
    drawn, together = _rows_drawn(params["max_samples"], n), max(VALUES_AT_ONCE // n, 1)
    for first in range(0, count, together):
        trees = min(together, count - first)
        rows = rng.integers(n, size=(trees, drawn)) + n * np.arange(trees)[:, None]
        yield from cases * np.bincount(rows.ravel(), minlength=trees * n).reshape(trees, n)


def _rows_drawn(max_samples: float | None, n: int) -> int:
    if isinstance(max_samples, int):
        return min(max_samples, n)
    return max(round((max_samples or 1.0) * n), 1)


def _binned(x: Array, most: int) -> tuple[Array, Array, Array]:
    """Each distinct value gets a bin, or if there are too many, bins hold about equal numbers of rows."""
    codes, (lowest, highest) = np.empty(x.T.shape, np.uint16), np.zeros((2, x.shape[1], most))
    for index, column in enumerate(x.T):
        values, value_of_row, counts = np.unique(column, return_inverse=True, return_counts=True)
        bin_of_value = np.arange(len(values))
        if len(values) > most:
            bin_of_value = (2 * counts.cumsum() - counts) * most // (2 * len(column))
        used, firsts = np.unique(bin_of_value, return_index=True)
        lowest[index, used], highest[index, used] = values[firsts], values[np.r_[firsts[1:], len(values)] - 1]
        codes[index] = bin_of_value[value_of_row]
    return codes, lowest, highest


LEARNERS.register(
    "forest",
    Learner(one_by_one(forest), ForestParams, module="numba", is_tree_based=True, takes_weights=True),
    reserved=True,
)
