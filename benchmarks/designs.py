"""Cohorts and trials: their cost beside studies of independent rows, beside R's simstudy, and at a million rows."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import common
import numpy as np
import pandas as pd

import simstudy_tmle as st
from simstudy_tmle.process.sampling import draw

PLAIN = {
    "s": "categorical(1, 1, 1, 1)",
    "x": "normal(0, 1)",
    "z": "normal(0, 1)",
    "a": "bernoulli(0.5)",
    "y": "bernoulli(expit(-1 + 0.5*a + x + 0.3*z + 0.2*s))",
}
CLUSTERED = {"s": "clusters(20, weights=gamma(4, 1))", "z": "shared(normal(0, 1), by=s)", "a": "allocate(0.5, unit=s)"}
STRATIFIED = {"a": "allocate(0.5, by=s)"}
SOLVED = {"b0": "solve(mean(y) == 0.1)", "effect": "solve(rr == 1.5)"}


def study(variables=None, roles=None, estimands="ate", **dgp):
    return {
        "replicates": 1,
        "dgp": {"variables": {k: v for k, v in (PLAIN | (variables or {})).items() if v}, **dgp},
        "roles": {"treatment": "a", "outcome": "y", **(roles or {})},
        "estimands": estimands,
        "grid": {"n": 1000},
        "decomposition": False,
        "analysis": {"outcome": "a + x + z", "propensity": "x + z"},
        "estimators": ["aipw", "tmle"],
    }


def cohort(rows, columns):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(4), columns=[f"X{j + 1}" for j in range(columns)])
    frame["treated"] = rng.random(rows) < 1 / (1 + np.exp(-frame.X1))
    frame["died"] = rng.random(rows) < 1 / (1 + np.exp(2 - frame.X1 - frame.X2))
    return frame


def beside_independent_rows():
    file = {"file": cohort(10_000, 2).rename(columns={"X1": "x", "X2": "z"}), "columns": ["x", "z"]}
    studies = {
        "a data file": study({"x": None, "z": None}, data=file),
        "keep, half of the rows": study(keep="x > 0"),
        "standardize and rank": study({"x": "standardize(normal(0, 1))", "z": "rank(normal(0, 1))"}),
        "a shared coefficient": study({"y": "bernoulli(expit(-1 + shared(normal(0.5, 0.2))*a + x + 0.3*z))"}),
        "permuted blocks in strata": study({"a": "allocate(0.5, by=s, block=4)"}, {"strata": "s"}),
        "20 clusters": study(CLUSTERED, {"cluster": "s"}),
        "over=sample": study(estimands="ate(over=sample)"),
        "over=covariates": study(estimands="ate(over=covariates)"),
    }
    for name, each in studies.items():
        ours, plain = common.per_replicate(each, 2), common.per_replicate(study(), 2)
        verdict = "met" if ours <= 1.5 * plain else "MISSED"
        print(f"{name:<28} {ours * 1e3:6.2f} ms, {ours / plain:4.2f} times independent rows  limit 1.5: {verdict}")


def beside_simstudy():
    script = Path(__file__).with_name("simstudy.R")
    found = shutil.which("Rscript") and subprocess.run(["Rscript", script], capture_output=True, text=True)
    if not found or found.returncode:
        print("R's simstudy is not installed; see benchmarks/simstudy.R")
        return
    for (name, variables), seconds in zip(
        {"stratified": STRATIFIED, "cluster": CLUSTERED}.items(), found.stdout.split(), strict=True
    ):
        process = st.load(study(variables)).cells[0].process
        ours = common.per_call(lambda i, process=process: draw(process, i, 1000, range(1, 101))) / 100
        common.report(f"drawing a {name} trial of 1,000", ours, float(seconds), "R simstudy", 10)


def solving():
    each = study({"y": "bernoulli(expit(b0 + effect*a + x + 0.3*z + 0.2*s))"}, parameters=SOLVED)
    print(f"two solved parameters {common.per_call(lambda i: st.load(each | {'seed': i})):.2f} s a cell (limit 2)")


def large_cohort():
    variables = {
        "a": "bernoulli(fitted(treated ~ X[1..10]))",
        "y": "bernoulli(expit(b0 + logit(fitted(died ~ X[1..10])) + effect*a))",
    }
    with tempfile.TemporaryDirectory() as folder:
        cohort(1_000_000, 50).to_csv(file := Path(folder, "cohort.csv"), index=False)
        for name, parameters in {"fixed": {"b0": 0, "effect": 0.5}, "solved": SOLVED}.items():
            dgp = {"data": {"columns": "X[1..50]"}, "parameters": parameters, "variables": variables}
            each = study() | {"dgp": dgp, "analysis": {}, "decomposition": True}
            path = Path(folder, "study.yaml")
            path.write_text(st.load(each, data=cohort(1000, 50)).text)
            usage = common.command(
                "run", path, "--data", file, "--out", Path(folder, name), "--jobs", 1, "--no-figures"
            )
            cost = f"{usage.cpu:.0f} s (limit 30), {usage.megabytes:.0f} MB (limit 2000)"
            print(f"a cohort of 1,000,000 by 50, {name} parameters: {cost}")


if __name__ == "__main__":
    beside_independent_rows()
    beside_simstudy()
    solving()
    large_cohort()
