"""The training sets of a block under one split into folds, and a store of all that is fitted on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, both, masked
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.learners.base import Fit, Fixed, Task
from simstudy_tmle.learners.glm.linear_algebra import Split
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout, Step
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.process.operators.choice import policy_of
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


class Nuisances:
    """`rows` predicts each row from its own fold's fits, and `across` from every fold's.

    `cross_fit` says which models have a member for each fold. `once` makes each fit once, for all analyses.
    """

    def __init__(
        self, rows: Rows, oracle: Oracle | None, fold: Array | None = None, folds: int = 1, cross_fit: str = "all"
    ) -> None:
        self.rows, self.across, self.oracle, self.layout = rows.with_fold(fold), rows, oracle, rows.layout
        self.folds, self.cross_fit = folds, cross_fit
        self.train = np.ones(rows.shape) if fold is None else (fold != np.arange(folds)[:, None]).astype(float)
        self.split = None if fold is None else Split(fold, folds)
        self.once = Memo()

    def under(self, layout: Layout) -> Nuisances:
        """The same rows and folds, with other roles."""
        if layout == self.layout:
            return self
        oracle = self.oracle and self.oracle.under(layout)
        return self.once(layout, lambda: self.on(self.across.seen_as(layout), self.rows.fold, oracle))

    def on(self, rows: Rows, fold: Array | None, oracle: Oracle | None = None) -> Nuisances:
        return Nuisances(rows, oracle, fold, self.folds, self.cross_fit)

    @property
    def held_out(self) -> Array:
        """1 where a row is predicted by a member, with the axes (replicate, fold, row)."""
        return self.train if self.rows.fold is None else 1 - self.train

    def is_split(self, role: str) -> bool:
        """Whether the models of a role are cross-fitted."""
        asked = "outcome" if role == "outcome" else "propensity"
        return self.rows.fold is not None and self.cross_fit in ("all", asked)

    def policy(self, mean: Mean) -> Policy:
        return policy_of(mean.regime, self.layout)

    def label(self, key: str, index: int) -> str:
        steps = self.layout.steps
        return f"{key} model at time {steps[index].time}" if steps[0].time != steps[-1].time else f"{key} model"

    def task(
        self, need: Need, index: int, response: Any, chosen: Array | None, probability: bool, weights: Any = None
    ) -> Task:
        """The regression of a response on the rows `chosen`, or on all."""
        train, split = (self.train, self.split) if self.is_split(need.role) else (np.ones(self.rows.shape), None)
        if chosen is not None:
            train = train * chosen
        label = self.label(need.key, max(index, 0))
        return Task(self.across, index, response, train, label, probability, split=split, weights=weights)

    def known(self, model: Model, index: int) -> Fit:
        tree = model.known
        assert tree
        return self.once(
            ("known", model, index), lambda: Fixed(lambda rows: masked(evaluate(tree, rows), rows.at_risk(index)))
        )

    def followers(self, policy: Policy, index: int) -> Array | None:
        agreement = policy.agreement(self.across, index)
        return agreement > 0 if np.ndim(agreement) else None

    def support(self, mean: Mean) -> Issues:
        """Fails the replicates with an empty subgroup or no follower of a regime. Every method asks this first."""
        return self.once(("support", mean.regime, mean.horizon, mean.among), lambda: self._support(mean))

    def _support(self, mean: Mean) -> Issues:
        issues, policy, rows = Issues(), self.policy(mean), self.across
        inside: Any = True
        if mean.among:
            subgroup = Subgroup(mean.among, rows)
            issues.fail(subgroup.share == 0, f"no row is in the subgroup {subgroup}")
            inside = subgroup.within_reach(rows)
        for index, step in enumerate(self.layout.steps[: mean.horizon]):
            stayed = both(self.followers(policy, index), rows.uncensored(index))
            if stayed is None:
                continue
            lost = ~(stayed & inside).any(axis=-1)
            reached = both(self.followers(policy, index - 1), rows.at_risk(index))
            if index and reached is not None:  # a regime that all have left by an event is followed to its end
                lost &= (reached & inside).any(axis=-1)
            issues.fail(lost, self._nobody(mean, step))
        return issues

    def _nobody(self, mean: Mean, step: Step) -> str:
        message = "no row of the subgroup" if mean.among else "no row"
        message += f" follows the regime '{mean.regime.name}'" if any(mean.regime.rules) else " is observed"
        if len(self.layout.steps) > 1:
            message += f" through time {step.time}"
        if step.censoring and any(mean.regime.rules):
            message += " without being censored"
        return message

    def arms(self, index: int) -> Issues:
        """At the first treatment, a training set with one arm says nothing about the other."""

        def check() -> Issues:
            issues, step = Issues(), self.layout.steps[index]
            if step.levels and step.treatment in self.layout.treatments[:1]:
                at_risk = self.across.at_risk(index)
                given = masked(self.across[str(step.treatment)], at_risk)
                task = self.task(Need.of("outcome", self.layout), index, given, at_risk, True)
                where = "a training set holds" if task.train.shape[1] > 1 else "the data hold"
                issues.fail(~np.isnan(task.constant), f"{where} only one arm of the treatment '{step.treatment}'")
            return issues

        return self.once(("arms", index), check)
