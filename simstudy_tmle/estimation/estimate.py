"""What an analysis of a block gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.influence import MeanFit
from simstudy_tmle.estimation.plain import PlugIn


@dataclass(eq=False)
class Estimate:
    """One estimand in each replicate of a block. `value` and `se` are on the log scale for a ratio.

    `fits` or `plug_in` is what the diagnostics look into. `leave_one_out` keeps the empirical influence once it is
    known, and `columns` holds further result columns.
    """

    value: Array
    issues: Issues
    se: Array | None = None
    fits: Sequence[MeanFit] = ()
    plug_in: PlugIn | None = None
    leave_one_out: Array | None = None
    columns: dict[str, Array] = field(default_factory=dict)

    def usable(self) -> Array:
        """The values, with NaN for the replicates that failed."""
        values = np.where(np.isfinite(self.value), self.value, np.nan)
        values[list(self.issues.failed())] = np.nan
        return values


def standard_error(influence: Array) -> Array:
    """From the variance with divisor n."""
    n = influence.shape[-1]
    centred = influence - influence.mean(axis=-1, keepdims=True)
    return np.sqrt(np.vecdot(centred, centred)).ravel() / n
