"""The answers of established tools on fixed data sets."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, estimate
from sklearn.linear_model import LinearRegression, LogisticRegression

POINT_ESTIMANDS = {"EY1": "mean(treated)", "EY0": "mean(control)", "ATE": "ate", "ATTE": "att", "RR": "rr", "OR": "or"}
POINT_ROLES = {"treatment": "A", "outcome": "Y"}


def cases(prefix):
    return sorted(path.name for path in (DATA / "reference").glob(f"{prefix}_*"))


def read(name):
    folder = DATA / "reference" / name
    return json.loads((folder / "case.json").read_text()), pd.read_csv(folder / "data.csv")


def point_settings(case):
    settings = case["settings"]
    folds = "fold" if settings["cross_fit"] else 1
    models = {key: case["models"][key] for key in ("outcome", "propensity")}
    return models | {"outcome_fit": settings["outcome_fit"], "folds": folds, "outcome_range": "sample"}


def compare(found, expected, case, se_factor):
    tolerance = {"abs": case["tolerance"]["abs"], "rel": case["tolerance"]["rel"]}
    assert list(found["estimand"]) == list(expected)
    for row, values in zip(found.itertuples(), expected.values(), strict=True):
        assert row.estimate == pytest.approx(values["estimate"], **tolerance)
        if se_factor:
            assert row.se * se_factor == pytest.approx(values.get("se", values.get("log_se")), **tolerance)


def r_factor(frame):
    return np.sqrt(len(frame) / (len(frame) - 1))


def wanted(expected):
    return {label: POINT_ESTIMANDS[label] for label in expected}


@pytest.mark.parametrize("name", cases("dml"))
def test_doubleml_cases(name):
    case, frame = read(name)
    analysis, expected = point_settings(case) | {"clip": case["settings"]["propensity_clip"]}, case["expected"]["dml"]
    if case["settings"]["propensity_penalty"]:
        analysis["propensity"] = {"learner": "sklearn.linear_model.LogisticRegression"}
    found = estimate(frame, roles=POINT_ROLES, estimands=wanted(expected), analysis=analysis)
    compare(found, expected, case, 1)
    [values] = expected.values()
    assert found[["ci_lower", "ci_upper"]].iloc[0].tolist() == pytest.approx(
        [values["ci_lower"], values["ci_upper"]], abs=1e-8
    )


@pytest.mark.parametrize("name", cases("tmle"))
def test_tmle_cases(name):
    case, frame = read(name)
    settings, expected = case["settings"], case["expected"]["tmle"]
    analysis = point_settings(case) | {"clip": settings["g_lower_bound"], "fluctuation": settings["fluctuation"]}
    found = estimate(frame, roles=POINT_ROLES, estimands=wanted(expected), analysis=analysis, estimators="tmle")
    compare(found, expected, case, r_factor(frame))


@pytest.mark.parametrize("name", cases("ltmle"))
@pytest.mark.parametrize("method", ["tmle", "gcomp", "iptw"])
def test_ltmle_cases(name, method):
    case, frame = read(name)
    settings, columns, models, expected = case["settings"], case["columns"], case["models"], case["expected"][method]
    regimes = {
        f"arm_{arm}": rule["values"] if rule["type"] == "static" else f"L[t] > {rule['threshold']}"
        for arm, rule in settings["regimes"].items()
    }
    analysis = {
        "outcome": [{"features": formula, "params": {"family": "binomial"}} for formula in models["outcome"]],
        "propensity": models["propensity"],
        "censoring": models["censoring"] or [],
        "outcome_fit": "per_arm" if settings["stratify"] else "pooled",
        "floor": settings["cumulative_g_bounds"][0],
    } | {"clip": 0, "outcome_bound": 0, "outcome_range": "sample"}
    found = estimate(
        frame,
        roles={
            "treatment": columns["treatments"],
            "censoring": columns["censoring"] or [],
            "outcome": columns["outcomes"],
        },
        regimes=regimes,
        estimands={k: f"{k}(arm_treatment, arm_control)" if k.isupper() else f"mean(arm_{k})" for k in expected},
        analysis=analysis,
        estimators={method: {"method": "ipw", "normalize": True} if method == "iptw" else {}},
    )
    compare(found, expected, case, r_factor(frame) if method == "tmle" else None)


@pytest.mark.parametrize("name", cases("drtmle"))
@pytest.mark.parametrize("entry", ["drtmle", "drtmle_default_stop", "tmle", "aiptw", "gcomp"])
def test_drtmle_cases(name, entry):
    case, frame = read(name)
    settings, expected = case["settings"], case["expected"][entry]
    bivariate = settings["reduction"] == "bivariate" and entry.startswith("drtmle")
    if bivariate and entry == "drtmle_default_stop":
        pytest.skip("R's drtmle judges this stop with the initial propensity")
    analysis = (
        point_settings(case) | case["models"] | {"clip": settings["g_lower_bound"], "reduction": settings["reduction"]}
    )
    estimator = {
        "tmle": {"method": "tmle", "fluctuation": "covariate", "outcome_bound": 1e-5},
        "aiptw": {"method": "aipw"},
        "gcomp": {"method": "gcomp"},
    }.get(entry) or {"method": "drtmle", **settings["stopping"][entry]}
    found = estimate(
        frame, roles=POINT_ROLES, estimands=wanted(expected), analysis=analysis, estimators={entry: estimator}
    )
    compare(found, expected, case, None if bivariate or entry == "gcomp" else r_factor(frame))
    if bivariate:
        assert list(found["se"] * r_factor(frame)) == pytest.approx(
            [each["se"] for each in expected.values()], rel=0.05
        )


@pytest.mark.parametrize(
    ("score", "estimand", "normalize"), [("ATE", "ate", False), ("ATTE", "att", False), ("ATE", "ate", True)]
)
def test_doubleml_itself_on_the_same_splits(score, estimand, normalize):
    import doubleml

    _, frame = read("dml_ate_unequal_folds")
    splits = [(np.flatnonzero(frame.fold != k), np.flatnonzero(frame.fold == k)) for k in range(frame.fold.max() + 1)]
    data = doubleml.DoubleMLData(frame.drop(columns="fold"), "Y", "A")
    learners = LinearRegression(), LogisticRegression()
    peer = doubleml.DoubleMLIRM(data, *learners, score=score, normalize_ipw=normalize, draw_sample_splitting=False)
    peer.set_sample_splitting(splits).fit()
    analysis = {"outcome": learners[0], "propensity": learners[1], "outcome_fit": "per_arm", "folds": "fold"}
    found = estimate(
        frame, roles=POINT_ROLES, estimands=estimand, analysis=analysis | {"clip": [0.01, 0.99], "normalize": normalize}
    )
    assert [found.estimate[0], found.se[0]] == pytest.approx([peer.coef[0], peer.se[0]], abs=1e-10)


KEYED = [path.parent.name for path in sorted(DATA.glob("reference/*/case.json")) if '"keys"' in path.read_text()]


@pytest.mark.parametrize("name", KEYED)
def test_cases_that_state_their_keys(name):
    case, frame = read(name)
    found = estimate(frame, **case["keys"]).set_index(["estimator", "estimand"])
    for entry in case["expected"]:
        row = found.loc[entry.pop("estimator"), entry.pop("estimand")]
        for column, value in entry.items():
            assert abs(row[column] - value) <= case["tolerance"]["abs"] + case["tolerance"]["rel"] * abs(value)
