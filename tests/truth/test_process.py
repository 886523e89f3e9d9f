"""Draws and true values against SciPy, formulas and brute force."""

import numpy as np
import pytest
from helpers import ROLES, SURVIVAL, SURVIVAL_ROLES, assert_within, models, rows, run, study
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy import stats

import simstudy_tmle as st
from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Name, Number
from simstudy_tmle.model.layout import constant_regime
from simstudy_tmle.process.integration import sobol
from simstudy_tmle.process.integration.points import SobolSets
from simstudy_tmle.process.operators.choice import policy_of
from simstudy_tmle.process.sampling import draw

LAWS = {
    "normal": ((1, 2), stats.norm(1, 2)),
    "lognormal": ((0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    "student_t": ((5,), stats.t(5)),
    "logistic": ((1, 2), stats.logistic(1, 2)),
    "uniform": ((-1, 3), stats.uniform(-1, 4)),
    "beta": ((2, 3), stats.beta(2, 3)),
    "gamma": ((2.5, 3), stats.gamma(2.5, scale=3)),
    "exponential": ((4,), stats.expon(scale=0.25)),
    "weibull": ((1.5, 2), stats.weibull_min(1.5, scale=2)),
    "binomial": ((7, 0.3), stats.binom(7, 0.3)),
    "poisson": ((3.5,), stats.poisson(3.5)),
    "negative_binomial": ((4, 1.5), stats.nbinom(1.5, 1.5 / 5.5)),
    "categorical": ((2, 1, 5), stats.rv_discrete(values=([0, 1, 2], [0.25, 0.125, 0.625]))),
}
FAR = [
    ("poisson", (95,), stats.poisson(95)),
    ("poisson", (2000,), stats.poisson(2000)),
    ("binomial", (5000, 0.5), stats.binom(5000, 0.5)),
]


def plain(variables, estimands, n=50, **keys):
    return study(variables, n, 1, {}, estimands=estimands, **keys)


@pytest.mark.parametrize(("name", "args", "peer"), [(name, *pair) for name, pair in LAWS.items()] + FAR)
def test_distributions_equal_scipy(name, args, peer):
    law, uniforms, numbers = (
        DISTRIBUTIONS[name],
        np.random.default_rng(0).random(500),
        tuple(Number(float(x)) for x in args),
    )
    values = law.draw(uniforms, [np.float64(arg) for arg in args])
    assert values == pytest.approx(peer.ppf(uniforms))
    assert evaluate(law.closed_form("mean", numbers), {}) == pytest.approx(peer.mean())
    if law.support == "continuous":
        x = np.r_[values, -50]
        assert evaluate(law.closed_form("cdf", numbers, Name("x")), {"x": x}) == pytest.approx(peer.cdf(x))
        assert evaluate(law.closed_form("density", numbers, Name("x")), {"x": x}) == pytest.approx(peer.pdf(x))


@pytest.mark.parametrize(
    ("covariance", "expected"),
    [
        ("ar1(3, 0.6)", [[1, 0.6, 0.36], [0.6, 1, 0.6], [0.36, 0.6, 1]]),
        ("exchangeable(3, -0.3)", [[1, -0.3, -0.3], [-0.3, 1, -0.3], [-0.3, -0.3, 1]]),
        ("S", [[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 0.5]]),
    ],
)
def test_mvnormal(covariance, expected):
    frame = st.sample(
        plain(
            {"X[1..3]": f"mvnormal(m, {covariance})"}, "mean(X1)", 100_000, parameters={"S": expected, "m": [1, 2, 3]}
        )
    )
    assert frame.cov().to_numpy() == pytest.approx(np.array(expected), abs=0.04)
    assert list(frame.mean()) == pytest.approx([1, 2, 3], abs=0.02)


def test_each_call_is_an_independent_draw_and_only_used_rows_count():
    variables = {
        "x": "normal(0, 1) - normal(sd=1, mean=0)",
        "z": "ifelse(x > 0, log(x), 0)",
        "w": "x > 0 and log(x) > 1",
    }
    frame = st.sample(plain(variables, "mean(x)", 20_000))
    assert frame.x.var() == pytest.approx(2, rel=0.05)
    assert (frame.w == (frame.z > 1)).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bernoulli(1.2)", r"bernoulli\(1.2\); p must be between 0 and 1"),
        ("normal(0, x)", "sd cannot be negative"),
        ("log(x)", r"log\(-"),
        ("log(x) > 0", r"log\(-"),
        ("bernoulli(sqrt(x) / 9)", r"sqrt\(-"),
        ("1 / (x > 0)", "1 / 0"),
        ("binomial(2.5, 0.5)", "whole number"),
        ("categorical(1, x)", "cannot be negative"),
    ],
)
def test_an_invalid_argument_names_the_variable(text, cause):
    with pytest.raises(st.StudyError, match=f"variable 'bad'.*{cause}"):
        st.load(plain({"x": "normal(0, 1)", "bad": text}, "mean(x)"))


