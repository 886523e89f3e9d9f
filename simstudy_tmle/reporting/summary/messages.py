"""The failures and warnings of a study, counted by message."""

from __future__ import annotations

import pandas as pd

from simstudy_tmle.core.selection import Where
from simstudy_tmle.reporting.summary.rows import StoredRows


def messages(rows: StoredRows, keys: list[str], only: Where) -> pd.DataFrame:
    """Status, estimator, message and `count`, with the keys and replicate of the first such row. Failures first."""
    troubled = ~rows.equals("status", "ok")
    for key, values in only.items():
        troubled &= rows.column(key).isin(values).to_numpy()
    frame = pd.DataFrame({name: rows.column(name)[troubled] for name in [*keys, "replicate", "status", "message"]})
    same = ["status", "estimator", "message"]
    frame["count"] = frame.groupby(same, observed=True, dropna=False)["replicate"].transform("size")
    first = frame.drop_duplicates(same).astype({"status": str})
    return first.sort_values(["status", "count"], ascending=[True, False], kind="stable", ignore_index=True)
