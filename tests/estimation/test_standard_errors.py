"""Standard errors against refits that the tests make themselves."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BINARY,
    OVER_TIME,
    POINT,
    ROLES,
    SURVIVAL,
    SURVIVAL_ROLES,
    TIME_ROLES,
    estimate,
    rows,
    run,
    slow_but,
    study,
)

import simstudy_tmle as st

EVERY_METHOD = {
    "gcomp": {},
    "ipw": {},
    "hajek": {"method": "ipw", "normalize": True},
    "aipw": {},
    "normalised": {"method": "aipw", "normalize": True},
}
TARGETED = {name: {"method": "tmle", "fluctuation": name} for name in ("weight", "covariate", "linear")}
THREE_ARMS = POINT | {"a": "categorical(1, exp(0.3*x2), exp(-0.3*x1))"}
DOSE = POINT | {"a": "normal(0.3*x2, 1)"}

CASES = {
    "contrasts": (BINARY, ROLES, {"estimands": ["ate", "rr", "or"], "analysis": {"clip": 0.3}}),
    "att": (POINT, ROLES, {"estimands": ["att"], "analysis": {"outcome_fit": "per_arm", "clip": [0.3, 0.7]}}),
    "probit": (BINARY, ROLES, {"analysis": {key: {"params": {"link": "probit"}} for key in ("outcome", "propensity")}}),
    "categorical": (THREE_ARMS, ROLES, {"regimes": {"top": 2}, "estimands": ["ate(top, control)"]}),
    "continuous": (DOSE, ROLES, {"regimes": {"dose": "normal(0.2, 0.7)"}, "estimands": ["mean(dose)"]}),
    "over time": (
        OVER_TIME,
        TIME_ROLES,
        {
            "regimes": {"rule": "L[t] > 0", "coin": "bernoulli(expit(L[t]))"},
            "estimands": ["ate(rule, coin)"],
            "analysis": {"outcome": "L[t] + A[t]", "propensity": "L[t]", "floor": 0.15},
        },
    ),
    "survival": (
        SURVIVAL,
        SURVIVAL_ROLES,
        {"analysis": {"outcome": "L[t] + A[t]", "propensity": "L[t]", "censoring": "W"}},
    ),
}


@pytest.mark.parametrize("name", slow_but(CASES, "contrasts", "survival"))
def test_the_sandwich_is_the_derivative_of_the_estimate_in_each_rows_weight(name):
    variables, roles, keys = CASES[name]
    frame, copies = (
        st.sample(
            study(
                variables,
                50,
                roles=roles,
                estimands="mean(x2)" if name == "continuous" else "ate",
                estimators="plugin" if name == "continuous" else "aipw",
            )
        ),
        60,
    )
    copies *= 20 if name == "att" else 1  # a smaller step, since a probability there lies next to its bound
    analysis = keys.get("analysis", {}) | {"outcome_range": [-15, 15]}
    estimators = EVERY_METHOD | ({} if name == "att" else TARGETED)
    if name in ("probit", "survival"):
        estimators = {label: each for label, each in estimators.items() if label != "linear"}
    keys = keys | {"roles": roles, "estimators": estimators}
    found = estimate(frame, **keys | {"analysis": analysis | {"se": "sandwich"}})
    many, keys["analysis"] = pd.concat([frame] * copies, ignore_index=True), analysis | {"se": "influence"}

    def value(data):
        result = estimate(data, **keys)
        return np.where(result.scale == "log", np.log(np.abs(result.estimate)), result.estimate)

    slopes = [
        (value(pd.concat([many, frame.iloc[[i]]])) - value(many.drop(i))) / 2 * len(many) for i in range(len(frame))
    ]
    assert list(found.se) == pytest.approx(np.std(slopes, axis=0) / np.sqrt(len(frame)), rel=5e-3)


CROSS_FITTED = {
    "gcomp": {},
    "ipw": {},
    "hajek": {"method": "ipw", "normalize": True},
    "aipw": {},
    "weighted": {"method": "gcomp", "weighted": True},
    "one_model": {"method": "aipw", "cross_fit": "outcome"},
    "tmle": {"outcome_range": [-30, 30]},
}


@pytest.mark.parametrize("label", CROSS_FITTED)
def test_the_sandwich_under_cross_fitting_is_the_infinitesimal_jackknife(label):
    """With every row repeated, leaving one copy out is a small change of that row's weight."""
    frame, copies = st.sample(study(n=45, analysis={"folds": 3})), 300
    keys = {"estimators": {label: CROSS_FITTED[label] | {"folds": "fold", "se": "sandwich", "clip": 0}}}
    keys |= {"estimands": "ate(among=a == 0)" if "ipw" in label else "ate", "analysis": {"propensity": "x2"}}
    many = pd.concat([frame] * copies, ignore_index=True)
    whole = estimate(frame, **keys)
    changes = np.array([whole.estimate[0] - estimate(many.drop(row), **keys).estimate[0] for row in range(45)])
    assert whole.se[0] == pytest.approx(copies * np.linalg.norm(changes), rel=0.005)


