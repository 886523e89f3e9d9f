"""Treatments and censoring drawn so that many rows follow each regime, with the weights that undo it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.nodes import Draw, Node, Number, draws, names
from simstudy_tmle.model.layout import Layout, Regime
from simstudy_tmle.process.integration.points import Evaluation, Points

GUIDE = "guide"  # the key of the uniform that gives each point its regime, or none
NO_RULE = Number(-1.0)


def with_guides(variables: Sequence[Variable], layout: Layout, regimes: Sequence[Regime]) -> dict[str, Variable]:
    """The discrete treatments and censoring indicators, each with every regime's value as further arguments."""
    wanted: dict[str | None, list[Node]] = {}
    for index, step in enumerate(layout.steps):
        wanted[step.censoring] = [Number(0.0)] * len(regimes)
        wanted[step.treatment] = [_fixed_rule(regime.rules[index], step.history) for regime in regimes]
    guided = {}
    for variable in variables:
        tree = variable.tree
        if variable.name in wanted and isinstance(tree, Draw) and tree.distribution.levels(tree.args):
            guided[variable.name] = replace(variable, tree=replace(tree, args=(*tree.args, *wanted[variable.name])))
    return guided


def _fixed_rule(rule: Node | None, history: Sequence[str]) -> Node:
    return rule if rule and not draws(rule) and names(rule) <= set(history) else NO_RULE


class Guided(Evaluation):
    """A point with a regime takes that regime's value at most of the draws `keys`, and draws the others."""

    def __init__(self, points: Points, keys: Sequence[str], regimes: int, guide: Array) -> None:
        super().__init__(points)
        self.keys, self.regimes = set(keys), regimes
        self.chosen = (guide * (regimes + 1)).astype(int)  # the last number stands for no regime
        self.obedience = len(keys) / (len(keys) + 1)
        self.ratios: dict[str, list[Any]] = {}

    def __call__(self, draw: Draw, args: list[Any]) -> Any:
        if draw.key not in self.keys:
            return super().__call__(draw, args)
        args, rules = args[: -self.regimes], args[-self.regimes :]
        law, uniform = draw.distribution, self.points.values[draw.key]
        pulls = [np.where(rule >= 0, self.obedience, 0.0) for rule in rules]
        pull = sum(np.where(self.chosen == index, each, 0.0) for index, each in enumerate(pulls))
        ruled = sum(np.where(self.chosen == index, rule, 0.0) for index, rule in enumerate(rules))
        free = law.draw(np.maximum(uniform - pull, 0.0) / (1 - pull), args)
        value = law.checked(np.where(uniform < pull, ruled, free), args)
        mass = law.mass(value, args)
        self.ratios[draw.key] = [
            np.where(np.isnan(value), 1.0, np.where(value == rule, each / mass, 0.0) + 1 - each)
            for rule, each in zip(rules, pulls, strict=True)
        ]
        return value

    def weights(self, without: Collection[str] = ()) -> Any:
        """The process's probability of each point's values, over their probability under the mixture of guides."""
        densities: list[Any] = [1.0] * self.regimes
        for ratios in self.ratios.values():
            densities = [density * ratio for density, ratio in zip(densities, ratios, strict=True)]
        return super().weights(without) * (self.regimes + 1) / sum(densities, 1.0)
