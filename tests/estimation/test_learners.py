"""Each learner against another implementation or a direct computation."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import BINARY, POINT, ROLES, SMOOTH, estimate, fitted, rows, study
from scipy import optimize, stats
from scipy.special import softmax
from sklearn import ensemble, linear_model
from sklearn.preprocessing import scale

import simstudy_tmle as st
from simstudy_tmle.learners.kinds.glm import LINKS
from simstudy_tmle.learners.kinds.kernel import CV_WIDTHS, kernel
from simstudy_tmle.learners.one_by_one import Training
from simstudy_tmle.model.nuisance import Model

RESPONSES = {
    "gaussian": "1e-4 * normal(3 + 0.3*a + 0.4*tanh(x2), 1)",
    "binomial": "bernoulli(0.35 + 0.1*a + 0.1*tanh(x2))",
    "poisson": "poisson(3 + 0.3*a + tanh(x2))",
    "gamma": "1e5 * gamma(4, 3 + 0.3*a + tanh(x2))",
}
EVERY_LINK = [(family, link) for family, links in LINKS.items() for link in links]


def statsmodels_family(family, link):
    links = {"inverse": "InversePower", "cloglog": "CLogLog"}
    with warnings.catch_warnings(action="ignore"):
        return getattr(sm.families, family.title())(getattr(sm.families.links, links.get(link, link.title()))())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("family", "link"), EVERY_LINK)
def test_cross_fitted_glms_equal_statsmodels(family, link):
    model = {"features": "a*x2 + x1", "params": {"family": family, "link": link}}
    frames, found = fitted(POINT | {"y": RESPONSES[family]}, model, n=900, folds=3, replicates=(1, 2, 3))
    for frame, predictions in zip(frames, found, strict=True):
        for fold in range(3):
            peer = smf.glm("y ~ a*x2 + x1", frame[frame.fold != fold], family=statsmodels_family(family, link))
            expected = peer.fit(tol_criterion="params", atol=0, rtol=1e-12).predict(frame[frame.fold == fold])
            assert predictions[frame.fold == fold] == pytest.approx(expected, rel=1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "link", "inverse", "limits"),
    [
        ("binomial", "identity", np.asarray, (0, 1)),
        ("binomial", "log", np.exp, (-np.inf, 0)),
        ("poisson", "identity", np.asarray, (0, np.inf)),
        ("poisson", "sqrt", np.square, (0, np.inf)),
    ],
)
def test_a_maximum_on_the_edge_of_the_range_is_the_constrained_one(family, link, inverse, limits):
    """At the maximum of a concave function, the score is a non-negative combination of the active constraints."""
    outcome = "bernoulli(expit(1 + 3*x2))" if family == "binomial" else "poisson(exp(2*x2 - 1))"
    model = {"features": "a + x2", "params": {"family": family, "link": link}}
    frames, found = fitted(POINT | {"y": outcome}, model, replicates=range(1, 6))
    for frame, means in zip(frames, found, strict=True):
        x, y = sm.add_constant(frame[["a", "x2"]]).to_numpy(), frame.y.to_numpy()
        predictor = statsmodels_family(family, link).link(means)
        assert limits[0] <= predictor.min() and predictor.max() <= limits[1]
        slope = (inverse(predictor + 1e-6) - inverse(predictor - 1e-6)) / 2e-6
        score = x.T @ (slope * (y / means - ((1 - y) / (1 - means) if family == "binomial" else 1)))
        outward = np.vstack([-x[predictor < limits[0] + 1e-4], x[predictor > limits[1] - 1e-4]])
        assert optimize.nnls(outward.T, score)[1] < 1e-4 * np.linalg.norm(score)
    assert (
        rows(POINT | {"y": outcome}, analysis={"outcome": model}, decomposition=False)
        .message.str.contains("edge")
        .all()
    )


@pytest.mark.filterwarnings("ignore")
def test_the_gamma_familys_inverse_link_finds_the_maximum_with_positive_means():
    """Unguarded reweighting steps across the pole, and then solves the score equations with negative means."""
    variables = POINT | {"y": "gamma(1.5, exp(0.5*a + 0.8*x2))"}
    frames, found = fitted(variables, {"params": {"family": "gamma"}}, replicates=range(1, 11))
    for frame, predictions in zip(frames, found, strict=True):
        assert predictions.min() > 0
        x = sm.add_constant(frame[["x1", "x2", "a"]])
        peer = sm.GLM(frame.y, x, family=sm.families.Gamma())
        assert predictions == pytest.approx(
            peer.fit(np.linalg.lstsq(x, 1 / predictions)[0], tol=1e-12).predict(), rel=1e-6
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("outcome", ["normal(exp(0.5*a + 0.7*x2), 1)", "normal(-1 / (2 + a + tanh(x2)), 0.3)"])
def test_least_squares_with_the_inverse_link_stays_on_one_side_of_the_pole(outcome):
    frames, found = fitted(POINT | {"y": outcome}, {"params": {"link": "inverse"}}, n=200, replicates=range(1, 11))
    for frame, predictions in zip(frames, found, strict=True):
        peer = smf.glm("y ~ x1 + x2 + a", frame, family=statsmodels_family("gaussian", "inverse")).fit()
        assert np.square(frame.y - predictions).sum() <= peer.deviance * (1 + 1e-9)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_other_links_return_a_separated_fits_limit(link):
    frame = st.sample(study(POINT | {"y": "ifelse(x1, 1, bernoulli(0.4))"}))
    model = {"features": "a*x1", "params": {"link": link}}
    found = estimate(frame, estimators="gcomp", estimands="mean(treated)", analysis={"outcome": model})
    expected = frame.x1.map(frame[frame.a == 1].groupby("x1").y.mean()).mean()
    assert found.estimate[0] == pytest.approx(expected, abs=1e-8) and "separated" in found.message[0]


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_negative_response_fails_a_positive_family(family):
    found = rows(analysis={"outcome": {"params": {"family": family}}}, decomposition=False)
    assert found.message.str.contains(f"the {family} family cannot fit a response of -").all()


@pytest.mark.parametrize(
    "covariate", ["student_t(1.5)", "lognormal(0, 2.5)", "1e-9 * normal(0, 1)", "1e9 * normal(0, 1)"]
)
def test_the_logistic_solver_holds_on_wild_covariates(covariate):
    variables = {"x": covariate, "a": "bernoulli(0.5)", "y": "bernoulli(expit(a - 2 + tanh(x)))"}
    frames, found = fitted(variables, "a + x", n=150, replicates=range(1, 41))
    for frame, predictions in zip(frames, found, strict=True):
        design = np.column_stack([np.ones(150), scale(frame[["a", "x"]] / frame[["a", "x"]].std())])
        assert np.abs(design.T @ (frame.y - predictions)).max() < 1e-6  # the score equations define the maximum


@pytest.mark.parametrize(("share", "separated"), [(0.06, True), (0.9, False)])
def test_single_precision_steps_leave_no_trace(share, separated, monkeypatch):
    variables = {"X[1..4]": "normal(0, 1)", "a": f"bernoulli({share})", "y": "bernoulli(expit(3*X1 + 2*X2))"}
    keys = {"estimators": "gcomp", "analysis": {"outcome_fit": "per_arm"}, "estimands": "mean(treated)"}
    found = rows(variables, 300, 20, decomposition=False, **keys)
    monkeypatch.setattr("simstudy_tmle.learners.glm.newton.ROUGH_STEPS", 0)
    assert found.message.str.contains("separated").any() == separated
    assert list(found.estimate) == pytest.approx(
        list(rows(variables, 300, 20, decomposition=False, **keys).estimate), abs=1e-10
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_an_outlier_whose_fitted_mean_rounds_to_1_still_counts(link):
    variables = {"x": "lognormal(0, 1.5)", "a": "bernoulli(0.5)", "y": "bernoulli(0.98 * expit(a - 1 + 2*x))"}
    frames, found = fitted(variables, {"features": "a + x", "params": {"link": link}}, 3000, replicates=range(1, 7))
    law = stats.norm if link == "probit" else stats.gumbel_l
    for frame, predictions in zip(frames, found, strict=True):
        x, y = sm.add_constant(frame[["a", "x"]]).to_numpy(), frame.y.to_numpy()
        best = optimize.fmin(
            lambda b, x, y: -np.where(y, law.logcdf(x @ b), law.logsf(x @ b)).sum(),
            np.zeros(3),
            (x, y),
            1e-8,
            1e-10,
            disp=0,
        )
        assert predictions == pytest.approx(law.cdf(x @ best), abs=1e-5)


def test_the_multinomial_logit_equals_statsmodels():
    frame = st.sample(study(POINT | {"a": "categorical(1, exp(x2), exp(x1 - x2))"}, 500))
    chances = smf.mnlogit("a ~ x1 + x2", frame).fit(disp=0).predict(frame)
    keys = {
        "regimes": {"top": 2},
        "estimands": ["mean(control)", "mean(top)"],
        "estimators": "ipw",
        "analysis": {"clip": 0},
    }
    expected = [((frame.a == level) * frame.y / chances[level]).mean() for level in (0, 2)]
    assert list(estimate(frame, **keys).estimate) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("variables", "learner", "peer"),
    [
        (POINT, "ridge", linear_model.Ridge(alpha=0.05 * 400)),
        (POINT, "lasso", linear_model.Lasso(alpha=0.05, tol=1e-10)),
        (BINARY, "ridge", linear_model.LogisticRegression(C=1 / (0.05 * 400), tol=1e-10)),
        (
            BINARY,
            "lasso",
            linear_model.LogisticRegression(C=1 / (0.05 * 400), l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**5),
        ),
    ],
)
def test_penalised_fits_equal_scikit_learn(variables, learner, peer):
    [frame], [found] = fitted(variables, {"learner": learner, "params": {"alpha": 0.05}})
    x = scale(frame[["x1", "x2", "a"]])
    peer.fit(x, frame.y)
    assert found == pytest.approx(peer.predict_proba(x)[:, 1] if variables is BINARY else peer.predict(x), abs=1e-5)


@pytest.mark.parametrize("learner", ["lasso", "ridge"])
@pytest.mark.parametrize("outcome", ["normal(a + X1, 2)", "bernoulli(expit(a + X1))"])
def test_a_chosen_penalty_beats_none_among_many_idle_covariates(learner, outcome):
    variables = {"X[1..40]": "normal(0, 1)", "a": "bernoulli(0.5)", "y": outcome}
    found = rows(
        variables, 200, 4, scenarios={name: {"outcome": name} for name in ("glm", learner)}, analysis={"propensity": 1}
    )
    errors = found.groupby("scenario").outcome_error.mean()
    assert errors[learner] < 0.85 * errors["glm"]


@pytest.mark.parametrize(
    "model", ["gam", "kernel", "forest", "boosting", {"learner": "kernel", "params": {"additive": True}}], ids=str
)
def test_flexible_learners_beat_a_wrong_glm(model):
    errors = rows(
        SMOOTH, 1000, 1, scenarios={"glm": {}, "other": {"outcome": model}}, decomposition={"size": 2048}
    ).outcome_error
    assert errors[1] < 0.55 * errors[0]


def test_the_forest_is_as_accurate_as_scikit_learns():
    params = {"n_estimators": 60, "max_depth": 5, "min_samples_leaf": 2}
    scenarios = {
        "ours": {"outcome": {"learner": "forest", "params": params}},
        "peer": {"outcome": ensemble.RandomForestRegressor(**params)},
    }
    errors = (
        rows(SMOOTH, 600, 4, scenarios=scenarios, decomposition={"size": 2048}).groupby("scenario").outcome_error.mean()
    )
    assert errors["ours"] == pytest.approx(errors["peer"], rel=0.06)


def local_means(x, y, bandwidth):
    weights = np.exp(-0.5 * (((x[:, None] - x) / bandwidth) ** 2).sum(axis=-1))
    return weights @ y / weights.sum(axis=1)


@pytest.mark.parametrize(("n", "tolerance"), [(400, 1e-12), (2000, 3e-4)])
def test_the_kernel_is_nadaraya_watson(n, tolerance):
    [frame], [found] = fitted(
        SMOOTH, {"learner": "kernel", "features": "a + x3", "params": {"bandwidth": "=n^-0.2"}}, n
    )
    assert found == pytest.approx(
        local_means(frame[["a", "x3"]].to_numpy(), frame.y.to_numpy(), n**-0.2), abs=tolerance
    )


def test_the_kernel_in_several_continuous_features_on_many_rows():
    model = {"learner": "kernel", "features": "a + x2 + x3", "params": {"bandwidth": 0.1}}
    [frame], [found] = fitted(SMOOTH, model, 1600)
    assert found == pytest.approx(local_means(frame[["a", "x2", "x3"]].to_numpy(), frame.y.to_numpy(), 0.1), abs=1e-5)


def test_the_kernels_bandwidth_has_the_least_leave_one_out_error():
    frames, found = fitted(SMOOTH, {"learner": "kernel", "features": "x2 + x3"}, 200, replicates=range(1, 6))
    for frame, predictions in zip(frames, found, strict=True):
        x, y = scale(frame[["x2", "x3"]]), frame.y.to_numpy()
        squares = ((x[:, None] - x) ** 2).sum(axis=-1) + np.diag(np.full(200, np.inf))
        errors = {width: np.square(y - softmax(-squares / 2 / width**2, axis=1) @ y).sum() for width in CV_WIDTHS}
        assert predictions == pytest.approx(local_means(x, y, min(errors, key=errors.get)), abs=1e-10)


def test_the_additive_kernel_is_a_backfit():
    [frame], [found] = fitted(
        SMOOTH, {"learner": "kernel", "features": "a + x2 + x3", "params": {"bandwidth": 0.4, "additive": True}}
    )
    y, components = frame.y.to_numpy(), np.zeros((3, 400))
    for _ in range(30):
        for index, name in enumerate(["a", "x2", "x3"]):
            smooth = local_means(
                frame[[name]].to_numpy(), y - y.mean() - components.sum(axis=0) + components[index], 0.4
            )
            components[index] = smooth - smooth.mean()
    assert found == pytest.approx(y.mean() + components.sum(axis=0), abs=1e-3)


@pytest.mark.parametrize(("features", "predicted"), [(1, 100_000), (2, 300)])
def test_the_kernel_needs_no_square_of_memory(features, predicted):
    x = np.random.default_rng(0).uniform(-2, 2, (100_000, features))
    tracemalloc.start()
    found = kernel(
        Model("kernel", params={"bandwidth": 0.05, "additive": False}), Training(x, np.sin(x[:, 0]), False, 0)
    )(x[:predicted])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert found == pytest.approx(np.sin(x[:predicted, 0]), abs=0.05)


def test_the_super_learner_is_a_convex_combination_that_finds_the_right_model():
    library = ["1", "a + x1", "a*x2 + x1"]
    _, [found] = fitted(POINT, {"learner": "super_learner", "library": library}, n=2000)
    members = np.column_stack([fitted(POINT, member, n=2000)[1][0] for member in library])
    weights = np.linalg.lstsq(members, found)[0]
    assert members @ weights == pytest.approx(found, abs=1e-9)
    assert weights.sum() == pytest.approx(1) and weights.min() > -1e-9 and weights[2] > 0.95


def test_a_shared_model_is_fitted_once():
    fits = []

    @st.learner
    def counted(x, y):
        fits.append(len(y))
        return lambda new: np.full(len(new), y.mean())

    scenarios = {"first": {"outcome": "a + x1"}, "second": {"outcome": "a + x2"}}
    rows(
        replicates=2,
        analysis={"propensity": "counted", "folds": 3},
        scenarios=scenarios,
        estimators=["ipw", "aipw", "tmle"],
        estimands=["ate", "att"],
    )
    assert fits == [200] * 6


def test_a_known_propensity_is_bounded_only_on_request():
    frame = pd.DataFrame({"a": [1.0, 0, 0, 0], "y": [1.0, 0, 0, 0]})
    keys = {"roles": ROLES, "estimators": "ipw", "estimands": "mean(treated)"}
    assert estimate(frame, analysis={"propensity": {"known": 0.001}}, **keys).estimate[0] == pytest.approx(250)
    assert estimate(frame, analysis={"propensity": {"known": 0.001}, "clip": 0.01}, **keys).estimate[
        0
    ] == pytest.approx(25)


def test_an_argument_may_be_wrapped_in_i():
    wrapped, bare = (fitted(POINT, f"a + ns({argument}, 3)")[1] for argument in ("I(x1 + x2)", "x1 + x2"))
    assert (wrapped == bare).all()
