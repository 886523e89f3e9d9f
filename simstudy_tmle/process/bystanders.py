"""Baseline covariates that cause nothing. A population makes one only when something reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable, evaluate, from_uniforms
from simstudy_tmle.model.layout import Process

FEWEST = 8  # fewer are made with the rest, since that costs less than keeping them apart


@lru_cache(maxsize=16)
def bystanders(process: Process) -> dict[str, Variable]:
    layout = process.layout
    if not layout.steps:
        return {}
    baseline, needed, found = set(layout.steps[0].history) - set(layout.recipes), set(), {}
    for variable in reversed(process.variables):
        if variable.name in baseline and variable.name not in needed:
            found[variable.name] = variable
        else:
            needed |= variable.parents
    return dict(reversed(found.items())) if len(found) >= FEWEST else {}


def without_bystanders(process: Process, variables: Sequence[Variable]) -> list[Variable]:
    """`variables` less the bystanders that none of the others reads, as a regime may."""
    idle, needed, kept = bystanders(process), set(), []
    for variable in reversed(variables):
        if variable.name in needed or variable.name not in idle:
            needed |= variable.parents
            kept.append(variable)
    return kept[::-1]


class LateColumns:
    """Bystanders by name, from the columns that exist and a function that gives each draw's uniforms."""

    def __init__(self, process: Process, columns: Mapping[str, Array], uniform: Callable[[str], Array], size: int):
        self.idle, self.columns, self.source, self.size = (
            bystanders(process),
            dict(columns),
            from_uniforms(uniform),
            size,
        )

    def __call__(self, name: str) -> Array:
        if name not in self.columns:
            wanted, missing = {name}, []
            for variable in reversed(self.idle.values()):
                if variable.name in wanted and variable.name not in self.columns:
                    wanted |= variable.parents
                    missing.append(variable)
            for variable in reversed(missing):
                values = evaluate(variable.tree, self.columns, self.source)
                self.columns[variable.name] = np.broadcast_to(values, self.size)
        return self.columns[name]
