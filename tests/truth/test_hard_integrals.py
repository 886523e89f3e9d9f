"""Truths and bounds of processes with kinks, steps, bumps, rare regions and heavy tails, against SciPy's quadrature."""

import itertools
import math

import numpy as np
import pytest
from helpers import ROLES, assert_same_rows, assert_within, rows, run, study
from scipy import integrate, special, stats

import simstudy_tmle as st
from simstudy_tmle.diagnostics.bound import efficiency_bound
from simstudy_tmle.language import counts
from simstudy_tmle.language.nodes import Name, call
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.integration.integrate import integrate as on_sets
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.quantiles import quantile_law
from simstudy_tmle.process.sampling import draw

LAWS = {
    "normal(1, 2)": stats.norm(1, 2),
    "uniform(20, 80)": stats.uniform(20, 60),
    "exponential(1)": stats.expon(),
    "gamma(3, 2)": stats.gamma(3, scale=2),
    "logistic(0, 1)": stats.logistic(),
    "student_t(9)": stats.t(9),
    "lognormal(0, 0.5)": stats.lognorm(0.5),
    "weibull(2, 3)": stats.weibull_min(2, scale=3),
}


def process_of(variables, roles=None):
    keys = {} if roles else {"estimands": f"mean({next(iter(variables))})"}
    return st.load(study(variables, roles=roles or {}, **keys)).cells[0].process


def mean_of(variables, seed=1):
    process = process_of(variables)
    [sets] = on_sets([Expectation(process.variables, Name("y"))], seed)
    return sets.mean(), error_of_sets(sets)


def bound_of(variables, outcome, chance, seed=1):
    """Of the treated mean at one time, with its influence function written out here."""

    def influence(data):
        fitted = outcome(data["x"])
        return fitted + np.where(data["a"] == 1, (data["y"] - fitted) / chance(data["x"]), 0.0)

    return efficiency_bound(process_of(variables, ROLES), influence, True, seed)


def expected(law, function, corners=()):
    """Adaptive quadrature between the corners and a ladder of quantiles."""
    tails = 10.0 ** -np.array([1, 2, 4, 8, 16, 30, 60])
    cuts = np.unique([*law.ppf(tails), *law.isf(tails), *corners])
    cuts = cuts[np.isfinite(cuts)]
    return sum(
        integrate.quad(lambda x: function(x) * law.pdf(x), low, high, epsabs=1e-15, epsrel=1e-11)[0]
        for low, high in itertools.pairwise(cuts)
        if high - low > 1e-13 * abs(high)
    )


def hard_function(rng, law):
    """Text in `x`, the same as a function, and where it changes."""
    scale = law.ppf(0.75) - law.ppf(0.25)
    at, width = float(law.ppf(rng.uniform(0.05, 0.95))), float(scale * 10 ** rng.uniform(-3, -0.5))
    rare = float((law.isf if rng.random() < 0.7 else law.ppf)(10 ** rng.uniform(-8, -3)))
    side = 1 if rare > law.median() else -1
    shapes = [
        (f"abs(x - {at})", lambda x: abs(x - at)),
        (f"x * (x > {at})", lambda x: x * (x > at)),
        (f"max(0, 1 - abs(x - {at}) / {width})", lambda x: np.maximum(0, 1 - abs(x - at) / width)),
        (f"exp(-((x - {at}) / {width})^2)", lambda x: np.exp(-(((x - at) / width) ** 2))),
        (f"(abs(x - {at}) < {width})", lambda x: 1.0 * (abs(x - at) < width)),
        (f"1000 * (1 + x^2) * ({side} * (x - {rare}) > 0)", lambda x: 1000 * (1 + x**2) * (side * (x - rare) > 0)),
        (f"expit((x - {at}) / {width})", lambda x: special.expit((x - at) / width)),
        (f"sin(x / {scale}) + x^2", lambda x: np.sin(x / scale) + x**2),
    ]
    return *shapes[rng.integers(len(shapes))], [rare, *(at + width * np.array([-30, -6, -1, 0, 1, 6, 30]))]


