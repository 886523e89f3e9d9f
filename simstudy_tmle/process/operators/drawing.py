"""A regime that draws the treatment from a law of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, masked, total, weighted
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.evaluate import Variable, evaluate, from_uniforms
from simstudy_tmle.language.functions import special
from simstudy_tmle.language.nodes import Name, Node, Number, call, draws
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Regime
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.operators.policy import Branch, Function, Policy
from simstudy_tmle.process.rows import Rows

NODES, NODE_SPACING = 16, 0.8


def _nodes(shifts: Array) -> list[tuple[Array, Array]]:
    """Uniforms and weights for an average over a continuous draw: the trapezoid rule in its normal score.

    Each row shifts the nodes by its own uniform. So the average is unbiased for any function, steps and trees too, and
    its error is independent between rows, where the standard error counts it. For a smooth one it is all but exact.
    """
    scores = [(number - NODES / 2 + shifts) * NODE_SPACING for number in range(NODES)]
    masses = [np.exp(-(score**2) / 2) for score in scores]
    whole = total(masses)
    return [(special("ndtr")(score), mass / whole) for score, mass in zip(scores, masses, strict=True)]


class DrawingPolicy(Policy):
    def __init__(self, regime: Regime, layout: Layout) -> None:
        super().__init__(regime, layout)
        self.laws = [self._law(rule, index) if rule else [] for index, rule in enumerate(regime.rules)]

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

    def branches(self, rows: Rows, index: int) -> list[Branch]:
        step, rows = self.layout.steps[index], rows.enrolled()
        if not step.treatment:
            return [(rows, 1.0)]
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

    def at_path(self, function: Function, rows: Rows, index: int) -> Array:
        """Put together from the branches, where that saves evaluating the function again."""
        step = self.layout.steps[index]
        if not (step.treatment and step.levels):
            return function(rows)
        given, branches = rows[step.treatment], self.branches(rows, index)
        return total(weighted(given == level, function(branch)) for level, (branch, _) in enumerate(branches))

    def density(self, rows: Rows, index: int) -> Array:
        return self.laws[index][0](rows)

    def chance(self, rows: Rows, index: int) -> Any:
        step = self.layout.steps[index]
        if not (step.treatment and step.levels):
            return 1.0
        given = rows[step.treatment]
        return total((given == level) * chance for level, (_, chance) in enumerate(self.branches(rows, index)))
