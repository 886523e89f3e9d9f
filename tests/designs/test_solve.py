"""Solved parameters against formulas and SciPy."""

import numpy as np
import pytest
from helpers import ROLES, run, study
from scipy import special, stats

import simstudy_tmle as st

LOGISTIC = {"x": "normal(0, 1)", "a": "bernoulli(expit(x))", "y": "bernoulli(expit(b0 + effect*a + x))"}


def solved(variables, parameters, roles=ROLES, **keys):
    return st.load(study(variables, roles=roles, parameters=parameters, **keys)).cells[0].solved


def test_two_parameters_are_solved_together_in_each_cell():
    parameters = {"risk": 0.1, "b0": "solve(mean(y) == risk)", "effect": "solve(rr == 1.5)"}
    results = run(study(LOGISTIC, parameters=parameters, estimands="rr") | {"grid": {"n": 200, "risk": [0.001, 0.3]}})
    assert list(results.summary().truth) == pytest.approx([1.5, 1.5], abs=1e-7)
    x, weights = np.polynomial.hermite_e.hermegauss(80)
    for entry, risk in zip(results.manifest["solved"], (0.001, 0.3), strict=True):
        b0, effect = entry["parameters"].values()
        treated, control = special.expit(b0 + effect + x), special.expit(b0 + x)
        assert weights @ treated / (weights @ control) == pytest.approx(1.5, abs=1e-7)
        mean = np.average(special.expit(x) * treated + special.expit(-x) * control, weights=weights)
        assert entry["cell"] == {"risk": risk} and mean == pytest.approx(risk, rel=1e-7)


@pytest.mark.parametrize(
    ("y", "equation", "value"),
    [
        ("normal(x + a, b)", "variance(y) == 5.25", 2),
        ("normal(b * x + a, 1)", "variance(b * x) / variance(y) == 0.5", np.sqrt(1.25)),
        ("normal(b + a, 1)", "mean(y) == 123456", 123455.5),
        ("bernoulli(0.3 + b * a)", "or == 50", 50 * 3 / 7 / (1 + 50 * 3 / 7) - 0.3),
        ("bernoulli(b)", "mean(y) == 0.999", 0.999),
        ("x > b", "mean(y) == 0.01", stats.norm.isf(0.01)),
        ("poisson(exp(b * 500 * a))", "rr == 3", np.log(3) / 500),
        ("gamma(b, 2)", "2 * mean(control) == 1 + ate", 0.25),
        ("max(x, b) + a", "mean(control) == 0.6", 0.35294),
    ],
)
def test_one_parameter(y, equation, value):
    found = solved({"x": "normal(0, 1)", "a": "bernoulli(0.5)", "y": y}, {"b": f"solve({equation})"})["b"]
    if y.startswith("max"):
        assert found * special.ndtr(found) + stats.norm.pdf(found) == pytest.approx(0.6, abs=2e-5)
    else:
        assert found == pytest.approx(value, rel=1e-6)


def test_a_mean_is_after_keep_and_before_censoring_and_may_be_hidden():
    variables = {"u": "normal(m, 1)", "x": "bernoulli(0.5)", "c": "bernoulli(0.2 + 0.5*x)", "y": "normal(twice + x, 1)"}
    parameters = {"m": "solve(mean(u) == 3)", "b": "solve(mean(y) == 1)", "twice": "2 * b"}
    spec = study(
        variables, roles={"censoring": "c", "outcome": "y", "hidden": "u"}, parameters=parameters, estimands="mean(y)"
    )
    spec["dgp"]["keep"] = "bernoulli(0.2 + 0.4*x)"
    assert st.load(spec).cells[0].solved == pytest.approx({"m": 3, "b": 0.125})


@pytest.mark.parametrize(
    ("b0", "effect", "cause"),
    [
        ("solve(mean(y) == 1.2)", 0, r"no value of 'b0' gives mean\(y\) == 1.2; its left side reached 0 to 1"),
        ("solve(mean(x) == 1)", 0, "stays at 0"),
        pytest.param("solve(mean(y) == 0.9)", "solve(rr == 5)", "no value of 'effect'", marks=pytest.mark.slow),
        ("solve(mean(y) = 0.1)", 0, "=="),
        ("solve(mean(y))", 0, "one equation"),
        ("solve(mean(z) == 0.1)", 0, "unknown .*'z'"),
        ("solve(ate(over=sample) == 0.1)", 1, "varies by replicate"),
        ("1 + solve(ate == 0.1)", 1, "whole value of a parameter"),
    ],
)
def test_mistakes(b0, effect, cause):
    with pytest.raises(st.StudyError, match=cause):
        solved(LOGISTIC, {"b0": b0, "effect": effect})