def generated_truth(seed):
    """The miss in stated errors. The mean is that of a sum or a product of functions of independent draws."""
    rng = np.random.default_rng(seed)
    variables, means = {}, []
    for index in range(rng.choice([1, 1, 2, 3, 6])):
        if rng.random() < 0.15:
            rate = round(rng.uniform(0.3, 0.85), 3)
            name, text, mean = "exponential(1)", f"exp({rate} * x)", 1 / (1 - rate)
        else:
            name = rng.choice(list(LAWS))
            text, function, corners = hard_function(rng, LAWS[name])
            mean = expected(LAWS[name], function, corners)
        variables[f"x{index}"] = str(name)
        variables[f"f{index}"] = re_name(text, f"x{index}")
        means.append(mean)
    multiplies = len(means) == 2 and rng.random() < 0.5
    variables["y"] = (" * " if multiplies else " + ").join(f"f{index}" for index in range(len(means)))
    value, error = mean_of(variables, seed)
    truth = math.prod(means) if multiplies else sum(means)
    return (value - truth) / (error + 1e-10 * abs(truth)), variables


def re_name(text, name):
    return text.replace("(x", f"({name}").replace(" x", f" {name}").replace("x * (", f"{name} * (")


def generated_bound(seed):
    """The miss in stated errors, or None where the bound is left empty."""
    rng = np.random.default_rng(seed)
    name = str(rng.choice(["normal(1, 2)", "uniform(20, 80)", "weibull(2, 3)"]))
    law, sd = LAWS[name], round(rng.uniform(0.2, 2), 2)
    slope, middle = float(rng.uniform(-3, 3) / law.std()), float(law.mean())
    text, function, corners = hard_function(rng, law)

    def chance(x):
        return special.expit(slope * (x - middle))

    noise, variance = [
        (f"normal(0, {sd})", sd**2),
        ("student_t(4)", 2.0),
        (f"lognormal(0, {sd}) - exp({sd}^2 / 2)", stats.lognorm(sd).var()),
    ][rng.integers(3)]
    variables = {"x": name, "a": f"bernoulli(expit({slope} * (x - {middle})))", "y": f"{text} + {noise}"}
    found = bound_of(variables, function, chance, seed)
    truth = expected(law, lambda x: function(x) ** 2 + variance / chance(x), corners)
    return None if found.note else (found.variance - truth) / found.error, variables


def assert_honest(generate, seeds):
    """An error from 16 sets makes a miss t on 15 degrees of freedom, which passes 6 once in 40,000 times."""
    results = [generate(seed) for seed in seeds]
    misses = np.array([miss for miss, _ in results if miss is not None])
    assert not [(miss, variables) for miss, variables in results if miss is not None and not abs(miss) < 6]
    assert len(misses) > 0.9 * len(results) and np.sqrt(np.mean(misses**2)) < 2


@pytest.mark.parametrize("generate", [generated_truth, generated_bound])
def test_the_stated_error_holds_the_true_value(generate):
    assert_honest(generate, range(3))


@pytest.mark.slow
@pytest.mark.parametrize("generate", [generated_truth, generated_bound])
def test_the_stated_error_holds_the_true_value_at_length(generate):
    assert_honest(generate, range(100, 500))


@pytest.mark.parametrize(
    ("x", "y", "truth"),
    [
        ("uniform(20, 80)", "5 * max(0, 1 - abs(x - 45) / 4)", 1 / 3),
        ("normal(0, 1)", "1000 * (x > 4.5) * x", 1000 * stats.norm.pdf(4.5)),
        ("exponential(1)", "poisson(exp(0.8 * x))", 5),
        (
            "normal(0, 1)",
            "exp(-(x + 1.46)^2 / 3.2e-4)",
            stats.norm.pdf(1.46, 0, 1.00016**0.5) * (3.2e-4 * math.pi) ** 0.5,
        ),
        ("uniform(0, 1)", "x * (x > 0.50001)", (1 - 0.50001**2) / 2),
        ("uniform(0, 1)", "floor(x + 0.49999)", 0.49999),
        ("normal(0, 1)", "exp(3 * x)", math.exp(4.5)),
        ("student_t(2.5)", "x^2", 5),
        ("normal(0, 1)", "x^2 + exp(-(x - 0.3)^2 / 2e-6)", 1 + stats.norm.pdf(0.3, 0, 1.0000005) * 2.506628275e-3),
        ("bernoulli(1e-7)", "1e7 * x * abs(normal(0, 1) + x - 1)", math.sqrt(2 / math.pi)),
        ("normal(0, 1)", "bernoulli(0.5 + 0.01 * x^2)", 0.51),
    ],
)
def test_known_means(x, y, truth):
    value, error = mean_of({"x": x, "y": y})
    assert abs(value - truth) <= 4 * error + 1e-9 and 0 < error < 2e-3 * truth


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("exponential(1)", "poisson(exp(x))"),
        ("exponential(1)", "normal(0, exp(x))"),
        ("normal(0, 1)", "1 + normal(0, 1) / x"),
        pytest.param("normal(1, 1)", "normal(2, 1) / x", marks=pytest.mark.slow),
        ("normal(0, 1)", "exp(x^2 / 2)"),
        ("uniform(0, 1)", "1 / (1 - x)"),
        ("student_t(2)", "x^2"),
    ],
)
def test_a_mean_that_does_not_exist_is_nan(x, y):
    assert np.isnan(mean_of({"x": x, "y": y})[0])


