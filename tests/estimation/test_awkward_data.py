"""Accidents that a simulation meets sooner or later."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import BINARY, OVER_TIME, POINT, SURVIVAL, SURVIVAL_ROLES, TIME_ROLES, estimate, rows, run, study

import simstudy_tmle as st

FITTED = ["gcomp", "ipw", "aipw", "tmle", "drtmle"]
LEARNERS = [
    "glm",
    "lasso",
    "hal",
    "stepwise",
    "ridge",
    "gam",
    "kernel",
    "forest",
    "boosting",
    {"learner": "super_learner", "library": ["glm", 1]},
]
RARE_TREATMENT = POINT | {"a": "bernoulli(0.1)"}


def assert_nothing_is_silent(found):
    failed = found.status == "failed"
    assert (found.estimate.isna() == failed).all()
    assert ((found.message != "") == (found.status != "ok")).all()
    assert (found.se.notna() | (found.status != "ok") | (found.se_method == "none")).all()
    assert not found.message.str.contains("Error").any()


def test_a_training_set_with_one_arm_fails_that_replicate_alone():
    spec = study(RARE_TREATMENT, 20, 40, estimators={name: {"folds": 5} for name in FITTED})
    found = run(spec).replicates
    assert_nothing_is_silent(found)
    for number, part in found.groupby("replicate"):
        frame = st.sample(spec, replicate=number)
        if frame[frame.a == 1].fold.nunique() < 2:
            assert part.message.str.contains("one arm|no row follows").all() and set(part.status) == {"failed"}
        else:
            alone = estimate(frame, estimators={name: {"folds": "fold"} for name in FITTED[:4]})
            assert list(part.estimate[:4]) == pytest.approx(list(alone.estimate), abs=1e-7)
    assert 0 < (found.status == "failed").mean() < 1


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_every_learner_survives_tiny_degenerate_samples(learner):
    variables = {"c": 1, "x": "bernoulli(0.1)", "z": "normal(0, 1)", "a": "bernoulli(0.3)", "y": "bernoulli(0.1)"}
    roles = {"treatment": "a", "outcome": "y", "covariates": ["c", "x", "z"]}
    analysis = {"outcome": learner, "propensity": learner, "folds": 2, "outcome_fit": "per_arm"}
    found = rows(
        variables,
        12,
        12,
        roles,
        analysis=analysis,
        estimators=FITTED,
        estimands=["ate", "rr"],
        decomposition={"size": 64},
    )
    assert_nothing_is_silent(found)
    assert (found.status != "failed").any()


@pytest.mark.parametrize("se", ["auto", "sandwich", "bootstrap", "jackknife"])
def test_tiny_survival_samples_leave_nothing_silent(se):
    keys = {
        "regimes": {"coin": "bernoulli(0.5)"},
        "estimands": ["ate", "mean(coin)", "rr(time=1)"],
        "estimators": FITTED[:4],
    }
    assert_nothing_is_silent(rows(SURVIVAL, 14, 8, SURVIVAL_ROLES, analysis={"se": se, "resamples": 20}, **keys))


def test_separation_gives_clipped_weights_and_a_warning(capfd, recwarn):
    spec = study(POINT | {"a": "x2 > 0"}, estimators=FITTED[1:], replicates=1)
    found, frame = run(spec).replicates, st.sample(spec)
    assert set(found.status) == {"warning"} and found.message.str.contains("separated").all()
    assert found.estimate[0] == pytest.approx(((2 * frame.a - 1) * frame.y).mean(), abs=1e-6)
    assert found.clipped_share.min() == 1 and found.estimate.notna().all()
    assert capfd.readouterr().err == "" and not recwarn.list
    assert "clip" in repr(run(spec))


@pytest.mark.parametrize("outcome_fit", ["pooled", "per_arm"])
def test_an_arm_without_events_has_risk_zero_and_no_ratio(outcome_fit):
    frame = st.sample(study(BINARY))
    frame["y"] *= frame.a
    keys = {"estimands": ["mean(control)", "rr", "or", "ate"], "analysis": {"outcome_fit": outcome_fit}}
    found = estimate(frame, estimators=["naive", *FITTED], **keys).groupby("estimand")
    assert found.get_group("mean(control)").estimate.abs().max() < 1e-8
    assert set(found.get_group("rr").status) == set(found.get_group("or").status) == {"failed"}
    assert found.get_group("ate").estimate.notna().all()


@pytest.mark.parametrize("rare", [0, 3])
def test_a_level_missing_from_training_is_the_reference_level(rare):
    frame = st.sample(study(analysis={"folds": 2}))
    frame.insert(0, "site", np.arange(300) % 2 + 1.0)
    frame.loc[0, "site"] = rare
    keys = {
        "estimators": "gcomp",
        "estimands": "mean(treated)",
        "analysis": {"outcome": "a + x2 + factor(site)", "folds": "fold"},
    }
    predictions = []
    for fold in (0, 1):
        train, test = frame[frame.fold != fold], frame[frame.fold == fold]
        test = test.assign(a=1, site=test.site.where(test.site.isin(train.site), train.site.min()))
        predictions.append(smf.ols("y ~ a + x2 + C(site)", train).fit().predict(test))
    [found] = estimate(frame, **keys).itertuples()
    assert found.estimate == pytest.approx(pd.concat(predictions).mean())
    assert found.status == "warning" and "reference level" in found.message


def test_a_level_only_in_the_population_is_no_warning():
    spec = study({"site": "categorical(1, 1, 0.005)"} | POINT, 100, 10, analysis={"outcome": "a + factor(site)"})
    found = run(spec).replicates
    lacks = [2 not in st.sample(spec, replicate=number).site.to_numpy() for number in range(1, 11)]
    assert any(lacks) and set(found.status) == {"ok"} and found.interaction.notna().all()


@pytest.mark.parametrize("variables", [POINT, BINARY])
def test_aliased_columns_change_nothing(variables):
    frame, keys = (
        st.sample(study(variables, analysis={"folds": 3})),
        {"estimators": FITTED, "analysis": {"folds": "fold"}},
    )
    extra = pd.DataFrame({"twin": frame.x2, "constant": 0.1, "total": 0.3 * frame.x1 + 0.7 * frame.x2})
    found, expected = estimate(pd.concat([extra, frame], axis=1), **keys), estimate(frame, **keys)
    assert found[["estimate", "se"]].to_numpy() == pytest.approx(expected[["estimate", "se"]].to_numpy(), abs=1e-8)
    assert list(found.message) == list(expected.message) and "failed" not in set(found.status)


@pytest.mark.parametrize("terms", ["x + I(x^2)", "poly(x, 2)", "x + square", "x1*x + I(x*x)"])
@pytest.mark.parametrize("outcome", ["normal(a + z + z^2, 1)", "bernoulli(expit(a + z - z^2))"])
def test_a_covariate_near_a_million_with_its_square(terms, outcome):
    def result(centre):
        variables = {"x1": "bernoulli(0.5)", "x": f"normal({centre}, 1)", "z": f"x - {centre}", "square": "x^2"}
        variables |= {"a": "bernoulli(expit(0.5*z - 0.2*z^2))", "y": outcome}
        analysis = {"outcome": f"a + {terms}", "propensity": terms, "folds": 2}
        return rows(variables, 500, estimators=FITTED[:4], analysis=analysis)[
            ["estimate", "se", "interaction"]
        ].to_numpy()

    assert result(1e6) == pytest.approx(result(0), abs=1e-6)


def test_predictions_outside_the_sample_range_are_bounded():
    variables = {"x": "student_t(2.5)", "a": "bernoulli(0.5)", "y": "normal(a + 3*x, 1)"}
    found = rows(variables, 60, 30, estimators=["tmle", "drtmle"], analysis={"folds": 3, "outcome_range": "sample"})
    assert found[["estimate", "se", "interaction"]].notna().all().all()


def test_an_outcome_outside_a_stated_range_fails_by_name():
    assert (
        rows(estimators="tmle", analysis={"outcome_range": [0, 1]}).message.str.contains("outside outcome_range").all()
    )


def test_a_regime_without_followers_fails_alone():
    variables = OVER_TIME | {"for t in 1..2": OVER_TIME["for t in 1..2"] | {"A[t]": "max(A[t-1], bernoulli(0.4))"}}
    keys = {
        "regimes": {"stop": [1, 0]},
        "estimands": ["mean(stop)", "ate(stop, control)", "ate"],
        "estimators": ["naive", *FITTED[:4]],
    }
    found = rows(variables, roles=TIME_ROLES, **keys)
    assert ((found.status == "failed") == found.estimand.str.contains("stop")).all()
    assert found[found.status == "failed"].message.str.contains("no row follows the regime 'stop'").all()


def test_an_invalid_term_fails_only_the_replicates_that_have_it():
    spec = study(n=20, replicates=20, analysis={"outcome": "a + log(x2 + 2)"}, decomposition=False)
    found = run(spec).replicates
    invalid = [st.sample(spec, replicate=number).x2.min() < -2 for number in range(1, 21)]
    assert list(found.status == "failed") == invalid and 0 < sum(invalid) < 20
    assert found[invalid].message.str.contains("not a finite number").all()


def test_a_learner_that_raises_fails_only_its_replicates():
    @st.learner
    def fussy(x, y):
        if y[0] > 1:
            raise ArithmeticError("too large")
        return lambda new: np.full(len(new), y.mean())

    spec = study(replicates=12, scenarios={"fussy": {"outcome": "fussy", "folds": 1}, "glm": {}})
    found = run(spec).replicates.groupby("scenario")
    expected = [st.sample(spec, replicate=number).y[0] > 1 for number in range(1, 13)]
    assert list(found.get_group("fussy").message.str.contains("ArithmeticError: too large")) == expected
    assert set(found.get_group("glm").status) == {"ok"}
