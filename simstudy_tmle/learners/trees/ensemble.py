"""The sum of many trees, whoever grew them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy_tmle.core.arrays import Array

ROWS_AT_ONCE = 2**13


class Ensemble(NamedTuple):
    """The trees' arrays, as `compiled` describes them, end to end; and where each tree's nodes stop."""

    feature: Array
    child: Array
    number: Array
    ends: Array

    @classmethod
    def of(cls, trees: Sequence[tuple[Array, Array, Array]]) -> Ensemble:
        feature, child, number = (np.concatenate(arrays) for arrays in zip(*trees, strict=True))
        return cls(feature, child, number, np.cumsum([len(tree[0]) for tree in trees]))

    @classmethod
    def of_lightgbm(cls, text: str) -> Ensemble:
        """From its text format, in which a child is the number of a split, or the complement of that of a leaf.

        Here the children of a tree's split k become the nodes 2k + 1 and 2k + 2.
        """

        def field(name: str, kind: type) -> Array:
            return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype=kind)

        leaves = field("num_leaves", int)
        splits, nodes = leaves - 1, 2 * leaves - 1
        tree, ends = np.repeat(np.arange(len(leaves)), nodes), nodes.cumsum()
        place = np.arange(ends[-1]) - (ends - nodes)[tree]
        code = np.where(splits[tree] > 0, 0, ~0)  # that of a root
        code[place > 0] = np.column_stack([field("left_child", int), field("right_child", int)]).ravel()
        is_split = code >= 0
        split = ((splits.cumsum() - splits)[tree] + code)[is_split]
        leaf = ((leaves.cumsum() - leaves)[tree] + ~code)[~is_split]

        feature, number = np.zeros(len(tree), np.uint32), np.empty(len(tree))
        feature[is_split] = field("split_feature", int)[split]
        number[is_split], number[~is_split] = field("threshold", float)[split], field("leaf_value", float)[leaf]
        return cls(feature, np.where(is_split, 2 * code + 1, place).astype(np.uint32), number, ends)

    def total(self, x: Array) -> Array:
        """At rows by (row, feature)."""
        from simstudy_tmle.learners.trees.compiled import summed_predictions

        pieces = np.array_split(x, len(x) // ROWS_AT_ONCE + 1)
        return np.concatenate([summed_predictions(*self, np.array(piece.T, float, order="C")) for piece in pieces])