def test_only_closed_forms_and_finite_sums_have_no_error():
    assert mean_of({"x": "binomial(5, 0.5)", "y": "normal(x^2, 1)"}) == (pytest.approx(7.5), 0)
    value, error = mean_of({"x": "normal(0, 1)", "y": "x^3"})
    assert abs(value) < 3 * error < 1e-9


@pytest.mark.parametrize(
    ("y", "truth"),
    [
        ("x + 5 * max(0, 1 - abs(m - 0.31) / 0.02)", 5 * 0.02 * stats.norm.pdf(0.31)),
        ("x + 50 * exp(-(m - 0.3)^2 / 2e-4)", 50 * stats.norm.pdf(0.3, 0, 1.00005) * 0.02506628),
        ("x + 1000 * m * (m > 4.5)", 1000 * stats.norm.pdf(4.5)),
        ("x + exp(3 * m)", math.exp(4.5)),
    ],
)
def test_true_conditional_functions_are_unbiased(y, truth):
    process = process_of({"x": "normal(0, 1)", "m": "normal(0, 1)", "y": y})
    data = draw(process, 1, 2000, [1])
    found = Conditional(Expectation(process.variables[1:], Name("y")), 0, data)(data) - data["x"]
    assert_within(found.ravel(), truth)
    assert found.std() / np.sqrt(found.size) < 0.05 * truth


def test_far_quantiles_and_heavy_moments():
    process = process_of({"x": "normal(0, 1)", "q": "2 * x", "y": "exp(q)"})
    for q in (1e-8, 0.5, 0.999999):
        law = quantile_law(process, "q", 1)
        assert law.quantile(q) == pytest.approx(2 * stats.norm.ppf(q), abs=4 * error_of_sets(law.quantiles(q)) + 1e-4)
        assert law.density(q) == pytest.approx(stats.norm.pdf(stats.norm.ppf(q)) / 2, rel=0.05)
    [square] = on_sets([Expectation(process.variables, call("*", Name("y"), Name("y")))], 1)
    assert square.mean() == pytest.approx(math.exp(8), rel=1e-3)


@pytest.mark.parametrize("slope", [1, 3, 4])
def test_the_bound_under_poor_overlap(slope):
    variables = {"x": "normal(0, 1)", "a": f"bernoulli(expit({slope} * x))", "y": "normal(0, 1)"}
    found = bound_of(variables, lambda x: 0.0, lambda x: special.expit(slope * x))
    assert abs(found.variance - 1 - math.exp(slope**2 / 2)) < 4 * found.error < 0.04 * found.variance


@pytest.mark.parametrize(
    ("text", "chance", "noise", "reason"),
    [
        ("expit(1 - 0.8 * x^2)", lambda x: special.expit(1 - 0.8 * x**2), "normal(0, 1)", "infinite"),
        ("0.5 * (x < 3)", lambda x: 0.5 * (x < 3), "normal(0, 1)", "no chance"),
        ("min(abs(x), 0.5)", lambda x: np.minimum(abs(x), 0.5), "normal(0, 1)", "infinite|within 5%"),
        ("0.5", lambda x: 0.5, "student_t(2)", "heavy tails"),
    ],
)
def test_an_infinite_bound_is_never_a_number(text, chance, noise, reason):
    found = bound_of({"x": "normal(0, 1)", "a": f"bernoulli({text})", "y": noise}, lambda x: 0.0, chance)
    assert not np.isfinite(found.variance) and any(part in found.note for part in reason.split("|"))


