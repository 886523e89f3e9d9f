"""Plain estimands, and empirical against efficient influence."""

import numpy as np
import pandas as pd
import pytest
from helpers import estimate, rows, run, study
from scipy import stats

import simstudy_tmle as st

NORMAL = {"x": "normal(0, 1)"}
STATISTICS = {
    "mean(x)": (np.mean, lambda x: x),
    "variance(x)": (np.var, lambda x: x**2 - 1),
    "quantile(x, 0.5)": (np.median, lambda x: (0.5 - (x <= 0)) / stats.norm.pdf(0)),
    "quantile(x, 0.9)": (
        lambda x: np.quantile(x, 0.9),
        lambda x: (0.9 - (x <= stats.norm.ppf(0.9))) / stats.norm.pdf(stats.norm.ppf(0.9)),
    ),
}


def plain(estimands, n, replicates, variables=NORMAL, **keys):
    return study(variables, n, replicates, {}, estimands=estimands, **keys)


@pytest.mark.parametrize("n", [2, 3, 10, 11])
@pytest.mark.parametrize("estimand", STATISTICS)
def test_closed_forms_equal_leaving_each_row_out(estimand, n):
    spec, (statistic, efficient) = plain(estimand, n, 2, empirical_influence=True), STATISTICS[estimand]
    for row in run(spec).replicates.itertuples():
        x = st.sample(spec, replicate=row.replicate).x.to_numpy()
        gaps = (n - 1) * (statistic(x) - np.array([statistic(np.delete(x, j)) for j in range(n)])) - efficient(x)
        assert row.estimate == pytest.approx(statistic(x))
        assert row.linear_term == pytest.approx(efficient(x).mean())
        assert row.influence_rmse == pytest.approx(np.sqrt(np.mean(gaps**2)))
        assert np.abs(gaps - row.influence_gap).min() < 1e-12


def test_the_gap_vanishes_for_the_mean_and_not_for_the_median():
    results = run(plain(["mean(x)", "quantile(x, 0.5)"], [100, 2500], 400, empirical_influence=True))
    summary, means = results.summary().set_index(["estimand", "n"]), results.replicates.query("estimand == 'mean(x)'")
    assert list(means.influence_gap) == pytest.approx(list(-means.estimate), abs=1e-14)
    assert list(summary.influence_gap_sd["mean(x)"]) == pytest.approx([0.1, 0.02], rel=4 / np.sqrt(800))
    assert summary.influence_gap_sd["quantile(x, 0.5)"].min() > 0.8
    assert ((summary.coverage - 0.95).abs() < 4 * np.sqrt(0.95 * 0.05 / 400)).all()


def test_the_terms_of_the_variance_and_of_a_quantile():
    spec = plain(["variance(x)", "quantile(x, 0.9)"], 200, 1)
    x, (variance, quantile) = st.sample(spec).x, run(spec).replicates.itertuples()
    assert [variance.interaction, variance.remainder] == pytest.approx([-2 * x.mean() ** 2, x.mean() ** 2])
    sparsity = quantile.se / np.sqrt(0.09 / 200)
    assert quantile.remainder == pytest.approx(
        quantile.estimate - quantile.truth + (0.9 - stats.norm.cdf(quantile.estimate)) * sparsity
    )


def test_truths_of_a_variable_with_no_closed_form():
    variables = {"z": "normal(0, 1)", "x": "exp(0.3*z + normal(0, 0.4))"}
    found, law = (
        run(plain(["mean(x)", "variance(x)", "quantile(x, 0.8)"], 100, 1, variables)).replicates,
        stats.lognorm(0.5),
    )
    assert (np.abs(found.truth - [law.mean(), law.var(), law.ppf(0.8)]) <= 5 * found.truth_error + 1e-9).all()
    assert found.efficient_sd[2] == pytest.approx(0.04 / law.pdf(law.ppf(0.8)), rel=0.01)


@pytest.mark.parametrize(
    ("variable", "estimand", "keys", "message"),
    [
        ("poisson(3)", "quantile(x, 0.5)", {}, "'x' is discrete"),
        ("round(normal(0, 30))", "quantile(x, 0.9)", {}, "'x' is discrete"),
        ("student_t(1.5)", "variance(x)", {}, "may be infinite"),
        ("normal(0, 1)", "quantile(x, 0.5)", {"analysis": {"se": "jackknife"}}, "inconsistent"),
        ("normal(0, 1)", "mean(x)", {"estimators": "tmle"}, "needs the method plugin"),
    ],
)
def test_refusals(variable, estimand, keys, message):
    with pytest.raises(st.StudyError, match=message):
        run(plain(estimand, 50, 1, {"x": variable}, **keys))


def test_causal_leave_one_out_equals_refitting():
    keys = {"estimators": "tmle", "analysis": {"outcome": "a*x2 + x1", "folds": 2}}
    spec = study(n=60, replicates=1, empirical_influence=True, **keys)
    frame, [row] = st.sample(spec), run(spec).replicates.itertuples()
    keys["analysis"]["folds"] = "fold"
    empirical = 59 * (row.estimate - np.array([estimate(frame.drop(j), **keys).estimate[0] for j in range(60)]))
    g, residual = 1 / (1 + np.exp(0.2 - 0.8 * frame.x1 - 0.6 * frame.x2)), frame.eval("y - (2*a + x1 + x2 + a*x2)")
    efficient = frame.x2 + (frame.a / g - (1 - frame.a) / (1 - g)) * residual
    assert row.influence_rmse == pytest.approx(np.sqrt(np.mean((empirical - efficient) ** 2)))


def test_tmles_empirical_influence_nears_the_efficient_one():
    found = rows(
        n=[50, 500], replicates=4, estimators="tmle", analysis={"outcome": "a*x2 + x1"}, empirical_influence=True
    )
    small, large = found.groupby("n").influence_rmse.mean()
    assert large < small / 2


def test_gateaux_derivatives_of_the_mean_and_the_variance():
    x, points = np.random.default_rng(0).gamma(2, size=50), np.array([-1.0, 0.5, 7])
    assert st.gateaux(lambda data, w: w @ data, x, points) == pytest.approx(points - x.mean(), abs=1e-7)
    variance = st.gateaux(lambda data, w: w @ (data - w @ data) ** 2, pd.Series(x), points)
    assert variance == pytest.approx((points - x.mean()) ** 2 - x.var(), abs=1e-7)
    assert st.leave_one_out(lambda data, w: w @ data, x) == pytest.approx(x - x.mean(), abs=1e-12)


def test_the_gateaux_derivative_of_the_ate_on_a_discrete_law():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, [3, 2, 2], (80, 3)), columns=["w", "a", "y"])

    def ate(data, weights):
        cell = 2 * data.w + data.a
        means = (np.bincount(cell, weights * data.y) / np.bincount(cell, weights)).reshape(3, 2)
        return np.bincount(data.w, weights) @ (means[:, 1] - means[:, 0])

    means, g = frame.groupby(["w", "a"]).y.mean().unstack().to_numpy(), frame.groupby("w").a.transform("mean")
    effect = (means[:, 1] - means[:, 0])[frame.w]
    efficient = effect - effect.mean() + (frame.a / g - (1 - frame.a) / (1 - g)) * (frame.y - means[frame.w, frame.a])
    assert st.gateaux(ate, frame) == pytest.approx(efficient.to_numpy(), abs=1e-7)
