"""The leave-one-out influence of an estimator against the true efficient influence function."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.diagnostics.decomposition import plain_true_influence
from simstudy_tmle.diagnostics.reference import true_influence
from simstudy_tmle.estimation.estimate import Estimate
from simstudy_tmle.model.study import Cell, Estimand
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.truth import Truth


def influence_columns(cell: Cell, rows: Rows, estimand: Estimand, truth: Truth, estimate: Estimate) -> dict[str, Array]:
    if estimand.variable:
        true = plain_true_influence(
            estimand, truth, estimate.plug_in.x if estimate.plug_in else rows[estimand.variable]
        )
    else:
        true = true_influence(cell.process, estimand, truth.means, truth.treated_share, rows).mean(
            axis=1, keepdims=True
        )
    gaps, n = (estimate.leave_one_out - true)[:, 0], rows.shape[2]
    chosen = rows.cached(
        "influence row", (), lambda: [int(each.generator("influence row").random() * n) for each in rows.streams]
    )
    return {"influence_gap": gaps[np.arange(len(gaps)), chosen], "influence_rmse": np.sqrt(np.vecdot(gaps, gaps) / n)}
