"""Forests and pipelines against scikit-learn, and case weights against repeated rows."""

import numpy as np
import pytest
from helpers import BINARY, OVER_TIME, POINT, TIME_ROLES, outcome_model, rows, study
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import simstudy_tmle as st
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Task
from simstudy_tmle.learners.kinds.forest import ForestParams, forest
from simstudy_tmle.learners.one_by_one import Training
from simstudy_tmle.learners.trees.params import features_tried
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.sampling import draw


@pytest.mark.parametrize(
    "params",
    [{"min_samples_split": 100}, {"min_samples_split": 0.3}, {"max_leaf_nodes": 7}, {"max_depth": 3}, {}],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_lone_tree_is_scikit_learns(params, is_weighted):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 250, 3)).astype(np.float32).astype(float)
    y, weights = x[:, 0] * x[:, 1] + rng.normal(size=250), rng.lognormal(size=250) if is_weighted else None
    params = params | {"min_samples_leaf": 8}
    model = Model("forest", params=ForestParams(n_estimators=1, bootstrap=False, **params).model_dump())
    expected = DecisionTreeRegressor(**params).fit(x, y, weights).predict(new)
    assert forest(model, Training(x, y, False, 0, weights))(new) == pytest.approx(expected, abs=1e-10)


def test_a_branch_goes_on_when_its_drawn_features_are_constant():
    x = np.random.default_rng(0).integers(2, size=(400, 3)) * 1.0
    model = Model("forest", params=ForestParams(max_features=1).model_dump())
    assert forest(model, Training(x, x @ [2, 1, 1], False, 0))(x) == pytest.approx(x @ [2, 1, 1])


def test_a_share_of_features_is_rounded_down():
    assert [features_tried(value, 4) for value in (0.33, 0.1, 1.0, 1, "sqrt", 9)] == [1, 1, 4, 1, 2, 4]


def test_boosting_refuses_a_split_size_that_it_cannot_honour():
    with pytest.raises(st.StudyError, match="min_samples_leaf"):
        st.load(study(analysis={"outcome": {"learner": "boosting", "params": {"min_samples_split": 100}}}))


def test_classifiers_serve_over_two_times():
    variables = OVER_TIME | {"Y": "bernoulli(expit(0.6*L[2] - 0.3*A[1] + A[2]))"}
    scenarios = {
        "glm": {},
        "pipeline": {"outcome": make_pipeline(StandardScaler(), LogisticRegression(C=1e9, tol=1e-9))},
        "no weights": {"outcome": KNeighborsClassifier(25)},
    }
    found = rows(variables, 500, 1, TIME_ROLES, scenarios=scenarios, analysis={"folds": 1}, decomposition=False)
    assert found.estimate[1] == pytest.approx(found.estimate[0], abs=1e-5)
    assert found.estimate[2] == pytest.approx(found.estimate[0], abs=found.se[0])


@pytest.mark.parametrize(
    "picker",
    [
        make_column_transformer((StandardScaler(), ["x2", "a"])),
        make_column_transformer(("passthrough", make_column_selector("x2|a"))),
        FunctionTransformer(lambda frame: frame[["x2", "a"]]),
    ],
)
def test_a_pipeline_may_pick_columns_by_name(picker):
    scenarios = {"glm": {"outcome": "a + x2"}, "named": {"outcome": make_pipeline(picker, LinearRegression())}}
    found = rows(replicates=1, scenarios=scenarios, analysis={"folds": 1}, decomposition=False)
    assert found.estimate[1] == pytest.approx(found.estimate[0]) and set(found.status) == {"ok"}


def test_a_class_without_brackets_is_named():
    with pytest.raises(st.StudyError, match=r"LinearRegression\(\)"):
        st.load(study(analysis={"outcome": LinearRegression}))


@pytest.mark.parametrize("variables", [POINT, BINARY])
@pytest.mark.parametrize(
    "written",
    [
        "glm",
        {"learner": "ridge", "params": {"alpha": 0.1}},
        {"learner": "lasso", "params": {"alpha": 0.02}},
        {"learner": "stepwise", "params": {"penalty": 0}},
        "sklearn.linear_model.LinearRegression",
    ],
    ids=str,
)
def test_a_case_weight_counts_as_repeated_rows(variables, written):
    [cell] = st.load(study(variables, analysis={"outcome": written})).cells
    sample, counts = draw(cell.process, 1, 100, [1]), np.arange(100) % 4

    def predictions(data, weights):
        task = Task(data, 0, data["y"], np.ones(data.shape), "model", variables is BINARY, weights=weights)
        return fitting.fit(outcome_model(cell), task)(sample)

    repeated = sample.take(0, np.repeat(np.arange(100), counts)[None])
    assert predictions(sample, counts * 0.37) == pytest.approx(predictions(repeated, None), abs=1e-5)


@pytest.mark.parametrize("variables", [POINT, BINARY])
def test_a_weighted_glms_sandwich_follows_its_weights(variables):
    [cell] = st.load(study(variables)).cells
    sample, weights = draw(cell.process, 1, 100, [1]), np.random.default_rng(0).lognormal(size=100)
    treated = sample.setting({"a": 1.0})

    def fit(weights):
        task = Task(sample, 0, sample["y"], np.ones(sample.shape), "model", variables is BINARY, weights=weights)
        return fitting.fit(outcome_model(cell), task)

    up, down = (fit(weights * np.exp(step * (np.arange(100) == 7)))(treated).sum() for step in (1e-3, -1e-3))
    _, by_weight = fit(weights).pull_back([(treated, np.ones(sample.shape))])
    assert by_weight[0, 0, 7] == pytest.approx((up - down) / 2e-3, rel=1e-4)