def test_a_rare_invalid_argument_stops_the_run():
    with pytest.raises(st.StudyError, match="variable 'bad'"):
        run(plain({"x": "normal(0, 1)", "bad": "bernoulli(0.5 + x / 9)"}, "mean(x)", 100_000) | {"replicates": 30})


def test_an_argument_that_is_invalid_only_under_a_regime_is_an_error():
    with pytest.raises(st.StudyError, match=r"under the regime 'treated'.*'y'"):
        rows({"x": "bernoulli(0.5)", "a": "x * bernoulli(0.5)", "y": "bernoulli(0.5 + a - 0.8*a*x)"})


def test_cells_after_censoring_or_an_event_are_blank_and_events_carry_forward():
    frame = st.sample(study(SURVIVAL, 1000, roles=SURVIVAL_ROLES))
    assert list(frame) == ["W", "L1", "A1", "C1", "Y1", "L2", "A2", "C2", "Y2"]
    assert frame[frame.C1 == 1].loc[:, "Y1":].isna().all().all()
    assert frame[frame.Y1 == 1].loc[:, "L2":"C2"].isna().all().all() and (frame[frame.Y1 == 1].Y2 == 1).all()
    assert frame[frame.Y1 == 0].loc[:, :"C2"].notna().all().all()


def test_cells_share_their_random_numbers():
    spec = study(
        {"X[1..p]": "normal(0, 1)", "a": "bernoulli(0.5)", "y": "normal(tau*a, 1)"}, parameters={"p": 1, "tau": 0}
    )
    spec["grid"] = [{"n": 50}, {"n": 50, "p": 3, "tau": 2.5}]
    first, second = st.sample(spec), st.sample(spec, where={"p": 3})
    assert (first.X1 == second.X1).all() and list(second.y - first.y) == pytest.approx(list(2.5 * first.a))
    assert run(spec).summary()[["p", "tau", "truth"]].to_numpy().tolist() == [[1, 0, 0], [3, 2.5, 2.5]]


def test_a_derived_column_follows_the_treatment_and_stays_out_of_default_models():
    variables = {
        "x": "normal(0, 1)",
        "square": "x^2",
        "a": "bernoulli(0.5)",
        "mu": "3*a*square + x",
        "y": "normal(mu, 1e-6)",
    }
    spec = study(variables, estimators="gcomp", scenarios={"named": {"outcome": "mu"}, "default": {}})
    assert models(st.load(spec).cells[0].analyses[1], "outcome")[0].formula.text == "x + a"
    assert run(spec).replicates.estimate[0] == pytest.approx(3 * st.sample(spec).square.mean(), abs=1e-5)


def test_a_baseline_treatment_with_repeated_follow_up():
    variables = {"A": "bernoulli(0.5)", "for t in 1..3": {"C[t]": "bernoulli(0.1)", "Y[t]": "bernoulli(0.3 - 0.1*A)"}}
    roles = {"treatment": "A", "censoring": "C[1..3]", "outcome": "Y[1..3]"}
    found = rows(variables, 300, 100, roles, estimands=["ate", "rr(time=2)"], estimators="tmle").groupby("estimand")
    assert list(found.truth.first()) == pytest.approx([0.7**3 - 0.8**3, (1 - 0.8**2) / (1 - 0.7**2)])
    assert_within(found.get_group("ate").estimate, 0.7**3 - 0.8**3)


