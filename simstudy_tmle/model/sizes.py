"""How much memory a replicate takes, and how many make a block."""

from __future__ import annotations

import math
from collections.abc import Sequence

from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import CONTINUOUS, Layout

VALUES_IN_CACHE = 2**17  # of one array over a block's replicates, folds and rows
VALUES_IN_BLOCK = 2**24
FEWEST_ROWS = 32_000  # below it, the interpreter takes longer than the arithmetic
MOST_VALUES = 2**26
LARGEST_BLOCK = 256
VALUES_OF_A_FIT = 10  # that each further functional keeps, for a row and step


def most_folds(analyses: Sequence[Analysis]) -> int:
    return max((analysis.folds if isinstance(analysis.folds, int) else 5 for analysis in analyses), default=1)


def _width(analyses: Sequence[Analysis]) -> int:
    formulas = {
        model.formula.text: model.formula for analysis in analyses for model in analysis.models if model.formula
    }
    return max(
        (1 + sum(math.prod(factor.size for factor in term) for term in each.terms) for each in formulas.values()),
        default=0,
    )


def values_per_row(variables: int, layout: Layout, analyses: Sequence[Analysis]) -> int:
    """Roughly how many numbers the analysis of one row holds at once."""
    designs = 20 if any(step.treatment and step.levels == CONTINUOUS for step in layout.steps) else 5
    return 4 + 2 * variables + len(layout.steps) * (designs * _width(analyses) + 10 * most_folds(analyses) + 20)


def block_size(n: int, variables: int, layout: Layout, analyses: Sequence[Analysis]) -> int:
    """Batching pays only while the arrays of one step stay in cache."""
    fits = len({(each.scenario, each.estimator, part) for each in analyses for part in each.estimand.parts})
    row = values_per_row(variables, layout, analyses) + len(layout.steps) * VALUES_OF_A_FIT * max(fits - 2, 0)
    rows = min(max(VALUES_IN_BLOCK // row, FEWEST_ROWS), MOST_VALUES // row, VALUES_IN_CACHE // most_folds(analyses))
    return max(min(rows // n, LARGEST_BLOCK), 1)
