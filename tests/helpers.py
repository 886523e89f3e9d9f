"""Studies and shortcuts that many tests share."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy_tmle as st
from simstudy_tmle.estimation.registry import method_of
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.process.sampling import draw

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
KEY = ["n", "scenario", "estimator", "estimand", "replicate"]

BASE_TEXT = """\
name: base
seed: 1
replicates: 6
dgp:
  parameters:
    tau: 5
  variables:
    x1: bernoulli(0.5)
    x2: normal(0, 1)
    a: bernoulli(expit(-0.2 + 0.8*x1 + 0.6*x2))
    y: normal(tau*a + x1 + x2 + 1.5*x1*x2, 1)
roles: {treatment: a, outcome: y}
estimands: [ate]
grid:
  n: [200]
analysis: {folds: 2, clip: [0.01, 0.99]}
scenarios:
  both_correct: {outcome: a + x1*x2, propensity: x1 + x2}
  Q_wrong:      {outcome: a + x1,    propensity: x1 + x2}
estimators: [aipw, tmle]
"""

POINT = {
    "x1": "bernoulli(0.5)",
    "x2": "normal(0, 1)",
    "a": "bernoulli(expit(-0.2 + 0.8*x1 + 0.6*x2))",
    "y": "normal(2*a + x1 + x2 + a*x2, 1)",
}
BINARY = POINT | {"y": "bernoulli(expit(-0.5 + a + 0.5*x1 + 0.7*x2))"}
ROLES = {"treatment": "a", "outcome": "y"}

OVER_TIME = {
    "W": "normal(0, 1)",
    "L[0]": 0,
    "A[0]": 0,
    "for t in 1..2": {
        "L[t]": "normal(0.5*W + 0.3*L[t-1] - 0.4*A[t-1], 1)",
        "A[t]": "bernoulli(expit(0.4*L[t] + 0.6*A[t-1]))",
    },
    "Y": "normal(0.3*W + 0.6*L[2] + 0.5*L[1] - 0.3*A[1] + A[2], 1)",
}
TIME_ROLES = {"treatment": "A[1..2]", "outcome": "Y"}

SURVIVAL = {
    "W": "normal(0, 1)",
    "A[0]": 0,
    "for t in 1..2": {
        "L[t]": "normal(0.5*W - 0.4*A[t-1], 1)",
        "A[t]": "bernoulli(expit(0.4*L[t] + 0.6*A[t-1]))",
        "C[t]": "bernoulli(expit(-2 + 0.4*L[t] - 0.3*A[t]))",
        "Y[t]": "bernoulli(expit(-1 + 0.5*L[t] + 0.3*W - 0.6*A[t]))",
    },
}
SURVIVAL_ROLES = {"treatment": "A[1..2]", "censoring": "C[1..2]", "outcome": "Y[1..2]"}


def study(variables=POINT, n=300, replicates=3, roles=ROLES, parameters=None, **keys):
    dgp = {"variables": variables, "parameters": parameters or {}}
    return {"dgp": dgp, "roles": roles, "grid": {"n": n}, "replicates": replicates} | keys


def run(spec, **options):
    return st.run(spec, **({"jobs": 1, "progress": False} | options))


def rows(*args, **keys):
    return run(study(*args, **keys)).replicates


def estimate(frame, **keys):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return st.estimate(frame, **({"roles": ROLES} | keys))


def write(folder, text=BASE_TEXT, name="base.yaml"):
    (path := Path(folder) / name).write_text(text, encoding="utf-8")
    return path


def command_line(*args):
    return [sys.executable, "-m", "simstudy_tmle", *map(str, args)]


def environment():
    return os.environ | {"PYTHONPATH": str(ROOT)}


def cli(*args, **options):
    return subprocess.run(
        command_line(*args), capture_output=True, text=True, env=environment(), timeout=600, **options
    )


def slow_but(cases, *quick):
    """A test's cases, of which only some are in the quick suite."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def assert_same_rows(first, second):
    pd.testing.assert_frame_equal(first.reset_index(drop=True), second.reset_index(drop=True), rtol=0, atol=1e-9)


def assert_within(values, expected, errors=4):
    """The mean of independent values is within some standard errors of its expectation."""
    values = np.asarray(values, dtype=float)
    assert abs(values.mean() - expected) <= errors * values.std(ddof=1) / np.sqrt(len(values)) + 1e-12


def models(analysis, role):
    """The model of each step."""
    return next((found for need, found in analysis.by_need.items() if need.role == role), ())


def mean_fits(sample, analysis):
    """The block's training sets, and the fit of each of the estimand's means."""
    nuisances = sample.nuisances(analysis)
    return nuisances, method_of(analysis).estimate(nuisances, analysis).fits


def outcome_model(cell):
    return next(models[0] for need, models in cell.analyses[0].by_need.items() if need.role == "outcome")


SMOOTH = POINT | {"x3": "uniform(-2, 2)"}
SMOOTH = {key: SMOOTH[key] for key in ("x1", "x2", "x3", "a")} | {"y": "normal(a + sin(2*x3) + x2^2 / 2, 0.5)"}


def fitted(variables, model, n=400, folds=1, replicates=(1,)):
    """The data sets, and the outcome model's predictions at the observed rows."""
    spec = study(variables, n, analysis={"outcome": model, "folds": folds})
    [cell] = st.load(spec).cells
    nuisances = Sample(draw(cell.process, 1, n, replicates)).nuisances(cell.analyses[0])
    with np.errstate(all="ignore"):
        [fit] = Recursion(nuisances, cell.analyses[0], cell.estimands[0].means[0]).untargeted()
        predictions = fit(nuisances.rows)[:, 0]
    assert not fit.issues.failed()
    return [st.sample(spec, replicate=number) for number in replicates], predictions
