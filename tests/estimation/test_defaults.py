"""Defaults that follow the data or the models, and terms that can never touch an estimate."""

import numpy as np
import pytest
from helpers import POINT, assert_same_rows, estimate, rows, run, study

import simstudy_tmle as st


def test_the_default_clip_leaves_a_rare_arm_unbiased():
    rare = {"x": "normal(0, 1)", "a": "bernoulli(expit(-4.5 + 0.5*x))", "y": "normal(10 + a + x, 1)"}
    scenarios = {"default": {}, "fixed": {"clip": 0.01}}
    spec = study(rare, 10_000, 40, estimators="ipw", scenarios=scenarios, decomposition=False)
    default, fixed = run(spec).summary().itertuples()
    assert abs(default.bias) < 4 * default.bias_mcse and fixed.bias < -10 * fixed.bias_mcse


@pytest.mark.parametrize(("outcome", "folds"), [("a + x1", 1), ("oracle", 1), ("ridge", 5)])
def test_folds_follow_the_models(outcome, folds):
    scenarios = {"auto": {}, "written": {"folds": folds}}
    found = rows(analysis={"outcome": outcome}, scenarios=scenarios, decomposition=False)
    assert list(found.estimate[:3]) == list(found.estimate[3:])


@pytest.mark.parametrize(("bandwidth", "propensity", "folds"), [(0.3, "x1", 1), (0.3, "ridge", 5), (None, "x1", 5)])
def test_drtmle_is_not_cross_fitted_for_a_preset_smoother_alone(bandwidth, propensity, folds):
    analysis = {"outcome": {"learner": "kernel", "params": {"bandwidth": bandwidth}}, "propensity": propensity}
    [cell] = st.load(study(estimators=["tmle", "drtmle"], analysis=analysis)).cells
    assert [analysis.folds for analysis in cell.analyses] == [5, folds]


def test_a_flexible_learner_without_folds_is_announced():
    assert "folds" in st.load(study(analysis={"outcome": "boosting", "folds": 1})).notices[0]


def test_folds_for_others_do_not_handicap_weighting():
    estimators = {"ipw": {}, "own": {"method": "ipw", "folds": 2}}
    found = rows(estimators=estimators, analysis={"folds": 2}, decomposition=False).estimate
    assert list(found[:3]) == list(rows(estimators="ipw", decomposition=False).estimate) != list(found[3:])


def test_a_data_set_that_is_mostly_clipped_warns():
    [row] = estimate(st.sample(study()), analysis={"clip": 0.48}).itertuples()
    assert row.status == "warning" and "clip" in row.message


@pytest.mark.parametrize(
    "outcome",
    [
        "a + log(x2 + 3.5)",
        "a + factor(k)",
        {"learner": "sklearn.neighbors.RadiusNeighborsRegressor", "params": {"radius": 1.2}, "features": "a + x2"},
    ],
)
def test_the_decomposition_never_changes_a_row(outcome):
    variables = {"k": "poisson(1)"} | POINT
    with_terms, without = (
        rows(variables, 100, 4, analysis={"outcome": outcome, "folds": 1}, decomposition=on) for on in (True, False)
    )
    columns = ["estimate", "se", "status", "message"]
    assert_same_rows(with_terms[columns], without[columns])
    assert np.isfinite(with_terms.estimate).any()
    assert (with_terms.remainder.notna() | with_terms.terms_note.notna() | (with_terms.status == "failed")).all()


def test_the_longest_study_runs():
    times = {"L[t]": "normal(0, 1)", "A[t]": "bernoulli(expit(6 + 0.1*L[t]))"}
    keys = {"estimands": "mean(treated)", "analysis": {"outcome": "L[t]", "propensity": 1}, "decomposition": False}
    variables = {"for t in 1..200": times, "Y": "normal(A[200], 1)"}
    [row] = rows(variables, 300, 1, {"treatment": "A[1..200]", "outcome": "Y"}, **keys).itertuples()
    assert row.truth == 1 and abs(row.estimate - 1) < 4 * row.se


def test_a_setting_that_an_estimator_ignores_is_announced():
    estimators = {"naive": {}, "ipw": {}, "sdr": {}, "odd": {"method": "aipw", "caliper": 0.2}}
    notices = st.load(study(estimators=estimators, analysis={"trim": 0.1})).notices
    assert list(notices) == ["estimator 'sdr': sdr ignores trim", "estimator 'odd': aipw ignores caliper"]


def test_a_users_name_comes_before_a_built_in_one():
    variables = {"natural": "bernoulli(0.3)", "a": "bernoulli(0.5)", "y": "normal(a * late, 1)"}
    keys = {"regimes": {"observed": "natural"}, "estimands": "mean(observed)", "parameters": {"late": 2}}
    assert rows(variables, **keys).truth[0] == pytest.approx(0.6)
