"""The leave-one-out influence of an estimator against the true efficient influence function."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.diagnostics.reference import true_influence
from simstudy_tmle.diagnostics.truth import Truth
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.rows import Rows


def influence_columns(
    process: Process, estimand: Estimand, truth: Truth, empirical: Array, rows: Rows
) -> dict[str, Array]:
    """`empirical` has the axes (replicate, row), in the order of `rows`."""
    gaps, n = empirical - true_influence(process, estimand, truth.parts, rows).mean(axis=1), rows.shape[2]
    chosen = rows.cached(
        "influence row", (), lambda: [int(each.generator("influence row").random() * n) for each in rows.streams]
    )
    return {"influence_gap": gaps[np.arange(len(gaps)), chosen], "influence_rmse": np.sqrt(np.vecdot(gaps, gaps) / n)}
