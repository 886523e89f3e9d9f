"""The super learner: a cross-validated combination of other models."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array, total
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.base import Fit, Task, own_fold
from simstudy_tmle.learners.fitting import fit
from simstudy_tmle.learners.registry import LEARNERS, Folds, Learner
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows


class SuperLearnerParams(Section):
    cv: Folds = 5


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
            mass, inner_train = task.mass[:, [fold]], train * (split != np.arange(splits)[:, None])
            weights = None if task.weights is None else mass
            inner = replace(task, response=response, train=inner_train, split=None, fits={}, weights=weights)
            trials = [fit(member, inner) for member in model.library]
            held_out = task.rows.fresh().with_fold(split)
            errors = np.stack([(trial(held_out) - response) * np.sqrt(mass) for trial in trials], axis=-1)[:, 0]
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


LEARNERS.register(
    "super_learner", Learner(SuperLearner, SuperLearnerParams, takes_weights=True, has_members=True), reserved=True
)
