"""Regression, matching, stratification and adjusted weights, on what the reference cases leave out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import BINARY, POINT, assert_same_rows, estimate, rows, run, slow_but, study
from scipy import stats

import simstudy_tmle as st


def propensity(frame):
    return smf.logit("a ~ x1 + x2", frame).fit(disp=0, tol=1e-12).predict()


def matched_by_brute_force(points, a, y, arms, count):
    pairs = []
    for i in np.flatnonzero(np.isin(a, arms)):
        distances = np.where(a != a[i], np.linalg.norm(points - points[i], axis=1), np.inf)
        last = np.sort(distances)[min(count, (a != a[i]).sum()) - 1]
        matches = np.flatnonzero(distances <= last + 1e-9)
        pairs += [(i, j, 1 / len(matches), (2 * a[i] - 1) * (y[i] - y[j])) for j in matches]
    pairs = pd.DataFrame(pairs, columns=["row", "match", "share", "gap"])
    effects, used = (pairs.share * pairs.gap).groupby(pairs.row).sum(), pairs.groupby("match").share
    noise = pairs.share @ (pairs.gap - effects.mean()) ** 2 / (2 * len(effects))
    reuse = used.sum() ** 2 - used.apply(lambda s: s @ s) + 2 * used.sum() * (len(arms) == 2)
    return effects.mean(), np.sqrt(((effects - effects.mean()) ** 2).sum() + noise * reuse.sum()) / len(effects)


@pytest.mark.parametrize("seed", range(8))
def test_matching_equals_brute_force_with_many_ties_and_few_controls(seed):
    generator = np.random.default_rng(seed)
    n, count = generator.integers(15, 80), int(generator.integers(1, 9))
    x = generator.integers(0, generator.choice([2, 4, 50]), (n, 2)) * [1.0, 1e3]
    frame = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "a": np.arange(n) % 4 > 0, "y": generator.normal(1e6, 1, n)})
    a = frame.a.to_numpy(dtype=int)
    known = {"known": "expit(x1 / 10 - x2 / 2e4)"}
    spaces = {
        "propensity": (known, (x[:, :1] / 10 - x[:, 1:] / 2e4)),
        "mahalanobis": ("x1 + x2", x @ np.linalg.cholesky(np.linalg.inv(np.cov(x.T)))),
    }
    for distance, (model, points) in spaces.items():
        settings = {"distance": distance, "neighbours": count, "propensity": model}
        found = estimate(frame, estimands=["ate", "att", "atc"], estimators={"matching": settings})
        expected = [matched_by_brute_force(points, a, frame.y.to_numpy(), arms, count) for arms in ([0, 1], [1], [0])]
        assert found[["estimate", "se"]].to_numpy() == pytest.approx(np.array(expected), abs=1e-7)


@pytest.mark.parametrize(
    ("estimator", "estimand", "status", "message"),
    [
        ({"method": "matching", "caliper": 1e-9}, "att", "failed", "no row has a match within the caliper"),
        ({"method": "matching", "caliper": 0.01}, "ate", "warning", "no match within the caliper"),
        ({"method": "matching", "replace": False}, "att", "warning", "controls have run out"),
        ({"method": "stratification", "subclasses": 30}, "ate", "warning", "a subclass has only one arm"),
        ({"method": "ipw", "balance": "entropy", "propensity": "apart"}, "att", "failed", "balance cannot be reached"),
        ({"method": "ipw", "balance": "cbps", "propensity": "apart"}, "ate", "failed", "balance cannot be reached"),
        ({"method": "regression", "outcome": "copy + a"}, "ate", "failed", "repeats others"),
        ({"method": "regression", "outcome": "a + copy"}, "ate", "failed", "repeats others"),
        ({"method": "ipw", "trim": 0.499}, "ate", "failed", "trim leaves no row"),
    ],
)
def test_trouble_is_named(estimator, estimand, status, message):
    frame = st.sample(study(POINT | {"a": "bernoulli(expit(0.5 + x2))"}, n=100))
    frame.insert(0, "apart", frame.a + frame.x2 / 100)
    frame.insert(0, "copy", 2 * frame.a)
    roles = {"treatment": "a", "outcome": "y", "covariates": ["x1", "x2"]}
    [row] = estimate(frame, roles=roles, estimands=estimand, estimators={"it": estimator}).itertuples()
    assert row.status == status and message in row.message


def test_the_standard_error_of_stratification():
    frame = st.sample(study(n=400))
    cells = frame.groupby([pd.qcut(propensity(frame), 5), "a"], observed=True).y
    [row] = estimate(frame, estimators="stratification").itertuples()
    assert row.se == pytest.approx(np.sqrt((cells.var() / cells.size()).sum()) / 5)


def test_truncate_caps_both_arms_weights_together_and_trim_drops_rows():
    frame = st.sample(study(POINT | {"a": "bernoulli(expit(2*x2))"}))
    g, a, y = propensity(frame), frame.a, frame.y
    weights, kept = np.where(a == 1, 1 / g, 1 / (1 - g)), (g >= 0.1) & (g <= 0.9)
    capped = np.minimum(weights, np.quantile(weights, 0.9))
    estimators = {
        "capped": {"method": "ipw", "truncate": 0.9},
        "trimmed": {"method": "ipw", "trim": 0.1},
        "regression": {"outcome": "a", "weighted": True, "trim": 0.1},
    }
    hajek = np.average(y, weights=weights * kept * a) - np.average(y, weights=weights * kept * (1 - a))
    expected = [((2 * a - 1) * capped * y).mean(), ((2 * a - 1) * weights * y)[kept].mean(), hajek]
    assert list(estimate(frame, estimators=estimators, analysis={"clip": 0}).estimate) == pytest.approx(expected)


def test_only_the_chosen_model_is_cross_fitted():
    frame = st.sample(study(analysis={"folds": 2}))
    g, q = propensity(frame), {}
    for arm in (0, 1):
        fits = [smf.ols("y ~ a + x1 + x2", frame[frame.fold != k]).fit().predict(frame.assign(a=arm)) for k in (0, 1)]
        q[arm] = np.where(frame.fold == 0, *fits)
    score = q[1] - q[0] + frame.a * (frame.y - q[1]) / g - (1 - frame.a) * (frame.y - q[0]) / (1 - g)
    assert estimate(frame, analysis={"folds": "fold", "cross_fit": "outcome"}).estimate[0] == pytest.approx(
        score.mean()
    )


@pytest.mark.parametrize("se", ["model", "hc0", "hc1", "hc2", "hc3"])
def test_gcomp_with_the_covariates_held_fixed(se):
    frame = st.sample(study(n=60))
    keys = {"estimators": ["gcomp", "regression"], "analysis": {"se": se, "interval": "t"}}
    found = estimate(frame, **keys)[["estimate", "se", "ci_lower", "interval_df"]]
    assert_same_rows(found[:1], found[1:])
    if se in ("model", "hc0"):
        binary = st.sample(study(BINARY))
        fit = smf.logit("y ~ a + x1 + x2", binary).fit(disp=0, cov_type={"model": "nonrobust", "hc0": "HC0"}[se])
        margins = fit.get_margeff(dummy=True)
        [row] = estimate(binary, estimators="gcomp", analysis={"se": se}).itertuples()
        assert [row.estimate, row.se] == pytest.approx([margins.margeff[0], margins.margeff_se[0]], rel=1e-6)


def test_the_coefficient_of_a_factor_is_the_contrast_of_the_estimands_levels():
    frame = st.sample(study(POINT | {"a": "categorical(1, 1, 1)"}))
    [row] = estimate(frame, regimes={"two": 2}, estimands="ate(two, treated)", estimators="regression").itertuples()
    test = smf.ols("y ~ C(a) + x1 + x2", frame).fit(cov_type="HC2").t_test([0, -1, 1, 0, 0])
    assert [row.estimate, row.se] == pytest.approx([test.effect[0], test.sd[0, 0]])


def test_t_and_percentile_intervals():
    frame = st.sample(study(n=2000))
    estimators = {"t": {"method": "naive", "interval": "t"}, "naive": {"se": "bootstrap", "interval": "percentile"}}
    t, percentile = estimate(frame, estimators=estimators, analysis={"resamples": 2000}).itertuples()
    assert t.ci_upper - t.estimate == pytest.approx(stats.t.ppf(0.975, 1999) * t.se) and t.interval_df == 1999
    # A 2.5% quantile of 2000 normal values has a standard error of 0.06 SDs.
    assert [percentile.ci_lower, percentile.ci_upper] == pytest.approx([t.ci_lower, t.ci_upper], abs=0.25 * t.se)
    assert percentile.ci_upper - percentile.estimate != pytest.approx(percentile.estimate - percentile.ci_lower)
    with pytest.raises(st.StudyError, match="needs se: bootstrap"):
        estimate(frame, analysis={"interval": "percentile"})


DOSE = {"x1": "bernoulli(0.5)", "x2": "normal(0, 1)", "a": "normal(0.5*x2, 1)", "y": "normal(a + x2^2, 1)"}
WITH_Z = {"x2": "normal(0, 1)", "z": "bernoulli(expit(x2 / 2))", "a": "bernoulli(expit(3*z - 1.5 + x2 / 2))"}
WITH_Z["y"] = "normal(a*x2 + x2^2, 1)"
SANDWICHES = {
    "entropy": (POINT, {}, "ate", {"method": "ipw", "balance": "entropy"}),
    "entropy in a subgroup": (POINT, {}, "ate(among=x2 > -1)", {"method": "aipw", "balance": "entropy"}),
    "cbps": (POINT, {}, "ate", {"method": "ipw", "balance": "cbps", "propensity": "x2"}),
    "cbps in the treated": (POINT, {}, "att", {"method": "tmle", "balance": "cbps", "fluctuation": "linear"}),
    "a mixed subgroup": (POINT, {}, "ate(among=a == 1 or x2 > 0)", {"method": "aipw", "normalize": True}),
    "overlap": (POINT, {}, "ato", {"method": "gcomp", "outcome": "a*x2", "folds": "fold"}),
    "partially linear": (DOSE, {}, "plr", {"method": "aipw", "folds": "fold"}),
    "a dose shifted": (DOSE, {}, "mean(shift)", {"method": "ipw"}),
    "a dose shifted, cross-fitted": (DOSE, {}, "mean(shift)", {"method": "aipw", "folds": "fold"}),
    "a binary shift": (POINT, {}, "mean(shift)", {"method": "ipw", "normalize": True}),
    "an instrument": (WITH_Z, {"instrument": "z"}, "late", {"method": "aipw", "outcome": 1, "propensity": 1}),
    "transport": (WITH_Z, {"participation": "z"}, "att", {"method": "ipw", "propensity": 1}),
}


@pytest.mark.parametrize("name", slow_but(SANDWICHES, "entropy", "cbps", "overlap", "an instrument"))
def test_each_sandwich_is_the_infinitesimal_jackknife(name):
    variables, roles, estimand, settings = SANDWICHES[name]
    roles, n, copies = {"treatment": "a", "outcome": "y"} | roles, 50, 200
    frame = st.sample(study(variables, n, roles=roles, estimands=estimand.replace("shift", "observed")))
    frame = frame.assign(fold=np.arange(n) % 3) if "folds" in settings else frame
    regimes = {"shift": "natural + 0.05" if variables is DOSE else "ifelse(x2 > 0, 1, natural)"}
    keys = {"roles": roles, "estimands": estimand, "regimes": regimes, "analysis": {"clip": 0}}
    keys["estimators"] = {"it": settings | {"se": "sandwich"}}
    whole, many = estimate(frame, **keys), pd.concat([frame] * copies, ignore_index=True)
    changes = [whole.estimate[0] - estimate(many.drop(row), **keys).estimate[0] for row in range(n)]
    assert whole.se[0] == pytest.approx(copies * np.linalg.norm(changes), rel=0.005)


def test_rows_do_not_depend_on_the_block():
    estimators = {
        "regression": {"weighted": True, "truncate": 0.9},
        "matching": {},
        "stratification": {},
        "entropy": {"method": "ipw", "balance": "entropy"},
        "drtmle": {"folds": 2},
        "aipw": {},
    }
    keys = {"estimators": estimators, "estimands": ["ate", "quantile(treated, 0.3)", "ato", "plr"]}
    alone, among = rows(replicates=1, **keys), rows(replicates=5, **keys)
    assert_same_rows(alone, among[among.replicate == 1])


@pytest.mark.slow
def test_regression_keeps_its_level_in_a_small_trial_where_the_sandwich_does_not():
    variables = {"X[1..4]": "normal(0, 1)", "a": "bernoulli(0.5)", "y": "normal(sum(X[1..4]), 1)"}
    summary = run(study(variables, 40, 10_000, estimators=["regression", "gcomp"], decomposition=False)).summary()
    assert abs(summary.power[0] - 0.05) < 3 * summary.power_mcse[0] and summary.power[1] > 0.075


@pytest.mark.parametrize("setting", [{"balance": "entropy"}, {"trim": 0.1}])
def test_a_setting_for_arms_skips_the_estimands_of_a_rule(setting):
    estimands = ["ate", "mean(rule)", "quantile(rule, 0.5)"]
    loaded = st.load(study(regimes={"rule": "x2 > 0"}, estimands=estimands, estimators={"ipw": setting}))
    assert [analysis.estimand.label for analysis in loaded.cells[0].analyses] == ["ate"]
    assert sum("needs the arms of one binary treatment" in notice for notice in loaded.notices) == 2