def test_a_continuous_treatment_over_time():
    variables = {
        "L1": "normal(0, 1)",
        "A1": "normal(0.3*L1, 1)",
        "L2": "normal(A1, 1)",
        "A2": "normal(0.3*L2, 1)",
        "Y": "normal(L2 + 2*A2, 1)",
    }
    keys = {
        "regimes": {"low": "uniform(0, 1)"},
        "estimands": "mean(low)",
        "estimators": ["gcomp", "ipw", "aipw", "tmle"],
    }
    found = rows(variables, 500, 60, {"treatment": ["A1", "A2"], "outcome": "Y"}, decomposition=False, **keys)
    assert found.truth[0] == pytest.approx(1.5)
    for _, part in found.groupby("estimator"):
        assert_within(part.estimate, 1.5)


def test_a_mean_that_does_not_exist_is_refused():
    with pytest.raises(st.StudyError, match="no finite mean"):
        rows({"a": "bernoulli(0.5)", "y": "a + student_t(1)"})


def test_sobol_points_are_scipys_and_stay_balanced_when_scrambled():
    found = np.hstack([sobol.digits(sobol.directions(300), start, 512) for start in (0, 512)]).T / 2**32
    assert set(map(tuple, found)) == set(map(tuple, stats.qmc.Sobol(300, scramble=False).random(1024)))
    first, second, *others = SobolSets("abcde", 2, np.random.default_rng(0)).take(256).values.values()
    assert len(set(zip(np.floor(16 * first[:256]), np.floor(16 * second[:256]), strict=True))) == 256
    assert all(len(set(np.floor(256 * each[256:]))) == 256 for each in others)


COVARIATES = [
    "normal(0.3, 1)",
    "bernoulli(0.4)",
    "uniform(-1, 1)",
    "poisson(1)",
    "beta(2, 2)",
    "categorical(1, 2, 1)",
    "exponential(2)",
]
TREATMENTS = [
    "bernoulli(expit({}))",
    "{} + logistic(0, 1) > 0",
    "uniform(0, 1) < pnorm({})",
    "ifelse(bernoulli(0.3), 1, bernoulli(expit({})))",
]
LATER = [
    "normal({}, 1)",
    "bernoulli(expit({}))",
    "exp(tanh({} + normal(0, 1)))",
    "poisson(exp(tanh({})))",
    "({} + normal(0, 1))^2",
    "max({}, uniform(-1, 1))",
    "gamma(2, expit({})) * bernoulli(0.7)",
    "round({} + uniform(0, 2))",
    "binomial(3, expit({}))",
]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(*map(some.sampled_from, (COVARIATES, COVARIATES, TREATMENTS, LATER, LATER)), some.floats(-1, 1))
def test_generated_processes(first, second, treatment, mediator, outcome, slope):
    variables = {
        "v": first,
        "w": second,
        "a": treatment.format("tanh(0.5*v - 0.5*w)"),
        "m": mediator.format("a - tanh(v)"),
    }
    variables["y"] = outcome.format(f"tanh(m) + ({slope})*a*w + 0.3*v")
    analysis = {"outcome": "oracle", "propensity": "oracle"}
    found = rows(variables, 50, 60, ROLES, estimands="mean(treated)", analysis=analysis, decomposition={"size": 256})
    assert_within(st.sample(plain(variables | {"a": "bernoulli(1)"}, "mean(y)", 200_000)).y, found.truth[0])
    assert_within(found.estimate, found.truth[0])
    assert found.interaction.abs().max() < 1e-9


def test_two_hundred_times_need_no_deep_recursion():
    times = {"A[t]": "bernoulli(0.999)", "S[t]": "S[t-1] + A[t]", "Y[t]": "bernoulli(0.002)"}
    roles = {"treatment": "A[1..200]", "outcome": "Y[1..200]"}
    analysis = {"outcome": 1, "propensity": 1}
    [cell] = st.load(study({"S[0]": 0, "for t in 1..200": times}, roles=roles, analysis=analysis)).cells
    data = draw(cell.process, 1, 2000, [1])
    policy = policy_of(constant_regime(data.layout, 1.0), data.layout)
    assert policy.path(data)["S200"] == 200
    assert_within(policy.followed(data, 199).ravel(), 0.999**200 * 0.998**199)
