"""Users' own learners."""

from __future__ import annotations

import inspect

from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import ADAPTERS, Learner
from simstudy_tmle.model.nuisance import Model


def _accepts(model: Model, argument: str) -> bool:
    assert model.plugin
    return argument in inspect.signature(model.plugin.function).parameters


def plugged(model: Model, training: Training) -> Predictor:
    assert model.plugin
    extras = {name: getattr(training, name) for name in ("seed", "probability") if _accepts(model, name)}
    if training.weights is not None:
        extras["weights"] = training.weights
    return model.plugin.function(training.x, training.y, **(extras | model.params))


ADAPTERS["plugin"] = Learner(one_by_one(plugged), takes_weights=lambda model: _accepts(model, "weights"))
