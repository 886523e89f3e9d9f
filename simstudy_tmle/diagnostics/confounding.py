"""Whether hidden variables keep the observed data from identifying a regime's mean, read from the process's graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache

from simstudy_tmle.language.nodes import Call, Draw, Node, Number, draws, names
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Layout, Process

Graph = Mapping[str, Collection[str]]  # each variable's parents


def is_confounded(process: Process, estimand: Estimand) -> bool:
    return any(_is_confounded(process, mean.layout, mean.horizon) for mean in estimand.means)


@lru_cache(maxsize=256)
def _is_confounded(process: Process, layout: Layout, horizon: int) -> bool:
    """By the sequential back-door criterion (Pearl and Robins, 1995)."""
    parents = {variable.name: _acting(variable.tree) for variable in process.variables}
    hidden = set(parents) - set(layout.columns)
    if not hidden:
        return False
    steps = layout.steps[:horizon]
    for variable in process.variables:  # an exact function of a hidden variable may give it away, which no graph shows
        if variable.name in steps[-1].history and not draws(variable.tree) and parents[variable.name] & hidden:
            return False
    causes = [
        (index, column, given)
        for index, step in enumerate(steps)
        for column, given in ((step.treatment, step.history), (step.censoring, step.known))
        if column
    ]
    for place, (index, column, given) in enumerate(causes):
        later = {name for _, name, _ in causes[place + 1 :]}
        cut = {name: set() if name in later else own - {column} for name, own in parents.items()}
        if _are_connected(cut, column, {step.outcome for step in steps[index:] if step.outcome}, set(given)):
            return True
    return False


def _acting(tree: Node) -> set[str]:
    """The variables in an expression, but for those with a coefficient of 0."""
    if not isinstance(tree, Call | Draw):
        return names(tree)
    if isinstance(tree, Call) and tree.function == "*" and Number(0.0) in tree.args:
        return set()
    return {name for arg in tree.args for name in _acting(arg)}


def _reached(graph: Graph, starts: Collection[str]) -> set[str]:
    found, waiting = set(starts), list(starts)
    while waiting:
        new = set(graph.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def _are_connected(parents: Graph, start: str, ends: set[str], given: set[str]) -> bool:
    """In the moral graph of their ancestors, without the `given` variables."""
    neighbours: dict[str, set[str]] = {}
    for child in _reached(parents, {start, *ends, *given}):
        family = {child, *parents.get(child, ())} - given
        for member in family:
            neighbours.setdefault(member, set()).update(family)
    return not ends.isdisjoint(_reached(neighbours, [start]))
