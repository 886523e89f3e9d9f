"""The terms of the error against independent computations."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import (
    BINARY,
    OVER_TIME,
    POINT,
    ROLES,
    SURVIVAL,
    SURVIVAL_ROLES,
    TIME_ROLES,
    assert_within,
    rows,
    run,
    study,
)
from pandas import DataFrame
from scipy.special import expit

import simstudy_tmle as st

TERMS = ["linear_term", "interaction", "remainder", "plugin_bias"]
TRUE_MODELS = {"outcome": "oracle", "propensity": "oracle"}


def gauss_hermite_records():
    """The law of POINT as weighted records. φ is linear in y, so y stands at its mean."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(120)
    records = DataFrame(
        [
            (x1, x2, a, m / masses.sum() / 2)
            for x1 in (0, 1)
            for a in (0, 1)
            for x2, m in zip(nodes, masses, strict=True)
        ],
        columns=["x1", "x2", "a", "mass"],
    )
    chance = true_propensity(records)
    return records.assign(mass=records.mass * np.where(records.a, chance, 1 - chance), y=true_outcome(records))


def true_propensity(data):
    return expit(-0.2 + 0.8 * data.x1 + 0.6 * data.x2)


def true_outcome(data):
    return 2 * data.a + data.x1 + data.x2 + data.a * data.x2


def influence(data, outcome, propensity, value, treated_share):
    one, zero, g = outcome(data.assign(a=1)), outcome(data.assign(a=0)), propensity(data)
    if treated_share:
        return ((data.a - (1 - data.a) * g / (1 - g)) * (data.y - zero) - data.a * value) / treated_share
    return one - zero + data.a / g * (data.y - one) - (1 - data.a) / (1 - g) * (data.y - zero) - value


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize(("outcome", "propensity"), [("a*x2 + x1", "x1 + x2"), ("a + x1", "x1 + x2"), ("a + x2", "x1")])
def test_each_replicates_terms_equal_gauss_hermite(estimand, outcome, propensity):
    spec = study(
        n=301, estimands=estimand, analysis={"outcome": outcome, "propensity": propensity, "folds": 2, "clip": 0}
    )
    law = gauss_hermite_records()
    share = law.mass @ law.a if estimand == "att" else None
    truth = 2 + (law.mass @ (law.a * law.x2) / share if share else 0)
    for row in run(spec).replicates.itertuples():
        data = st.sample(spec, replicate=row.replicate)
        linear = influence(data, true_outcome, true_propensity, truth, share).mean()
        in_sample = in_law = outcome_error = propensity_error = 0
        for fold, test in data.groupby("fold"):
            train = data[data.fold != fold]
            q, g = (
                smf.ols(f"y ~ {outcome}", train).fit().predict,
                smf.logit(f"a ~ {propensity}", train).fit(disp=0).predict,
            )
            fits, size = (q, g, row.estimate, share and data.a.mean()), len(test) / len(data)
            in_sample += size * influence(test, *fits).mean()
            in_law += size * law.mass @ influence(law, *fits)
            outcome_error += (
                size * sum(law.mass @ (q(law.assign(a=a)) - true_outcome(law.assign(a=a))) ** 2 for a in (0, 1)) / 2
            )
            propensity_error += size * law.mass @ (g(law) - true_propensity(law)) ** 2
        assert row.truth == pytest.approx(truth, abs=1e-9)
        assert row.linear_term == pytest.approx(linear, abs=1e-9)
        assert row.interaction == pytest.approx(in_sample - linear - in_law, abs=5 * row.reference_error)
        assert row.remainder == pytest.approx(row.estimate - truth + in_law, abs=5 * row.reference_error)
        assert 0 < row.reference_error < 0.005
        assert [row.outcome_error, row.propensity_error] == pytest.approx(
            np.sqrt([outcome_error, propensity_error]), rel=5e-3
        )


