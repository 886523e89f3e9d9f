"""The joint law of some expressions, as values with weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import Name, Node, call
from simstudy_tmle.process.integration.algebra import needed
from simstudy_tmle.process.integration.points import Evaluation, Points, dimensions, exact_size, product_points
from simstudy_tmle.process.integration.wide import WideSets
from simstudy_tmle.process.streams import Streams

POINTS, BATCH = 2**18, 2**13


def weighted_values(variables: Sequence[Variable], trees: Sequence[Node], seed: int) -> tuple[list[Array], Array, bool]:
    """The values of `trees` where all are valid, their weights, and whether these are the exact law.

    The last variable multiplies the weights.
    """
    weight = Name(variables[-1].name)
    causes = needed([*variables, Variable("all", call("+", weight, *trees))])
    keys = dimensions(causes)

    def at(points: Points, weights: Array) -> Array:
        source, columns = Evaluation(points), {}  # type: Evaluation, dict[str, Array]
        for variable in causes[:-1]:
            columns[variable.name] = evaluate(variable.tree, columns, source)
        values = [evaluate(tree, columns, source) for tree in trees]
        table = np.array(np.broadcast_arrays(*values, weights * source.weights() * columns[weight.name]))
        table = table.reshape(len(table), -1)
        return table[:, np.isfinite(table).all(axis=0) & (table[-1] > 1e-30)]

    if is_exact := exact_size(keys) is not None:
        table = at(product_points(keys), np.ones(1))
    else:
        sobol = WideSets(keys, 1, Streams(seed, 0, 0).generator("truth"))
        batches = (sobol.take(BATCH) for _ in range(POINTS // BATCH))
        table = np.hstack([at(batch.points, batch.weights) for batch in batches])
    return list(table[:-1]), table[-1], is_exact
