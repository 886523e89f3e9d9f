"""Whether rows that were computed again equal the stored ones."""

from __future__ import annotations

import numpy as np
import pandas as pd

from simstudy_tmle.reporting.summary.summarised import Summarised


def differences(stored: Summarised, replayed: pd.DataFrame) -> list[str]:
    """One line for each row whose estimate or standard error is not the stored one."""
    chosen = stored.rows.numbers("replicate") == replayed["replicate"].iloc[0]
    keys = zip(*(stored.rows.column(key)[chosen] for key in stored.keys), strict=True)
    numbers = np.column_stack([stored.rows.numbers(name)[chosen] for name in ("estimate", "se")])
    before, lines = dict(zip(keys, numbers, strict=True)), []
    for row in replayed.to_dict("records"):
        old, new = before.get(tuple(row[key] for key in stored.keys)), np.array([row["estimate"], row["se"]], float)
        if old is not None and not np.allclose(new, old, 1e-6, 1e-6 * np.nan_to_num(old[1]) + 1e-12, equal_nan=True):
            place = ", ".join(f"{key} = {row[key]}" for key in stored.keys)
            lines.append(f"{place}: stored {old[0]:.8g} (se {old[1]:.6g}), and now {new[0]:.8g} (se {new[1]:.6g})")
    return lines
