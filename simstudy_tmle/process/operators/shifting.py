"""A regime that changes the value which the treatment would take: a modified treatment policy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.functions import COMPARISONS
from simstudy_tmle.language.nodes import Call, Name, Node, Number, call, names, rewrite, walk
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.operators.policy import Branch, Policy
from simstudy_tmle.process.rows import Rows

MOST_PIECES = 64


class ShiftingPolicy(Policy):
    def changes(self, index: int) -> bool:
        rule = self.regime.rules[index]
        return rule is not None and rule != Name(str(self.layout.steps[index].treatment))

    def shifted(self, rows: Rows, index: int) -> Any:
        rule = self.regime.rules[index]
        assert rule
        return evaluate(rule, rows)

    def branches(self, rows: Rows, index: int) -> list[Branch]:
        def view() -> Rows:
            return self._at(rows, index, self.shifted(rows, index), "shifted")

        return [(rows.cached((self, index), None, view) if self.changes(index) else rows, 1.0)]

    def _at(self, rows: Rows, index: int, value: Any, name: Hashable) -> Rows:
        """The token says what the value was computed from, since that is the treatment itself."""
        treatment = str(self.layout.steps[index].treatment)
        return rows.setting({treatment: value}, (self.regime, index, name, rows.tokens.get(treatment)))

    def sources(self, rows: Rows, index: int, levels: int) -> Iterator[Branch]:
        """The values that the policy takes to the rows' treatment, each with what multiplies its probability.

        A treatment with `levels` is summed over them. For a continuous one, each piece of the rule is inverted.
        """
        given = rows[str(self.layout.steps[index].treatment)]
        for level in range(levels):
            view = self._at(rows, index, np.float64(level), level)
            if np.any(arrives := self.shifted(view, index) == given):
                yield view, arrives * 1.0
        if levels:
            return
        for number, (piece, condition) in enumerate(self.pieces(index) or ()):
            at_zero, at_one = (evaluate(piece, self._at(rows, index, np.float64(x), x)) for x in (0, 1))
            slope = at_one - at_zero
            view = self._at(rows, index, (given - at_zero) / slope, ("source", number))
            yield view, np.where(evaluate(condition, view) != 0, 1 / np.abs(slope), 0.0)

    def pieces(self, index: int) -> list[tuple[Node, Node]] | None:
        """The rule as straight lines in the treatment, each with the condition that picks it; None if it is not so."""
        rule, treatment = self.regime.rules[index], str(self.layout.steps[index].treatment)
        assert rule
        open_ones: list[tuple[Node, Node]] = [(rule, Number(1.0))]
        found: list[tuple[Node, Node]] = []
        while open_ones and len(found) <= MOST_PIECES:
            piece, condition = open_ones.pop()
            tests = (part for part in walk(piece) if isinstance(part, Call) and part.function in COMPARISONS)
            if test := next((test for test in tests if treatment in names(test)), None):
                open_ones.append((_deciding(piece, test, 1.0), call("and", condition, test)))
                open_ones.append((_deciding(piece, test, 0.0), call("and", condition, call("not", test))))
            elif algebra.degree(piece, "", {treatment: algebra.AFFINE}) == algebra.CURVED:
                return None
            else:
                found.append((piece, condition))
        return None if open_ones else found


def _deciding(tree: Node, test: Node, value: float) -> Node:
    return rewrite(tree, lambda node: Number(value) if node == test else node)
