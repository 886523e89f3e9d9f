"""Additive penalised splines."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import Field

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import (
    linear_predictor,
    quadratic_penalty,
)
from simstudy_tmle.learners.registry import LEARNERS, Learner
from simstudy_tmle.learners.splines import natural_spline, quantile_knots
from simstudy_tmle.model.nuisance import Model


class GamParams(Section):
    df: Annotated[int, Field(ge=2, le=50)] = 8


def gam(model: Model, training: Training) -> Predictor:
    """A natural spline in each feature with more than two values, penalised by its squared second derivative."""
    knots = [np.unique(quantile_knots(column, model.params["df"])) for column in training.x.T]
    knots = [each if len(np.unique(column)) > 2 else each[:0] for each, column in zip(knots, training.x.T, strict=True)]

    def spline(column: Array, at: Array) -> Array:
        return np.column_stack(natural_spline(column, at)) if len(at) > 2 else column[:, None]

    def expand(new: Array) -> Array:
        return np.hstack([spline(column, at) for column, at in zip(new.T, knots, strict=True)])

    x = expand(training.x)
    penalty, first = np.zeros((x.shape[1], x.shape[1])), 0
    for at in knots:
        grid = np.linspace(at[0], at[-1], 101) if len(at) > 2 else np.zeros(3)
        bends = np.diff(spline(grid, at), 2, axis=0) * 1e3
        span = slice(first, first := first + bends.shape[1])
        penalty[span, span] = bends.T @ bends
    return linear_predictor(expand, *quadratic_penalty(x, training, penalty, None), training.probability)


LEARNERS.register("gam", Learner(one_by_one(gam), GamParams, takes_weights=True), reserved=True)