def test_the_bound_over_twenty_times():
    """With independent covariates, it is the product of E 1/g over the times."""
    variables = {
        "for t in 1..20": {"L[t]": "normal(0, 1)", "A[t]": "bernoulli(expit(0.3 * L[t]))"},
        "Y": "normal(0, 1)",
    }

    def influence(data):
        return data["Y"] * math.prod(data[f"A{t}"] / special.expit(0.3 * data[f"L{t}"]) for t in range(1, 21))

    found = efficiency_bound(process_of(variables, {"treatment": "A[1..20]", "outcome": "Y"}), influence, True, 1)
    assert abs(found.variance - (1 + math.exp(0.045)) ** 20) < 4 * found.error < 0.2 * found.variance


@pytest.mark.parametrize(
    ("effect", "truth"),
    [("(a > 0.3)", stats.norm.sf(0.3, 0.5, 0.5)), ("abs(a)", stats.foldnorm(1, scale=0.5).mean())],
)
def test_a_continuous_regime_is_averaged_without_bias(effect, truth):
    variables = {"x": "normal(0, 1)", "a": "normal(0.5*x, 1)", "y": f"normal(2*{effect}, 0.05)"}
    keys = {"regimes": {"s": "normal(0.5, 0.5)"}, "estimands": "mean(s)", "estimators": ["gcomp", "aipw"]}
    spec = study(variables, 200, 40, analysis={"outcome": f"I({effect})"}, decomposition={"size": 1024}, **keys)
    found = run(spec).replicates
    for _, part in found.groupby("estimator"):
        assert_within(part.estimate, 2 * truth)
        assert_within(part.linear_term, 0)
    assert_same_rows(found[found.replicate == 1], run(spec | {"replicates": 1}).replicates)


def test_rounding_error_in_an_argument_is_forgiven():
    variables = {"p": "0.9 + 0 * uniform(0, 1)", "k": "categorical(p, 0.1, 1 - p - 0.1)", "b": "bernoulli(1 - p - 0.1)"}
    variables |= {"c": "binomial(0.1 * 3 * 10, 1 - 0.9 - 0.1)", "y": "k^2 + b + c + sqrt(1 - 0.9 - 0.1)"}
    assert mean_of(variables)[0] == pytest.approx(0.1)


@pytest.mark.parametrize(("comparison", "at_zero"), [(">", 0), (">=", 1)])
def test_a_threshold_on_a_draw_without_spread(comparison, at_zero):
    found = mean_of({"x": "bernoulli(0.5)", "y": f"normal(0, x) {comparison} 0"})
    assert found == (pytest.approx(0.25 + at_zero / 2), 0)


def test_covariates_that_cause_nothing_are_made_when_a_model_reads_them():
    def terms(count):
        variables = {"x": "normal(0, 1)", f"Z[1..{count}]": "normal(x, 1)", "a": "bernoulli(expit(x))", "y": "x + a"}
        return rows(variables, analysis={"outcome": "a + Z1", "propensity": "Z2"}, estimators="aipw")

    few, many = terms(2), terms(50)
    assert list(many.estimate) == pytest.approx(list(few.estimate))
    assert (abs(many.remainder - few.remainder) < 5 * np.hypot(many.reference_error, few.reference_error)).all()
    assert many.reference_error.max() < 0.01 < many.remainder.abs().min()


@pytest.mark.parametrize(
    "function", [lambda u, x: stats.rankdata(x) / x.size, lambda u, x: x - x.mean(axis=-1, keepdims=True) + u]
)
def test_a_distribution_that_looks_at_other_rows_is_refused(function):
    st.distribution(function, name="across")
    with pytest.raises(st.InputError, match="depends on other rows"):
        process_of({"x": "normal(0, 1)", "y": "across(x)"})


def test_far_poisson_counts_equal_scipys():
    rng = np.random.default_rng(0)
    uniforms, means = special.ndtr(2 * rng.normal(size=2000).clip(-3, 3)), 10 ** rng.uniform(1.5, 5.5, 2000)
    gaps = counts.poisson(uniforms, means) - stats.poisson.ppf(uniforms, means)
    assert not gaps[means < 1e5].any() and abs(gaps).max() <= 1
