"""Learners that take one training set at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.guard import guarded
from simstudy_tmle.learners.base import Fit, FormulaFit, Task
from simstudy_tmle.learners.design import Design
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows

Predictor = Callable[[Array], Array]


@dataclass(frozen=True)
class Training:
    """`x` has the axes (row, feature). `weights` average 1, and are None if all are equal.

    `names` are those of the features, and `terms` the places in the formula of the terms that they come from.
    """

    x: Array
    y: Array
    probability: bool
    seed: int
    weights: Array | None = None
    names: tuple[str, ...] = ()
    terms: tuple[int, ...] = ()

    @property
    def cases(self) -> Array:
        """The weights, equal ones too."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


Trainer = Callable[[Model, Training], Predictor]


class OneByOne(FormulaFit):
    def __init__(self, model: Model, task: Task, train: Trainer) -> None:
        super().__init__(model, task)
        features, responses = self.design(task.rows).features, np.broadcast_to(task.response, task.train.shape)
        names = np.array(self.encoder.names, dtype=str)
        self.members: dict[tuple[int, int], tuple[Predictor, Array | slice]] = {}
        for replicate, fold in np.argwhere(np.isnan(task.constant[..., 0])).tolist():
            if replicate in self.issues.failures:
                continue
            chosen = task.train[replicate, fold] > 0
            x, y = features[replicate, 0][chosen], responses[replicate, fold, chosen]
            columns: Array | slice = slice(None)
            if self.encoder.levels:  # which levels the block's other data sets have must not matter
                columns = ~self.encoder.indicators | (np.abs(x) > 1e-12).any(axis=0)
            seed = task.rows.streams[replicate].seed(f"{task.label} {fold}")
            weights = None if task.weights is None else task.mass[replicate, fold, chosen]
            y = np.clip(y, 0, 1) if task.probability else y
            labels = tuple(names[columns].tolist()), tuple(self.encoder.terms[columns].tolist())
            training = Training(x[:, columns], y, task.probability, seed, weights, *labels)
            with self._guarded(replicate, fold):
                predictor = train(model, training) if training.x.shape[1] else _constant(np.average(y, weights=weights))
                self.members[replicate, fold] = predictor, columns

    def _guarded(self, replicate: int, fold: int) -> AbstractContextManager[None]:
        is_ours = self.model.plugin is None and self.model.template is None
        label, rows = self.task.label, self.task.rows
        return guarded(self.issues, replicate, label, rows.streams[replicate], rows.layout.is_private, fold, is_ours)

    def predict_from(self, design: Design, rows: Rows) -> Array:
        replicates, folds, _ = self.task.train.shape
        own = rows.fold if folds > 1 else None
        features = np.broadcast_to(design.features, (replicates, folds, *design.features.shape[2:]))
        predictions = np.full((replicates, folds if own is None else 1, rows.shape[2]), 0.5)
        for (replicate, fold), (predictor, columns) in self.members.items():
            chosen = slice(None) if own is None else own[replicate, 0] == fold
            x = features[replicate, fold][chosen][:, columns]
            if len(x) and replicate not in self.issues.failures:
                with self._guarded(replicate, fold):
                    values = np.asarray(predictor(x), dtype=float).reshape(len(x))
                    if not np.isfinite(values).all():
                        raise ValueError("its predictions are not all finite")
                    predictions[replicate, fold if own is None else 0, chosen] = values
        return predictions


def one_by_one(train: Trainer) -> Callable[[Model, Task], Fit]:
    """A learner's `fit`, from a function of one training set."""
    return lambda model, task: OneByOne(model, task, train)


def _constant(value: float) -> Predictor:
    return lambda x: np.full(len(x), value)