def test_folds_for_other_methods_leave_a_glms_ipw_alone():
    spec = study(estimators=["aipw", "ipw"], scenarios={"whole": {}, "split": {"folds": 3}}, decomposition=False)
    found = run(spec).replicates.groupby(["estimator", "scenario"]).estimate.apply(list)
    assert found["ipw", "split"] == found["ipw", "whole"] and found["aipw", "split"] != found["aipw", "whole"]
    assert any("does not cross-fit" in notice for notice in st.load(spec).notices)


def test_the_jackknife_leaves_each_row_out_and_keeps_the_folds():
    frame = st.sample(study(n=40, analysis={"folds": 2}))
    keys = {"estimators": ["gcomp", "tmle"], "analysis": {"folds": "fold", "outcome": "a + x2", "propensity": "x2"}}
    without = np.array([estimate(frame.drop(i), **keys).estimate for i in range(40)])
    found = estimate(frame, **keys | {"analysis": keys["analysis"] | {"se": "jackknife"}})
    assert list(found.se) == pytest.approx(np.sqrt(39 * without.var(axis=0)), rel=1e-8)


def test_the_bootstrap_agrees_with_the_sandwich():
    estimators = {se: {"method": "gcomp", "se": se} for se in ("bootstrap", "sandwich")}
    found = estimate(st.sample(study(n=1000)), estimators=estimators, analysis={"resamples": 2000})
    assert found.se[0] == pytest.approx(found.se[1], rel=4 / np.sqrt(2 * 2000))


def test_naive_is_the_two_sample_contrast():
    frame = st.sample(study())
    groups, found = frame.groupby("a").y, estimate(frame, estimators="naive", estimands=["ate", "att"])
    assert list(found.estimate) == pytest.approx([groups.mean().diff()[1]] * 2)
    assert list(found.se) == pytest.approx([np.sqrt((groups.var(ddof=0) / groups.size()).sum())] * 2)


def test_repeats_take_the_median_and_widen_by_the_spread():
    from simstudy_tmle.process.sampling import random_folds
    from simstudy_tmle.process.streams import Streams

    frame = st.sample(study())
    folds = [random_folds([Streams(1, 300, 1)], 300, 3, f"folds {repeat}")[0, 0] for repeat in range(5)]
    splits = pd.concat([estimate(frame.assign(fold=fold), analysis={"folds": "fold"}) for fold in folds])
    [found] = rows(replicates=1, analysis={"folds": 3, "repeats": 5}).itertuples()
    assert found.estimate == pytest.approx(splits.estimate.median())
    assert found.se**2 == pytest.approx((splits.se**2 + (splits.estimate - found.estimate) ** 2).median())
    assert np.isnan(found.interaction)


def test_other_learners_leave_gcomp_without_a_standard_error():
    spec = study(estimators=["gcomp", "ipw"], analysis={"outcome": "ridge", "propensity": "ridge"}, decomposition=False)
    assert "gcomp has no valid standard error" in st.load(spec).notices[0]
    found = st.run(spec, jobs=1, progress=False).replicates.groupby("estimator")
    assert found.se.count().to_dict() == {"gcomp": 0, "ipw": 3}
    assert found.se_method.first()["ipw"] == "influence"
