"""What a study file means: its process, roles, regimes, grid, settings and models."""

import numpy as np
import pytest
import scipy.stats
from helpers import OVER_TIME, POINT, ROLES, SURVIVAL, SURVIVAL_ROLES, TIME_ROLES, assert_within, models, study, write
from study.study_files import TIME_TEXT, load

import simstudy_tmle as st
from simstudy_tmle.core.errors import StudyError
from simstudy_tmle.estimation.settings import CLIP, FLOOR, LEVEL
from simstudy_tmle.language.evaluate import evaluate, from_uniforms
from simstudy_tmle.language.nodes import show
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope


def plain(variables, n=50, **keys):
    """A sample of a study with no treatment."""
    variables = {"u": "uniform(0, 1)"} | variables
    return st.sample(study(variables, n, roles={}, estimands="mean(u)", **keys))


def cell(*args, **keys):
    return st.load(study(*args, **keys)).cells[0]


def analysis(*args, **keys):
    return cell(*args, **keys).analyses[0]


def texts(models):
    return [model and model.formula.text for model in models]


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "-2^2": -4,
        "-2**2": -4,
        "2^-1": 0.5,
        "2^3^2": 512,
        "1 - 2 - 3": -4,
        "12 / 2 / 3 * 2": 4,
        "-7 % 3": 2,
        "2 * 5 % 3": 1,
        "2 * 5 %% 3": 4,
        "not 1 > 2 and 3": 1,
        "1 or 0 and 0": 1,
        "!0 & (0 | 2)": 1,
        "(2 > 1) + (2 >= 2)": 2,
        "round(2.5) + round(1.26, digits=1)": 3.3,
        "cos(pi)": -1,
        "qlogis(plogis(2))": 2,
        "max(1,5,3) + min(4, 2)": 7,
        "sum(sum(j * k for k in 1..j) for j in 1..3)": 25,
        "sum(j for j in 1..n - 10)": 0,
        "sum(b) + b[2] + sum(b[2..3]) + S[2, 1] + S[1][2]": 6 + 2 + 5 + 3 + 2,
    }.items(),
)
def test_arithmetic(text, expected):
    scope = Scope({"n": 10, "b": np.array([1.0, 2, 3]), "S": np.array([[1.0, 2], [3, 4]])})
    assert scope.number(parse(text)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "law"),
    {
        "normal(sd=2, mean=1)": scipy.stats.norm(1, 2),
        "lognormal(meanlog=1, sdlog=0.5)": scipy.stats.lognorm(0.5, scale=np.e),
        "student_t(df=3)": scipy.stats.t(3),
        "logistic(location=1, scale=2)": scipy.stats.logistic(1, 2),
        "uniform(low=1, high=4)": scipy.stats.uniform(1, 3),
        "beta(a=2, b=5)": scipy.stats.beta(2, 5),
        "gamma(shape=2, scale=3)": scipy.stats.gamma(2, scale=3),
        "exponential(rate=4)": scipy.stats.expon(scale=0.25),
        "weibull(shape=2, scale=3)": scipy.stats.weibull_min(2, scale=3),
        "bernoulli(p=0.3)": scipy.stats.bernoulli(0.3),
        "binomial(size=7, p=0.3)": scipy.stats.binom(7, 0.3),
        "binomial(400, 0.25)": scipy.stats.binom(400, 0.25),
        "binomial(3, 1)": scipy.stats.binom(3, 1),
        "poisson(mean=3)": scipy.stats.poisson(3),
        "poisson(1000)": scipy.stats.poisson(1000),
        "negative_binomial(mean=60, size=2)": scipy.stats.nbinom(2, 2 / 62),
        "categorical(1, 2, 5)": scipy.stats.rv_discrete(values=([0, 1, 2], [1 / 8, 2 / 8, 5 / 8])),
    }.items(),
)
def test_distributions(text, law):
    uniforms = (np.arange(200) + 0.5) / 200
    values = evaluate(Scope().drawing("x").resolve(parse(text)), {}, from_uniforms(lambda _: uniforms))
    np.testing.assert_allclose(np.sort(values), law.ppf(uniforms), rtol=1e-9)


