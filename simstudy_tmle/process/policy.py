"""A regime applied to observed rows: where it predicts, and how well each row follows it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, total, weighted
from simstudy_tmle.core.errors import InputError, located
from simstudy_tmle.language.evaluate import Variable, evaluate, from_uniforms
from simstudy_tmle.language.functions import special
from simstudy_tmle.language.nodes import Name, Node, Number, call, draws
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Regime, Step
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.rows import STRIDE, Rows

NODES, NODE_SPACING = 16, 0.8

Function = Callable[[Rows], Array]
Branch = tuple[Rows, Any]


def check_treatment(regime: Regime, step: Step, values: Array, is_private: bool) -> None:
    wrong = values[~np.isin(values, np.arange(step.levels))] if step.levels else values[~np.isfinite(values)]
    if wrong.size:
        takes = f"the values 0 to {step.levels - 1}" if step.levels else "finite values"
        given = "other values" if is_private else f"{wrong.flat[0]:g}"
        raise InputError(f"the regime '{regime.name}' gives {given}, but '{step.treatment}' takes {takes}")


def _nodes(shifts: Array) -> list[tuple[Array, Array]]:
    """Uniforms and weights for an average over a continuous draw: the trapezoid rule in its normal score.

    Each row shifts the nodes by its own uniform. So the average is unbiased for any function, steps and trees too, and
    its error is independent between rows, where the standard error counts it. For a smooth one it is all but exact.
    """
    scores = [(number - NODES / 2 + shifts) * NODE_SPACING for number in range(NODES)]
    masses = [np.exp(-(score**2) / 2) for score in scores]
    whole = total(masses)
    return [(special("ndtr")(score), mass / whole) for score, mass in zip(scores, masses, strict=True)]


class Policy:
    """A deterministic regime sets all treatments so far; a stochastic one averages over the current one only."""

    def __init__(self, regime: Regime, layout: Layout) -> None:
        self.regime, self.layout, self.stochastic = regime, layout, regime.stochastic
        self.laws = [
            self._law(rule, index) if rule and self.stochastic else [] for index, rule in enumerate(regime.rules)
        ]

    def _law(self, rule: Node, index: int) -> list[Conditional]:
        """The probability of each level, or the density at the treatment in the rows."""
        step = self.layout.steps[index]
        if step.levels == CONTINUOUS:
            density = algebra.density(rule, Name(str(step.treatment)))
            if density is None or len(draws(rule)) > 1:
                raise InputError(
                    "a regime for a continuous treatment is one distribution, which may be shifted and scaled"
                )
            return [Conditional(Expectation([], density), index, None)]
        drawn = [Variable("drawn treatment", rule)]
        levels = [call("==", Name("drawn treatment"), Number(float(level))) for level in range(step.levels)]
        laws = [Conditional(Expectation(drawn, level), index, None) for level in levels]
        if any(law.points is None for law in laws):
            raise InputError("a regime's probabilities must have a closed form; write bernoulli(p) or categorical(...)")
        return laws

    def path(self, rows: Rows) -> Rows:
        """The rows on which weights and residuals are evaluated. For followers they are the observed ones."""
        if self.stochastic:
            return rows
        token = self.regime.digest

        def view() -> Rows:
            treatments = rows.cached(("path", token), None, lambda: self._set_treatments(rows), lasting=True)
            return rows.enrolled().setting(treatments, token)

        return rows.cached(("path", token), None, view)

    def _set_treatments(self, rows: Rows) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for index, (step, rule) in enumerate(zip(self.layout.steps, self.regime.rules, strict=True)):
            if rule and step.treatment:
                value = evaluate(rule, rows.setting(values, self.regime.digest))
                if not isinstance(rule, Number):
                    with located(self.regime.place):
                        check_treatment(
                            self.regime, step, np.asarray(masked(value, rows.at_risk(index))), self.layout.is_private
                        )
                values[step.treatment] = value
        return values

    def branches(self, rows: Rows, index: int) -> list[Branch]:
        """The treatments that the regime may give at a step, as views with their probabilities."""
        step, rule = self.layout.steps[index], self.regime.rules[index]
        if not self.stochastic or not rule or not step.treatment:
            return [(self.path(rows), 1.0)]
        rows = rows.enrolled()
        if step.levels:
            return [
                (rows.setting({step.treatment: np.float64(level)}), masked(law(rows), rows.at_risk(index)))
                for level, law in enumerate(self.laws[index])
            ]
        nodes = rows.cached(("nodes", index), (), lambda: _nodes(rows.uniforms(f"nodes {index}")), lasting=True)
        return [(self._at_node(rows, index, number, node), weight) for number, (node, weight) in enumerate(nodes)]

    def _at_node(self, rows: Rows, index: int, number: int, node: Array) -> Rows:
        rule, token = self.regime.rules[index], (self.regime, index, number)
        assert rule
        value = evaluate(rule, rows, from_uniforms(lambda _: node))
        return rows.setting({str(self.layout.steps[index].treatment): value}, token)

    def average(self, function: Function, rows: Rows, index: int) -> Array:
        branches = self.branches(rows, index)
        if len(branches) == 1:
            return function(branches[0][0])
        return total(weighted(np.asarray(probability), function(branch)) for branch, probability in branches)

    def at_path(self, function: Function, rows: Rows, index: int) -> Array:
        """`function(path)`, put together from the branches where that saves evaluating it again."""
        step = self.layout.steps[index]
        if not (self.stochastic and step.treatment and step.levels):
            return function(self.path(rows))
        given = rows[step.treatment]
        return total(
            weighted(given == level, function(branch)) for level, (branch, _) in enumerate(self.branches(rows, index))
        )

    def density(self, rows: Rows, index: int) -> Array:
        return self.laws[index][0](rows)

    def agreement(self, rows: Rows, index: int) -> Any:
        """The regime's probability of the rows' treatments up to a step. Densities are left to the weights."""
        if index < 0:
            return 1.0
        return rows.cached(("agreement", self.regime, index), None, lambda: self._agreement(rows, index), lasting=True)

    def followed(self, rows: Rows, index: int) -> Array:
        """The agreement of the rows whose outcome of a step is seen, and 0 for the others."""
        return np.broadcast_to(masked(self.agreement(rows, index), rows.uncensored(index)), rows.shape)

    def _agreement(self, rows: Rows, index: int) -> Any:
        for stop in range(STRIDE, index, STRIDE):
            self.agreement(rows, stop)
        return self.agreement(rows, index - 1) * self.chance(rows, index)

    def chance(self, rows: Rows, index: int) -> Any:
        """The regime's probability of the rows' treatment at one step."""
        step = self.layout.steps[index]
        if not step.treatment or not step.levels:
            return 1.0
        given = rows[step.treatment]
        if not self.stochastic:
            return given == self.path(rows)[step.treatment]
        return sum((given == level) * chance for level, (_, chance) in enumerate(self.branches(rows, index)))


@lru_cache(maxsize=256)
def policy_of(regime: Regime, layout: Layout) -> Policy:
    """One policy for each regime, so that a population keeps what it has computed for it."""
    return Policy(regime, layout)
