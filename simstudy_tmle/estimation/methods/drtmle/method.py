"""TMLE with doubly robust inference (Benkeser, Carone, van der Laan and Gilbert, 2017)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.columns import Column
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.estimation.influence import Functions
from simstudy_tmle.estimation.mean_fit import MeanFit, both_arms, is_an_arm
from simstudy_tmle.estimation.methods.drtmle.reductions import REDUCING
from simstudy_tmle.estimation.methods.drtmle.rounds import Arm
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.settings import CLIP, FLOOR, INFERENCE, REGRESSING, SPLITTING
from simstudy_tmle.estimation.weighting.weights import Adjusted
from simstudy_tmle.learners.base import Fixed
from simstudy_tmle.learners.registry import is_preset_smoother, is_tree_based
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import ROLES, Model
from simstudy_tmle.model.settings import Quantity
from simstudy_tmle.process.rows import Rows

MAX_ITER = Quantity("max_iter", 20, "The most rounds of targeting", 1, 10_000, whole=True)
TOL = Quantity("tol", "auto", "The rounds stop when every score's mean is within this", 0, 1e300)
# As in R. It is applied at every step, so a wider one would undo the earlier steps.
OUTCOME_BOUND = Quantity("outcome_bound", 1e-5, "How far scaled predictions stay from 0 and 1", 0, 0.49)
SCORES = ("score_eif", "score_propensity", "score_outcome")


class DoublyRobustTargeting(Method):
    name = "drtmle"
    title = "TMLE with doubly robust inference"
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, CLIP, FLOOR, OUTCOME_BOUND, *REDUCING, MAX_ITER, TOL)
    uses = ROLES
    columns = (*map(Column, ("rounds", *SCORES)), Column("remainder_left", needs_truth=True))

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        for mean in analysis.estimand.means:
            if mean.regime.stochastic:
                return "it needs a deterministic regime"
            if len(layout.steps) > 1 or mean.among or layout.participation or mean.layout != layout:
                return "it serves the means of a whole sample at one time, and expressions of them"
        return super().refuses(analysis, layout)

    def wants_folds(self, model: Model) -> bool:
        """A smoother's held-out noise enters the reductions, and triples the bias that they are there to remove."""
        return not is_preset_smoother(model)

    def check(self, analysis: Analysis, layout: Layout) -> None:
        if analysis.se == "sandwich":
            raise InputError("the sandwich does not serve iterated targeting, as in drtmle; use bootstrap")

    def notices(self, analysis: Analysis) -> Iterator[str]:
        if any(map(is_tree_based, analysis.side_models)):
            yield (
                "a reduction by trees falls outside the entropy condition, so the interval may not hold with one "
                "model wrong; use a spline or a smoother"
            )

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        run = partial(_together, nuisances, analysis)
        return both_arms(nuisances, analysis, mean, run) if is_an_arm(mean) else run([mean])[0]


def _together(nuisances: Nuisances, analysis: Analysis, means: list[Mean]) -> list[MeanFit]:
    """The arms of a replicate run the same number of rounds, at least one."""
    arms, replicates = (
        [Arm(nuisances, analysis, mean, analysis[OUTCOME_BOUND]) for mean in means],
        nuisances.rows.shape[0],
    )
    moving, rounds = np.ones((replicates, 1, 1), bool), np.zeros(replicates)
    for _ in range(analysis[MAX_ITER]):
        rounds += moving.ravel()
        for arm in arms:
            arm.advance(np.flatnonzero(moving))
        moving = moving & np.any([_is_unsolved(arm, analysis[TOL]) for arm in arms], axis=0)
        if not moving.any():
            break
    for arm in arms:
        arm.issues.warn(moving, f"drtmle reached max_iter = {analysis[MAX_ITER]} before its scores were within tol")
    return [_result(arm, rounds) for arm in arms]


def _is_unsolved(arm: Arm, tol: float | str) -> Array:
    """By default the scores are judged against the first one's SD over n, which has no units."""
    scores, limit = arm.scores(), cast(Any, tol)
    if tol == TOL.default:
        limit = scores[0].std(axis=-1, keepdims=True) / scores[0].shape[-1] + 1e-12 * arm.scale.width
    unsolved = np.any([np.abs(row_mean(score)) > limit for score in scores], axis=0)
    unsolved[list(arm.issues.failed())] = False
    return unsolved


class _FinalWeights(Adjusted):
    def __init__(self, arm: Arm) -> None:
        super().__init__(arm.weights)
        self.arm = arm

    def inverse(self, rows: Rows, index: int) -> Array:
        return 1 / self.arm.final(rows).propensity


def _result(arm: Arm, rounds: Array) -> MeanFit:
    scores = arm.scores()
    return MeanFit(
        arm.nuisances,
        row_mean(arm.state.outcome),
        arm.issues,
        Functions.of(arm.mean, [Fixed(lambda rows: arm.final(rows).outcome)], _FinalWeights(arm)),
        [arm.initial],
        terms=scores[0] - scores[1] - scores[2],
        correction=lambda rows, follows, outcome: np.add(*arm.corrections(arm.final(rows), follows, outcome)),
        columns={"rounds": rounds}
        | {name: row_mean(score).ravel() for name, score in zip(SCORES, scores, strict=True)},
    )


register(DoublyRobustTargeting(), reserved=True)