def test_each_call_is_an_independent_draw():
    frame = plain({"d": "normal(0, 1) - normal(0, 1)", "X[1..2]": "normal(0, 1)"}, 5000)
    assert_within(frame["d"] ** 2, 2)
    assert_within(frame["X1"] * frame["X2"], 0)


@pytest.mark.parametrize(
    ("written", "covariance"),
    [
        ("ar1(3, 0.5)", [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]),
        ("exchangeable(3, -0.3)", 1.3 * np.eye(3) - 0.3),
        ("S", [[4, 1, 0], [1, 2, -1], [0, -1, 3]]),
    ],
)
def test_mvnormal(written, covariance):
    frame = plain({"X[1..3]": f"mvnormal(m, {written})"}, 20_000, parameters={"m": [1, 2, 3], "S": covariance})
    centred = frame[["X1", "X2", "X3"]].to_numpy() - [1, 2, 3]
    for j, k in zip(*np.triu_indices(3), strict=True):
        assert_within(centred[:, j] * centred[:, k], covariance[j][k])


def test_only_rows_that_use_a_value_count():
    frame = plain({"x": "normal(0, 1)", "z": "ifelse(x > 0, log(x), 0)"})
    np.testing.assert_allclose(frame["z"], np.log(frame["x"].where(frame["x"] > 0, 1)))


@pytest.mark.parametrize("text", ["u + n", "u +\nn", "u +\tn", "u + twice / 2"])
def test_n_is_each_cell_s_own(text):
    loaded = st.load(
        study(POINT | {"u": "y", "z": text}, [20, 30], parameters={"twice": "2 * n"} if "tw" in text else {})
    )
    for n in (20, 30):
        frame = st.sample(loaded, n)
        np.testing.assert_allclose(frame["z"] - frame["u"], n)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"variables": POINT | {"z": "b[0]"}}, "counted from 1"),
        ({"variables": POINT | {"b[1]": "normal(0, 1)"}}, "already a list"),
        ({"variables": POINT | {"for j in 1..2": {"z": "x1"}}}, "give it an index"),
        ({"analysis": {"outcome": "a + b[1]*x1"}}, "no coefficients"),
        ({"analysis": {"outcome": "a + x2"}, "roles": ROLES | {"hidden": "x2"}}, "'x2' is hidden"),
        ({"regimes": {"r": "x2 > 0"}, "roles": ROLES | {"hidden": "x2"}}, "'x2' is hidden"),
        ({"roles": {"treatment": "y", "outcome": "a"}}, "comes after the outcome"),
        ({"roles": {"treatment": "a"}}, "'outcome' is required"),
        ({"roles": ROLES | {"censoring": "a"}}, "already has the role"),
        ({"roles": {}}, "needs a treatment"),
        ({"variables": POINT | {"a": "normal(0, 1)"}}, "must be a distribution"),
        ({"regimes": {"r": "bernoulli(0.5)"}, "estimands": "mean(r)", "estimators": "naive"}, "deterministic regime"),
        ({"estimands": "quantile(y, 0.9)", "analysis": {"se": "jackknife"}}, "inconsistent"),
        ({"variables": SURVIVAL, "roles": {"outcome": "Y[1..2]"}, "estimands": "mean(Y[1..2])"}, "not a range"),
        ({"scenarios": {"s": {"folds": 2}}, "estimators": {"aipw": {"folds": 3}}}, "both set 'folds'"),
        ({"scenarios": {"s": {"outcome": "a"}}, "estimators": {"aipw": {"outcome": "lasso"}}}, "both set 'outcome'"),
    ],
)
def test_refusals(keys, advice):
    with pytest.raises(StudyError, match=advice) as caught:
        st.load(study(parameters={"b": [1, 2]}, **keys))
    assert len(caught.value.problems) == 1


