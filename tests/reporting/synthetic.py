"""Result rows with known laws, in the layout that the runner writes."""

import itertools
from statistics import NormalDist

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy_tmle.core.columns import BY_TIME
from simstudy_tmle.reporting.results import Results, read_results
from simstudy_tmle.runner.store.manifest import new_manifest, write_manifest

Z = NormalDist().inv_cdf(0.975)


def make_rows(
    grid=None, scenarios=("right", "wrong"), estimators=("aipw",), estimands=("ate",), replicates=50, times=0, seed=1
):
    """The interaction has SD 3/n in the first scenario and 3/sqrt(n) in the others. `rr` is a ratio."""
    grid = grid or {"n": [100, 400]}
    keys = [*grid, "scenario", "estimator", "estimand", "replicate"]
    combinations = itertools.product(*grid.values(), scenarios, estimators, estimands, range(1, replicates + 1))
    rows = pd.DataFrame(combinations, columns=keys)
    random = np.random.default_rng(seed)
    n, size = rows["n"].to_numpy(), len(rows)
    ratio = (rows["estimand"] == "rr").to_numpy()
    terms = {
        "linear_term": random.normal(size=size) * 2 / np.sqrt(n),
        "interaction": random.normal(size=size) * 3 / np.where(rows["scenario"] == scenarios[0], n, np.sqrt(n)),
        "remainder": random.normal(1, 1, size) / n,
        "plugin_bias": np.zeros(size),
    }
    estimate, se = 0.5 + sum(terms.values()), 2 / np.sqrt(n) * random.uniform(0.9, 1.1, size)
    stated = {"truth": np.full(size, 0.5), "estimate": estimate, "ci_lower": estimate - Z * se}
    stated["ci_upper"] = estimate + Z * se
    rows = rows.assign(
        **{name: np.where(ratio, np.exp(values), values) for name, values in stated.items()},
        **terms,
        **dict.fromkeys(["influence_gap", "influence_rmse", "remainder_left"], np.nan),
        **dict.fromkeys(BY_TIME),
        truth_error=0.0,
        scale=np.where(ratio, "log", "identity"),
        se=se,
        se_method="influence",
        status="ok",
        message="",
        method=rows["estimator"],
        level=0.95,
        efficient_sd=2 / np.sqrt(n),
        reference_error=0.01 / n,
        outcome_error=0.1,
        propensity_error=0.1,
        max_weight=random.uniform(5, 10, size),
        clipped_share=0.0,
    )
    if times:
        untargeted = (rows["estimator"] != "tmle").to_numpy()[:, None]
        rows["score_by_time"] = list(untargeted * random.normal(0.05, 0.1, (size, times)))
        rows["max_weight_by_time"] = list(2.0 ** np.arange(1, times + 1) * random.uniform(1, 2, (size, times)))
        rows["prediction_min_by_time"] = list(
            np.where((rows["estimator"] == "ipw").to_numpy()[:, None], np.nan, np.zeros(times))
        )
        rows["update_by_time"] = list(~untargeted * random.uniform(0, 0.05, (size, times)))
    return rows


def make_results(rows, folder=None, **entries):
    grid_keys = list(rows.columns[: rows.columns.get_loc("scenario")])
    defaults = {
        "status": "finished",
        "name": "made_up",
        "title": "Made-up rows",
        "seed": 1,
        "replicates": int(rows["replicate"].max()),
        "grid_keys": grid_keys,
        "fingerprint": "0123456789abcdef",
        "versions": {},
    }
    manifest = new_manifest(**defaults | entries)
    table = pa.Table.from_pandas(rows.drop(columns=list(BY_TIME)), preserve_index=False).replace_schema_metadata()
    for name in BY_TIME:
        table = table.append_column(name, pa.array(rows[name].tolist(), pa.list_(pa.float64())))
    if folder is None:
        return Results(manifest, "", table=table)
    write_manifest(folder, manifest)
    (folder / "study.yaml").write_text("name: made_up\n")
    pq.write_table(table, folder / "replicates.parquet", row_group_size=max(len(rows) // 3, 1))
    return read_results(folder)


def fail(rows, where, message="no treated rows"):
    rows.loc[where, ["estimate", "se", "ci_lower", "ci_upper"]] = np.nan
    rows.loc[where, ["status", "message"]] = ["failed", message]
