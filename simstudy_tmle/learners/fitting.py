"""A model and a task to a fit."""

from __future__ import annotations

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.learners.base import Fit, Task
from simstudy_tmle.learners.registry import learner_of, takes_weights
from simstudy_tmle.model.nuisance import Model


def fit(model: Model, task: Task) -> Fit:
    """Each distinct model is fitted once for a task, whether it stands alone or in a library."""
    if task.weights is not None and not takes_weights(model):
        raise InputError(f"the {task.label} needs case weights, which its learner does not take")
    if model not in task.fits:
        task.fits[model] = learner_of(model).fit(model, task)
    return task.fits[model]
