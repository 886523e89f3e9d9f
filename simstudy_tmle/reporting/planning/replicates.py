"""Each cell's number of replicates, set once from a pilot: stopping at the first good look would bias coverage up."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy_tmle.model.study import Study
from simstudy_tmle.reporting.summary.summarised import Summarised

SHARES = ("coverage", "bias_eliminated_coverage", "power")


def counts_for(study: Study, pilot_rows: pa.Table) -> tuple[tuple[int, ...], list[str]]:
    """The most that any estimator of a cell needs, within the pilot's size and the study's limit; and the notices."""
    assert study.until
    pilot = Summarised({"grid_keys": study.grid_keys}, "", table=pilot_rows)
    factors = {name: (_error(pilot, name) / target) ** 2 for name, target in study.until.errors.items()}
    needed = study.until.pilot * pd.concat(factors, axis=1).max(axis=1).fillna(0)
    by_cell: dict[tuple[object, ...], float] = {}
    for keys, count in zip(pilot.summary()[study.grid_keys].itertuples(index=False), needed, strict=True):
        by_cell[tuple(keys)] = max(by_cell.get(tuple(keys), 0), count)
    wanted = [max(_rounded_up(by_cell.get(tuple(cell.keys.values()), 0)), study.until.pilot) for cell in study.cells]

    notices = [f"no row has a {name}, so that target sets nothing" for name in factors if factors[name].isna().all()]
    if short := [index for index, count in enumerate(wanted) if count > study.replicates]:
        worst = max(short, key=wanted.__getitem__)
        notices.append(
            f"{len(short)} of {len(wanted)} cells stop at the limit of {study.replicates:,} replicates, short of the "
            f"precision asked for; {study.cells[worst].label} would need about {wanted[worst]:,}"
        )
    return tuple(min(count, study.replicates) for count in wanted), notices


def _error(pilot: Summarised, name: str) -> pd.Series:
    """A measure's Monte Carlo error in the pilot: the sharp one where that is smaller."""
    if name not in SHARES:
        return np.fmin(pilot.measure(f"{name}_mcse"), pilot.measure(f"{name}_sharp_mcse"))
    share, level = pilot.measure(name), pilot.measure("level")
    return np.sqrt(np.maximum(share * (1 - share), level * (1 - level)) / pilot.measure("intervals"))


def _rounded_up(count: float) -> int:
    """To two digits, so that rounding errors between machines do not change it."""
    count = min(count, 1e15)
    unit = 10 ** max(int(math.log10(max(count, 1))) - 1, 0)
    return math.ceil(count / unit - 1e-6) * unit