def test_defaults(tmp_path):
    text = "replicates: 1\ngrid: {n: 9}\nroles: {treatment: a, outcome: y}\ndgp: {variables: " + str(POINT) + "}"
    loaded = st.load(write(tmp_path, text, "mine.yaml"))
    [estimand], [only] = loaded.cells[0].estimands, loaded.cells[0].analyses
    assert (loaded.name, loaded.seed, estimand.label) == ("mine", 1, "ate")
    assert (only.scenario, only.method, only.folds, only[LEVEL], only.se) == ("default", "aipw", 1, 0.95, "influence")
    assert (only[CLIP], only[FLOOR]) == ("auto", 0)
    assert texts(models(only, "outcome") + models(only, "propensity")) == ["x1 + x2 + a", "x1 + x2"]


def test_constants_derived_and_hidden_variables():
    variables = {"k": "2 * 3", "U": "normal(0, 1)", "x": "k + U", "sq": "x^2", "a": "bernoulli(0.5)", "mu": "a + sq"}
    spec = study(variables | {"y": "normal(mu, 1)"}, roles=ROLES | {"hidden": "U"})
    assert list(st.sample(spec)) == ["x", "sq", "a", "mu", "y"]
    for written, expected in ((".", "x + a"), ("mu + sq", "mu + sq"), ("lasso", "x + a")):
        assert texts(models(st.load(spec, {"analysis.outcome": written}).cells[0].analyses[0], "outcome")) == [expected]
    with pytest.raises(StudyError, match="future"):
        st.load(spec, {"analysis.propensity": "mu"})


def test_covariates_limit_the_default_but_not_a_formula():
    only = analysis(roles=ROLES | {"covariates": "x1"}, analysis={"propensity": ". + x2"})
    assert texts(models(only, "outcome") + models(only, "propensity")) == ["x1 + a", "x1 + x2"]


def test_a_categorical_treatment_is_a_factor_in_the_default():
    variables = POINT | {"a": "categorical(1, 1, 1)"}
    assert texts(models(analysis(variables), "outcome")) == ["x1 + x2 + factor(a)"]
    assert texts(models(analysis(variables, analysis={"outcome": ". - a"}), "outcome")) == ["x1 + x2"]


def test_the_past_at_each_time():
    only = analysis(SURVIVAL, roles=SURVIVAL_ROLES)
    assert texts(models(only, "propensity")) == ["W + L1", "W + L1 + A1 + L2"]
    assert (
        texts(models(only, "outcome")) == texts(models(only, "censoring")) == ["W + L1 + A1", "W + L1 + A1 + L2 + A2"]
    )


def test_fewer_treatments_than_times():
    only = analysis(SURVIVAL, roles=SURVIVAL_ROLES | {"treatment": "A1", "hidden": "A2"})
    assert texts(models(only, "propensity")) == ["W + L1", None]
    assert texts(models(only, "censoring")) == ["W + L1 + A1", "W + L1 + A1 + L2"]


def test_cells_after_censoring_or_an_event():
    frame = st.sample(study(SURVIVAL, roles=SURVIVAL_ROLES))
    censored, event = frame[frame["C1"] == 1], frame[frame["Y1"] == 1]
    assert len(censored) and censored.loc[:, "Y1":].isna().all(axis=None)
    assert len(event) and event[["L2", "A2", "C2"]].isna().all(axis=None) and (event["Y2"] == 1).all()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("L[t] + A[t-1]", ["L1", "L2 + A1"]),
        ("L[t] * A[t-1] + L[t-3]", ["L1", "L2 + A1 + L2:A1"]),
        ("A[t] ~ L[0..t]", ["L1", "L1 + L2"]),
        ("ns(L[1..t], 2)", ["ns(L1, 2)", "ns(L1, 2) + ns(L2, 2)"]),
        (["W", "L2 + L[2]"], ["W", "L2"]),
    ],
)
def test_formulas_over_time(written, expected):
    assert (
        texts(models(analysis(OVER_TIME, roles=TIME_ROLES, analysis={"propensity": written}), "propensity")) == expected
    )


def test_a_lag_that_is_a_column_stays():
    variables = OVER_TIME | {"L[0]": "normal(0, 1)"}
    assert texts(models(analysis(variables, roles=TIME_ROLES, analysis={"propensity": "L[t-1]"}), "propensity")) == [
        "L0",
        "L1",
    ]