DOSE = POINT | {"a": "0.5*x2 + normal(0, 1)"}
WORLDS = {
    "point": (
        BINARY,
        ROLES,
        {"estimands": ["ate", "rr", "or"], "estimators": ["gcomp", "ipw", "aipw", "tmle", "drtmle"]},
    ),
    "att": (POINT, ROLES, {"estimands": "att", "estimators": ["gcomp", "ipw", "aipw", "tmle"]}),
    "missing": (
        {"x": "normal(0, 1)", "c": "bernoulli(expit(x - 1))", "y": "exp(normal(x / 2, 0.5))"},
        {"censoring": "c", "outcome": "y"},
        {"estimands": "mean(y)", "estimators": ["aipw", "tmle", "drtmle"]},
    ),
    "arms": (
        POINT | {"a": "categorical(1, exp(x2 / 2), exp(x1))"},
        ROLES,
        {"regimes": {"top": 2, "mix": "categorical(1, 2, 1 + x1)"}, "estimands": "ate(top, mix)"},
    ),
    "dose": (DOSE, ROLES, {"regimes": {"dose": "normal(0.3 + 0.4*x2, 0.7)"}, "estimands": "mean(dose)"}),
    "time": (
        OVER_TIME,
        TIME_ROLES,
        {"regimes": {"rule": "L[t] > 0", "coin": "bernoulli(0.4)"}, "estimands": "ate(rule, coin)"},
    ),
    "survival": (SURVIVAL, SURVIVAL_ROLES, {"estimands": ["ate", "rr(time=1)"]}),
}
DEFAULT_ESTIMATORS = {
    "hajek": {"method": "ipw", "normalize": True},
    "aipw": {"normalize": True},
    "tmle": {"fluctuation": "covariate"},
    "gcomp": {},
}


@pytest.mark.parametrize("name", WORLDS)
def test_the_two_populations_agree_within_their_errors(name):
    variables, roles, keys = WORLDS[name]
    keys = {"estimators": DEFAULT_ESTIMATORS, "analysis": {"folds": 2}} | keys
    exact, sampled = (
        rows(variables, 400, 2, roles, decomposition=each, **keys)
        for each in (True, {"population": "sample", "size": 4e4})
    )
    allowed = 4.5 * np.hypot(exact.reference_error, sampled.reference_error)
    assert ((exact.interaction - sampled.interaction).abs() <= allowed).all()
    assert exact.reference_error.median() < sampled.reference_error.median()
    errors = np.where(exact.scale == "log", np.log(np.abs(exact.estimate / exact.truth)), exact.estimate - exact.truth)
    assert exact[TERMS].sum(axis=1, skipna=False).to_numpy() == pytest.approx(errors, abs=1e-12)
    assert exact[exact.estimator != "gcomp"].plugin_bias.abs().max() < 1e-7


@pytest.mark.parametrize("name", WORLDS)
def test_at_the_true_functions_only_the_linear_term_is_left(name):
    variables, roles, keys = WORLDS[name]
    models = {"outcome": "oracle"} | {
        model: "oracle" for role, model in (("treatment", "propensity"), ("censoring", "censoring")) if role in roles
    }
    estimands = "ate" if name in ("point", "att", "survival") else keys["estimands"]
    found = rows(variables, 200, 150, roles, analysis=models, **keys | {"estimators": "aipw", "estimands": estimands})
    assert found[["interaction", "remainder", "plugin_bias", "outcome_error"]].abs().max().max() < 1e-7
    assert_within(found.estimate, found.truth[0])
    assert_within(found.linear_term**2, found.efficient_sd[0] ** 2)


def test_the_remainder_falls_by_four_when_both_errors_are_halved():
    analysis = {
        "outcome": {"known": "2*a + x1 + x2 + a*x2 + h*(1 + a)"},
        "propensity": {"known": "expit(-0.2 + 0.8*x1 + 0.6*x2 + h)"},
    }
    spec = study(replicates=1, parameters={"h": 0}, analysis=analysis) | {"grid": {"n": 100, "h": [0.02, 0.01]}}
    first, second = run(spec).replicates.remainder
    assert first / second == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(
    ("estimand", "estimator", "population"),
    [
        ("ate", "aipw", "quadrature"),
        ("att", "tmle", "quadrature"),
        ("plr", "aipw", "quadrature"),
        ("ate", "tmle", "sample"),
    ],
)
def test_points_dealt_among_folds_give_the_same_integrals_with_honest_errors(estimand, estimator, population):
    """A ridge with next to no penalty is the GLM, whose folds each predict a whole, and far larger, population."""
    ridge = {"learner": "ridge", "params": {"alpha": 1e-10}}
    keys = {"estimands": estimand, "estimators": estimator, "replicates": 2, "n": 101}
    gaps = []
    for seed in range(12):
        exact = rows(analysis={"folds": 3}, seed=seed, **keys)
        analysis = {"folds": 3, "outcome": ridge, "propensity": ridge}
        dealt = rows(analysis=analysis, decomposition={"size": 256, "population": population}, seed=seed, **keys)
        assert list(dealt.estimate) == pytest.approx(list(exact.estimate), abs=1e-5)
        assert list(dealt.outcome_error) == pytest.approx(list(exact.outcome_error), rel=0.1)
        gaps += list((dealt.remainder - exact.remainder) / np.hypot(dealt.reference_error, exact.reference_error))
    assert 0.5 < np.sqrt(np.mean(np.square(gaps))) < 1.8


