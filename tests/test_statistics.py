"""Whole studies: published figures, nominal coverage, double robustness, and the committed archives."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import BINARY, DATA, OVER_TIME, POINT, ROOT, TIME_ROLES, run, study

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.verification import verify

ARCHIVES = sorted((ROOT / "results" / "archive").glob("*/*"))
PUBLISHED = [
    pytest.param(
        path, id=path.name, marks=() if path.name in ("vanishing_term", "kang_schafer_2007") else pytest.mark.slow
    )
    for path in sorted((DATA / "published").iterdir())
]


@pytest.mark.parametrize("folder", PUBLISHED)
def test_published_figures_within_four_standard_errors(folder):
    summary = run(
        st.load(folder / "study.yaml", {} if folder.name == "vanishing_term" else {"decomposition": False}), jobs=None
    ).summary()
    for check in json.loads((folder / "expected.json").read_text())["checks"]:
        measure, chosen = (
            check["measure"],
            summary[np.all([summary[key] == value for key, value in check["where"].items()], axis=0)],
        )
        error = chosen["truth_error" if measure == "truth" else f"{measure}_mcse"]
        assert len(chosen) and ((chosen[measure] - check["value"]).abs() <= 4 * np.hypot(check["se"], error)).all(), (
            check
        )


def assert_nominal(summary):
    assert summary.failed.sum() == 0
    assert ((summary.coverage - 0.95).abs() < 3.5 * np.sqrt(0.95 * 0.05 / summary.replicates)).all(), summary.coverage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "outcome", "ratios"), [(POINT, "a*x2 + x1", []), (BINARY, "a + x1 + x2", ["rr", "or"])]
)
def test_every_method_covers_with_right_models(variables, outcome, ratios):
    estimators = {"gcomp": {}, "ipw": {}, "hajek": {"method": "ipw", "normalize": True}, "aipw": {}, "tmle": {}}
    keys, estimands = {"analysis": {"outcome": outcome}, "decomposition": False}, ["ate", "mean(control)", *ratios]
    assert_nominal(
        run(study(variables, 2000, 1500, estimators=estimators, estimands=[*estimands, "att"], **keys)).summary()
    )
    assert_nominal(run(study(variables, 2000, 1000, estimators="drtmle", estimands=estimands, **keys)).summary())


@pytest.mark.slow
def test_longitudinal_tmle_is_doubly_robust():
    scenarios = {
        "both": {},
        "outcome": {"propensity": 1},
        "propensity": {"outcome": "A[t]"},
        "neither": {"outcome": "A[t]", "propensity": 1},
    }
    keys = {"regimes": {"coin": "bernoulli(0.7)"}, "estimands": ["ate", "mean(coin)"], "estimators": ["gcomp", "tmle"]}
    summary = run(study(OVER_TIME, 4000, 800, TIME_ROLES, scenarios=scenarios, decomposition=False, **keys)).summary()
    unbiased = (summary.scenario != "neither") & ~((summary.scenario == "propensity") & (summary.estimator == "gcomp"))
    assert list(summary.bias.abs() < 4 * summary.bias_mcse) == list(unbiased)
    assert_nominal(summary[summary.scenario == "both"])


def test_drtmle_repairs_coverage_in_its_archive():
    [path] = ROOT.glob("results/archive/drtmle/*/summary.csv")
    coverage = pd.read_csv(path).query("n == 5000").set_index("estimator").coverage
    assert coverage["drtmle"] >= 0.92 > coverage["tmle"]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.parent.name)
def test_shipped_populations_are_large_enough(archive):
    summary = pd.read_csv(archive / "summary.csv")
    assert not (summary.reference_error > 0.05 * summary.interaction_sd).any()


@pytest.mark.slow
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.parent.name)
def test_committed_archives_verify(archive):
    assert (verification := verify(archive)).ok, str(verification)
