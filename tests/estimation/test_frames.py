"""`estimate` on users' data frames: what could be misread is refused by name."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import ROLES, SURVIVAL, SURVIVAL_ROLES, estimate, run, study

import simstudy_tmle as st


@pytest.fixture(scope="module")
def frame():
    return st.sample(study())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(x2=f.x2.where(f.index > 2)), "'x2' has 3 missing"),
        (lambda f: f.assign(x2=f.x2.where(f.index > 0, np.inf)), "'x2' has 1 missing or infinite"),
        (lambda f: f.assign(y=f.y.where(f.index > 0)), "'y' has 1 missing.*censoring"),
        (lambda f: f.assign(a=f.a.where(f.index > 0)), "'a' has 1 missing"),
        (lambda f: f.assign(x1=pd.Timestamp(0)), "'x1' holds datetime"),
        (lambda f: f.assign(x2=f.x2.astype(str)), "'x2' holds numbers as text"),
        (lambda f: f.assign(x1=[f"person {i}" for i in f.index]), "'x1' holds text with 300 levels"),
        (lambda f: f.assign(a=np.where(f.a, "yes", "no")), "'a' holds text"),
        (lambda f: f.assign(a=f.a + 1), "'a' must be binary.*1, 2"),
        (lambda f: f.assign(a=2 * f.a - 1), "'a' must be binary.*-1, 1"),
        (lambda f: f.rename(columns={"a": "A"}), "unknown variable 'a'; did you mean 'A'"),
        (lambda f: f.rename(columns={"x1": "x2"}), "'x2' occurs twice"),
        (lambda f: f[:0], "at least two rows"),
        (lambda f: f.to_numpy(), "takes a pandas DataFrame"),
    ],
)
def test_refusals(frame, change, message):
    with pytest.raises(st.InputError, match=message):
        estimate(change(frame))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(a=f.a == 1, x1=f.x1.astype("Int64")),
        lambda f: f.convert_dtypes(),
        lambda f: f.assign(x1=np.where(f.x1, "m", "f")),
        lambda f: f[["y", "a", "x1", "x2"]],
        lambda f: f[["a", "x2", "x1", "y"]],
        lambda f: f[["x1", "a", "y", "x2"]].assign(fold=1),
        lambda f: f.astype(object),
        lambda f: f.set_axis(np.zeros(len(f))),
        lambda f: f.rename(columns={"x1": "n", "x2": "body mass"}),
    ],
)
def test_harmless_forms(frame, change):
    assert estimate(change(frame)).estimate[0] == pytest.approx(estimate(frame).estimate[0])


def test_unused_columns_may_hold_anything(frame):
    messy = pd.concat([pd.DataFrame({"name": "someone", "gap": np.nan}, index=frame.index), frame], axis=1)
    found = estimate(
        messy.rename(columns={"x2": "x.2"}),
        analysis={"outcome": "a + x1 + `x.2`"},
        roles=ROLES | {"covariates": ["x1", "x.2"]},
    )
    assert found.estimate[0] == pytest.approx(estimate(frame).estimate[0])


def test_fold_labels_may_be_any_values(frame):
    fold = np.arange(len(frame)) % 3
    found = [
        estimate(frame.assign(part=labels), analysis={"folds": "part"}).estimate[0]
        for labels in (fold, fold + 1, np.array(list("abc"))[fold])
    ]
    assert found[0] == found[1] == found[2] != estimate(frame).estimate[0]


def test_cells_after_censoring_or_an_event_are_ignored():
    frame = st.sample(study(SURVIVAL, roles=SURVIVAL_ROLES))
    found = [
        estimate(each, roles=SURVIVAL_ROLES, estimators="tmle").estimate[0]
        for each in (frame, frame.fillna(0), frame.fillna(1))
    ]
    assert found[0] == found[1] == found[2]


def test_oracle_needs_a_process(frame):
    with pytest.raises(st.InputError, match="oracle needs a process"):
        estimate(frame, analysis={"outcome": "oracle"})


def test_a_pooled_model_without_the_treatment_is_announced(frame):
    with pytest.warns(UserWarning, match="leaves out the treatment"):
        st.estimate(frame, roles=ROLES, analysis={"outcome": "x1"})


def test_text_and_categorical_columns_are_factors(frame):
    codes = np.arange(len(frame)) % 3
    regions = np.array(["west", "north", "east"])[codes]
    keys = {"estimators": "gcomp", "estimands": ["ate", 'mean(treated, among=region == "north")']}
    fit = smf.ols("y ~ a + x1 + x2 + region", texts := frame.assign(region=regions)).fit()
    expected = [fit.params["a"], fit.predict(texts.assign(a=1))[codes == 1].mean()]
    assert list(estimate(texts, **keys).estimate) == pytest.approx(expected)
    assert list(estimate(texts, analysis={"outcome": "a + x1 + x2 + region"}, **keys).estimate) == pytest.approx(
        expected
    )
    numbered = frame.assign(region=pd.Categorical(codes))
    assert estimate(numbered, estimators="gcomp").estimate[0] == pytest.approx(expected[0])


def test_covariates_to_the_right_of_the_treatment_are_announced(frame):
    with pytest.warns(UserWarning, match="adjust for x2, to the right"):
        st.estimate(frame[["x1", "a", "x2", "y"]], roles=ROLES)


def test_censoring_in_any_order_and_coded_the_wrong_way(frame):
    lost = np.arange(len(frame)) % 5 == 0
    ordered = frame.drop(columns="y").assign(c=lost, y=frame.y.mask(lost))
    keys = {"roles": ROLES | {"censoring": "c"}}
    expected = estimate(ordered, **keys).estimate[0]
    for columns in (["c", "y", "x1", "a", "x2"], ["x1", "a", "x2", "c", "y"]):
        assert estimate(ordered[columns], **keys).estimate[0] == pytest.approx(expected)
    with pytest.raises(st.InputError, match="coded 1 for observed"):
        estimate(ordered.assign(c=~lost), **keys)


@pytest.mark.parametrize(("role", "estimand"), [("instrument", "late"), ("participation", "ate(among=z == 0)")])
def test_covariates_count_on_either_side_of_an_instrument_or_participation(role, estimand):
    variables = {"x": "normal(0, 1)", "z": "bernoulli(expit(x))", "a": "bernoulli(0.2 + 0.6*z)", "y": "normal(a*x, 1)"}
    keys = {"roles": ROLES | {role: "z"}, "estimands": estimand}
    spec = study(variables, 500, 1, decomposition=False, **keys)
    found = estimate(st.sample(spec)[["z", "y", "a", "x"]], **keys)
    assert found.estimate[0] == pytest.approx(run(spec).replicates.estimate[0])


def test_a_change_from_baseline_leaves_the_baseline_a_covariate():
    found = estimate(st.sample(study()), estimands=["ate", "ate(of=y - x2)"], estimators="gcomp")
    assert list(found.estimate) == pytest.approx([estimate(st.sample(study()), estimators="gcomp").estimate[0]] * 2)


def test_a_categorical_of_0_and_1_is_an_indicator():
    frame = st.sample(study())
    labelled = frame.astype({"a": "category", "x1": int}).astype({"x1": "category"})
    assert estimate(labelled).estimate[0] == pytest.approx(estimate(frame).estimate[0])


def test_a_second_outcome_is_a_response_and_no_covariate(frame):
    found = estimate(frame.assign(cost=2 * frame.y), estimands=["ate", "ate(of=cost)"], estimators="gcomp")
    slope = smf.ols("y ~ a + x1 + x2", frame).fit().params.a
    assert list(found.estimate) == pytest.approx([slope, 2 * slope])


def test_long_identifiers_keep_their_clusters_apart(frame):
    sites, keys = frame.index % 20, {"roles": ROLES | {"cluster": "site"}}
    short, long = (estimate(frame.assign(site=first + sites), **keys) for first in (0, 10**17))
    assert long.interval_df[0] == 19 and long.se[0] == pytest.approx(short.se[0])
    with pytest.raises(st.InputError, match="'x1' has numbers with too many digits"):
        estimate(frame.assign(x1=10**17 + sites))