def test_reference_error_is_the_spread_over_populations():
    analysis = {"outcome": {"known": "a + x2^2"}, "propensity": {"known": 0.4}}
    found = DataFrame(rows(replicates=1, analysis=analysis, seed=seed).iloc[0] for seed in range(40))
    assert found.remainder.std() == pytest.approx(np.sqrt((found.reference_error**2).mean()), rel=0.45)


def test_drtmle_cancels_most_of_the_remainder():
    variables = {"x": "uniform(-2, 2)", "a": "bernoulli(expit(x))", "y": "normal(a + x, 1)"}
    found = rows(variables, 2000, 30, estimators="drtmle", analysis={"propensity": "I(abs(x))", "outcome": "a + x"})
    assert found.remainder_left.abs().mean() < 0.3 * found.remainder.abs().mean()


CONFOUNDED = {"u": "normal(0, 1)", "x": "normal(0, 1)", "a": "bernoulli(expit(u + x))", "y": "normal(a + u + x, 1)"}


def test_hidden_confounding_leaves_the_terms_empty_and_says_why():
    results = run(study(CONFOUNDED, roles=ROLES | {"hidden": "u"}))
    assert results.replicates[TERMS].isna().all().all() and set(results.replicates.truth) == {1}
    assert "hidden variable 'u'" in results.manifest["notices"][0]


@pytest.mark.parametrize(
    "keys", [{"decomposition": True}, {"analysis": {"outcome": "oracle"}}, {"empirical_influence": True}]
)
def test_asking_for_what_cannot_be_derived_is_an_error(keys):
    with pytest.raises(st.StudyError, match="hidden variable 'u'"):
        rows(CONFOUNDED, roles=ROLES | {"hidden": "u"}, **keys)


@pytest.mark.parametrize(
    ("changes", "known"),
    [
        ({"a": "u + x > 0", "y": "normal(a + x, 1)"}, {"outcome": "a + x", "propensity": "pnorm(x)"}),
        (
            {"a": "uniform(0, 1) < expit(x)", "y": "exp(a + x/2 + u/2)"},
            {"outcome": "exp(a + x/2 + 1/8)", "propensity": "expit(x)"},
        ),
        (
            {"a": "bernoulli(pnorm(x + u))", "y": "a - x + logistic(0, 1) > 0"},
            {"outcome": "expit(a - x)", "propensity": "pnorm(x / sqrt(2))"},
        ),
        (
            {"a": "bernoulli(0.5)", "m": "normal(a + x, 1)", "y": "normal(m^2, 1)"},
            {"outcome": "(a + x)^2 + 1", "propensity": 0.5},
        ),
    ],
)
def test_true_functions_integrate_noise_mediators_and_hidden_causes_out(changes, known):
    variables = {"u": "normal(0, 1)", "x": "normal(0, 1)"} | changes
    found = rows(
        variables, roles=ROLES | {"hidden": "u"}, analysis={role: {"known": text} for role, text in known.items()}
    )
    assert found[["outcome_error", "propensity_error", "interaction"]].abs().max().max() < 1e-4


def test_linear_term_error_measures_the_inner_integration():
    variables = {"x": "normal(0, 1)", "a": "bernoulli(0.5)", "y": "floor(a + x + uniform(0, 1) + uniform(-1, 1))"}
    found = rows(variables, 200, 100, analysis={"outcome": {"known": "a + x"}, "propensity": {"known": 0.5}})
    assert found.interaction.std() == pytest.approx(found.linear_term_error.mean(), rel=0.3)
    assert found.linear_term_error.mean() < 0.05 * found.linear_term.std()
