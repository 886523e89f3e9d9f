"""A model and a task to a fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array, total
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.learners import kernel, penalised, scikit, trees
from simstudy_tmle.learners.base import Fit, Task, own_fold
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.one_by_one import Learner, OneByOne
from simstudy_tmle.model.study import Model
from simstudy_tmle.process.rows import Rows

LEARNERS: dict[str, Learner] = {
    "lasso": penalised.lasso,
    "ridge": penalised.ridge,
    "gam": penalised.gam,
    "kernel": kernel.kernel,
    "forest": trees.forest,
    "boosting": trees.boosting,
    "sklearn": scikit.scikit_learn,
    "plugin": scikit.plugged,
}


def fit(model: Model, task: Task) -> Fit:
    """Each distinct model is fitted once for a task, whether it stands alone or in a super learner."""
    if model not in task.fits:
        if model.learner == "glm":
            task.fits[model] = Glm(model, task)
        elif model.learner == "super_learner":
            task.fits[model] = SuperLearner(model, task)
        else:
            task.fits[model] = OneByOne(model, task, LEARNERS[model.learner])
    return task.fits[model]


class SuperLearner(Fit):
    """The convex combination of a library with the least cross-validated squared error in each training set."""

    def __init__(self, model: Model, task: Task) -> None:
        self.members = [fit(member, task) for member in model.library]
        self.uses = frozenset().union(*(member.uses or () for member in self.members))
        self.issues = Issues(*(member.issues for member in self.members))
        self.weights = np.empty((len(self.members), *task.train.shape[:2], 1))
        responses, splits = np.broadcast_to(task.response, task.train.shape), model.params["cv"]
        for fold in range(task.train.shape[1]):
            train, response = task.train[:, [fold]], responses[:, [fold]]
            split = _inner_folds(task, train, splits)
            inner = replace(
                task, response=response, train=train * (split != np.arange(splits)[:, None]), split=None, fits={}
            )
            trials = [fit(member, inner) for member in model.library]
            held_out = task.rows.fresh().with_fold(split)
            errors = np.stack([(trial(held_out) - response) * train for trial in trials], axis=-1)[:, 0]
            for index, trial in enumerate(trials):  # a member that cannot be validated gets no weight
                errors[list(trial.issues.failed()), :, index] = np.nan
            self.weights[:, :, fold, 0] = np.transpose([_simplex_weights(each) for each in errors])

    def predict(self, rows: Rows) -> Array:
        return total(
            own_fold(weight, rows) * member(rows) for weight, member in zip(self.weights, self.members, strict=True)
        )


def _inner_folds(task: Task, train: Array, splits: int) -> Array:
    """Deal each training set's rows, in random order, to the splits."""
    split = np.empty(train.shape, int)
    for index, stream in enumerate(task.rows.streams):
        order = stream.generator(f"{task.label} splits").permutation(train.shape[2])
        split[index, 0, order] = np.cumsum(train[index, 0, order]).astype(int) % splits
    return split


def _simplex_weights(errors: Array) -> Array:
    """Minimise |E w| with w >= 0 and sum(w) = 1. Non-negative least squares of (0, 1) on (E, 1) has that direction."""
    from scipy.optimize import nnls

    usable = np.isfinite(errors.sum(axis=0))
    if not usable.any():
        return np.full(len(usable), 1 / len(usable))
    scale = max(np.linalg.norm(errors[:, usable], axis=0).min(), 1e-12 * np.abs(errors[:, usable]).max(), 1e-300)
    weights = np.zeros(len(usable))
    weights[usable] = nnls(
        np.vstack([errors[:, usable] / scale, np.ones(usable.sum())]), np.r_[np.zeros(len(errors)), 1]
    )[0]
    return weights / weights.sum()
