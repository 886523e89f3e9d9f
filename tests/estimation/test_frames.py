"""`estimate` on users' data frames: what could be misread is refused by name."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROLES, SURVIVAL, SURVIVAL_ROLES, estimate, study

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
        (lambda f: f.assign(x1=np.where(f.x1, "m", "f")), "'x1' holds string"),
        (lambda f: f.assign(x1=f.x1.astype("category")), "'x1' holds categorical"),
        (lambda f: f.assign(a=np.where(f.a, "yes", "no")), "'a' holds string"),
        (lambda f: f.assign(a=f.a + 1), "'a' must be binary.*1, 2"),
        (lambda f: f.assign(a=2 * f.a - 1), "'a' must be binary.*-1, 1"),
        (lambda f: f[["y", "a", "x1", "x2"]], "'a' comes after the outcome"),
        (lambda f: f[["x1", "a", "y", "x2"]], "x2 come.* after 'a'"),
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