def test_a_parameter_called_t_is_the_user_s():
    [estimand] = cell(parameters={"t": 0.25}, regimes={"r": "x2 > t"}, estimands="mean(r)").estimands
    assert show(estimand.means[0].regime.rules[0]) == "(x2 > 0.25)"


def test_regimes_and_labels():
    regimes = {"late": [False, True], "rule": "L[t] > A[t-1]", "coin": "bernoulli(0.5)"}
    estimands = cell(OVER_TIME, roles=TIME_ROLES, regimes=regimes, estimands=[f"mean({r})" for r in regimes]).estimands
    rules = [[show(rule) for rule in estimand.means[0].regime.rules] for estimand in estimands]
    assert rules == [["0", "1"], ["(L1 > 0)", "(L2 > A1)"], ["bernoulli(0.5)"] * 2]
    assert load(TIME_TEXT).cells[0].estimands[0].label == "ate(always, when_high)"


def test_a_variant_replaces_in_place():
    base, poor = ({each.name: show(each.tree) for each in c.process.variables} for c in load(TIME_TEXT).cells)
    assert list(poor) == list(base) == ["W", "L1", "A1", "L2", "A2", "L3", "A3", "Y"]
    assert poor == base | {f"A{t}": f"bernoulli(expit((2 * L{t})))" for t in (1, 2, 3)}


def test_grids_cross_unite_and_share_random_numbers():
    spec = study(POINT | {"y": "normal(shift, 1)"}, parameters={"tau": 7, "shift": "2 * tau"})
    loaded = st.load(spec | {"grid": [{"n": [10, 20], "tau": [0, 1]}, {"n": 20, "tau": 1}, {"n": 30}]})
    assert [tuple(each.keys.values()) for each in loaded.cells] == [(10, 0), (10, 1), (20, 0), (20, 1), (30, 7)]
    low, high = (st.sample(loaded, 20, where={"tau": tau}) for tau in (0, 1))
    np.testing.assert_allclose(high["y"] - low["y"], 2)


def test_later_settings_override_and_models_merge_by_key():
    forest = {"learner": "forest", "params": {"max_depth": "=n / 100"}}
    first, second = cell(
        analysis={"folds": 2, "level": 0.9, "clip": "3 / n", "outcome": {"params": {"n_estimators": 7}}},
        scenarios={"s": {"folds": 3, "outcome": {"features": "a + x1"}}},
        estimators={"aipw": {"level": 0.8, "outcome": forest}, "tmle": {"outcome": "boosting"}},
    ).analyses
    assert (first.folds, first[LEVEL], second[LEVEL], first[CLIP][0]) == (3, 0.8, 0.9, 0.01)
    [trees], [boosted] = models(first, "outcome"), models(second, "outcome")
    assert (trees.learner, trees.params["max_depth"], trees.params["n_estimators"]) == ("forest", 3, 7)
    assert (boosted.learner, boosted.formula.text, trees.formula.text) == ("boosting", "a + x1", "a + x1")


def test_a_formula_replaces_a_whole_model():
    [model] = models(
        analysis(analysis={"outcome": {"learner": "forest"}}, scenarios={"s": {"outcome": "a"}}), "outcome"
    )
    assert (model.learner, model.params["family"]) == ("glm", "gaussian")


def test_a_method_ignores_settings_that_it_does_not_use():
    assert analysis(analysis={"fluctuation": "linear", "reduction": "bivariate", "resamples": 9}) == analysis()


def test_automatic_standard_errors_and_notices():
    scenarios = {"glm": {"outcome": "x1"}, "other": {"outcome": "lasso", "propensity": "lasso"}}
    loaded = st.load(study(scenarios=scenarios, estimators=["gcomp", "ipw", "tmle"]))
    expected = ["sandwich", "sandwich", "influence", None, "influence", "influence"]
    assert [each.se for each in loaded.cells[0].analyses] == expected
    first, second = loaded.notices
    assert "leaves out the treatment" in first and "no valid standard error" in second
