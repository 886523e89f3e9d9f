"""A target population that is a part of the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean, total
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Node, Number, names, show
from simstudy_tmle.model.layout import IN_TRIAL, Layout
from simstudy_tmle.process.rows import Rows


class Subgroup:
    """The rows that meet a condition on the first step's columns, and that `kept` keeps.

    `share` is their probability: as given, or else in `rows`. The condition may read the first treatment or
    participation. Those are the *tilted* roles: the weights then sum over their values, and no longer only divide.
    """

    def __init__(
        self,
        condition: Node | None,
        rows: Rows | Layout,
        share: Any = None,
        kept: Callable[[Rows], Array] | None = None,
    ) -> None:
        self.condition, self.kept = condition or Number(1.0), kept
        self.step = (rows if isinstance(rows, Layout) else rows.layout).steps[0]
        self.share = row_mean(np.broadcast_to(self.members(rows), rows.shape)) if isinstance(rows, Rows) else share
        columns = {"participation": self.step.participation, "propensity": self.step.treatment}
        self.tilted = [role for role, column in columns.items() if column in names(self.condition)]

    def __str__(self) -> str:
        return show(self.condition)

    def members(self, rows: Rows) -> Any:
        """1 for the rows in it, and 0 for the others."""
        inside = (evaluate(self.condition, rows) != 0) * 1.0
        return inside * self.kept(rows) if self.kept else inside

    def baseline(self, rows: Rows) -> Any:
        """Each row's weight in the target population."""
        return self.members(rows) / self.share

    def cases(self, rows: Rows) -> Iterator[tuple[Rows, Any]]:
        """The rows at each combination of the tilted columns' values that may be in it, with `members` there."""
        choices: list[list[dict[str, Any]]] = []
        if "participation" in self.tilted:
            columns = (str(self.step.participation), IN_TRIAL)
            choices.append([dict.fromkeys(columns, np.float64(value)) for value in (0, 1)])
        if "propensity" in self.tilted:
            choices.append([{str(self.step.treatment): np.float64(level)} for level in range(self.step.levels)])
        for chosen in product(*choices):
            view = rows.setting({name: value for values in chosen for name, value in values.items()})
            members = self.members(view)
            if np.ndim(members) or members:
                yield view, members

    def within_reach(self, rows: Rows) -> Any:
        """Whether a row would be in it at some values of the tilted columns."""
        return total([0.0, *(members for _, members in self.cases(rows))]) > 0
