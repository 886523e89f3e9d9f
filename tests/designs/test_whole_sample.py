"""Selection, sample statistics, shared draws, clusters and allocation, against pandas, SciPy and formulas."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROLES, assert_same_rows, assert_within, run, study
from scipy import special, stats

import simstudy_tmle as st
from simstudy_tmle.process.sampling import draw

COVARIATES = {"g": "categorical(1, 2, 3)", "h": "bernoulli(0.4)", "x": "normal(g, 1)", "k": "poisson(2)"}


def spec_of(variables, n=200, replicates=3, keep=None, **keys):
    spec = study(variables, n, replicates, **({"estimators": "naive"} | keys))
    spec["dgp"] |= {"keep": keep} if keep else {}
    return spec


def described(variables, n=200, **keys):
    return spec_of(variables, n, roles={}, estimands=f"mean({next(iter(variables))})", estimators="plugin", **keys)


def drawn(variables, n, replicates):
    """Columns with the axes (replicate, row)."""
    data = draw(st.load(described(variables, n)).cells[0].process, 1, n, range(1, replicates + 1))
    return {name: values[:, 0] for name, values in data.columns.items()}


def truths(variables, estimands, **keys):
    summary = run(spec_of(variables, estimands=estimands, decomposition=False, **keys)).summary()
    return list(summary.truth), list(summary.truth_error)


@pytest.mark.parametrize(("by", "keys"), [("", []), (", by=g", ["g"]), (", by=[g, h]", ["g", "h"])])
def test_statistics_equal_pandas(by, keys):
    calls = {
        "m": "sample_mean(x",
        "s": "sample_sd(x",
        "q": "sample_quantile(x, 0.3",
        "z": "standardize(x",
        "r": "rank(k",
    }
    frame = st.sample(described(COVARIATES | {name: f"{text}{by})" for name, text in calls.items()}), replicate=2)
    groups = frame.groupby(keys or np.zeros(len(frame)))
    mean, sd = groups.x.transform("mean"), groups.x.transform("std")
    expected = [mean, sd, groups.x.transform("quantile", 0.3), (frame.x - mean) / sd, groups.k.rank(pct=True)]
    assert frame[list(calls)].to_numpy() == pytest.approx(np.array(expected).T)


def test_statistics_take_their_limits_and_an_intervention_leaves_them():
    variables = {"g": "bernoulli(0.5)", "x": "normal(1 + g, 1)", "a": "bernoulli(0.5)", "m": "normal(2*a, 1)"}
    effects = {
        "standardize(m)": 2 / np.sqrt(2),
        "rank(m)": stats.norm.cdf(2 / np.sqrt(2)) - 0.5,
        "a * sample_quantile(x, 0.9, by=g)": 1.5 + stats.norm.ppf(0.9),
        "a * g * sample_mean(x, by=g)": 1.0,
    }
    for outcome, truth in effects.items():
        found = run(spec_of(variables | {"y": outcome}, 1000, 30, estimands=["ate", "ate(over=sample)"])).replicates
        limit = found[found.estimand == "ate"].iloc[0]
        assert abs(limit.truth - truth) < 5 * limit.truth_error + 1e-12 < 5e-3
        assert_within(found.truth[found.estimand != "ate"], truth)
        assert found.efficient_sd.isna().all() and found.linear_term.isna().all()


def test_a_statistic_within_clusters_keeps_their_size_in_the_limit():
    variables = {"site": "clusters(n / 4)", "x": "normal(0, 1)", "a": "bernoulli(0.5)"}
    [truth], [error] = truths(variables | {"y": "a * sample_mean(x, by=site)^2"}, "ate", n=4000)
    assert abs(truth - 1 / 4) < 4 * error < 0.01


def test_a_statistic_with_no_limit_needs_the_samples_own_truth():
    variables = {"x": "normal(0, 1)", "a": "bernoulli(0.5)", "y": "a * sample_quantile(x, 1)"}
    with pytest.raises(st.StudyError, match=r"no finite limit.*over=sample"):
        truths(variables, "ate")
    for over in ("sample", "covariates"):
        spec = spec_of(variables, estimands=f"ate(over={over})")
        assert run(spec).replicates.truth[1] == pytest.approx(st.sample(spec, replicate=2).x.max())


def test_clusters_and_their_shared_draws():
    variables = {
        "site": "clusters(7)",
        "other": "clusters(5, weights=gamma(4, 1))",
        "u": "shared(normal(0, 2), by=site)",
    }
    data = drawn(variables | {"b": "shared(uniform(0, 1))"}, 1000, 300)
    assert set(np.bincount(data["site"][0].astype(int))[1:]) == {142, 143}
    assert stats.kstest((data["other"] == 2).mean(axis=1), stats.beta(4, 16).cdf).pvalue > 0.001
    effects = pd.Series(data["u"][0]).groupby(data["site"][0])
    assert list(effects.nunique()) == [1] * 7 and effects.first().nunique() == 7
    assert stats.kstest(np.unique(data["u"]), stats.norm(0, 2).cdf).pvalue > 0.001
    assert not np.ptp(data["b"], axis=1).any() and stats.kstest(data["b"][:, 0], "uniform").pvalue > 0.001


def test_allocation_has_fixed_numbers_and_equal_chances():
    variables = {
        "g": "bernoulli(0.5)",
        "site": "clusters(9)",
        "whole": "allocate(0.3)",
        "blocks": "allocate(2/3, block=6)",
    }
    variables |= {"strata": "allocate(0.25 + 0.25*g, by=g)", "both": "allocate(0.5, by=g, block=4)"}
    data = drawn(variables | {"units": "allocate(0.5, by=site > 4, unit=site)"}, 45, 2000)
    assert set(data["whole"].sum(axis=1)) == {13, 14}
    assert (data["blocks"][:, :42].reshape(-1, 6).sum(axis=1) == 4).all()
    assert len(np.unique(data["blocks"][:, :6], axis=0)) == 15
    assert_within(data["blocks"][:, 42:].sum(axis=1) == 3, stats.hypergeom.pmf(3, 6, 4, 3))
    for level, share in enumerate((0.25, 0.5)):
        inside = data["g"] == level
        assert np.abs((data["strata"] * inside).sum(axis=1) - share * inside.sum(axis=1)).max() < 1
        assert np.abs(np.cumsum((2 * data["both"] - 1) * inside, axis=1)).max() == 2
    units = data["units"].reshape(-1, 9, 5)
    assert not np.ptp(units, axis=2).any() and (units[:, :4, 0].sum(axis=1) == 2).all()
    assert set(units[:, 4:, 0].sum(axis=1)) == {2, 3}
    for name, share in {"whole": 0.3, "blocks": 2 / 3, "both": 0.5, "units": 0.5}.items():
        assert_within(data[name][:, 0], share)
        assert_within(data[name][:, -1], share)


def test_keep_gives_the_conditional_law_and_its_truths():
    variables = {"x": "normal(0, 1)", "a": "bernoulli(expit(x - 1))", "y": "normal(a * x + log(x), 1)"}
    spec = spec_of(variables, 500, 60, "x > 1", estimators="aipw", analysis={"outcome": "a + x"})
    assert stats.kstest(st.sample(spec, n=5000).x, stats.truncnorm(1, np.inf).cdf).pvalue > 0.001
    found, law = run(spec).replicates, stats.truncnorm(1, np.inf)
    assert abs(found.truth[0] - law.mean()) < 4 * found.truth_error[0] < 1e-3
    bound = law.var() + law.expect(lambda x: 2 + np.exp(x - 1) + np.exp(1 - x), ub=12)
    assert 500 * found.efficient_sd[0] ** 2 == pytest.approx(bound, rel=0.02)
    assert_within(found.linear_term, 0)
    assert_within(found.interaction, 0)
    assert found.reference_error.max() < 0.1 * found.interaction.std()


def test_keep_may_hold_a_draw_and_the_source_is_before_it():
    variables = {"x": "bernoulli(0.5)", "a": "bernoulli(0.5)", "y": "normal(a * x, 1)"}
    estimands = ["ate", "ate(over=source)", "mean(x)", "variance(x)"]
    found = truths(variables, estimands, keep="bernoulli(0.2 + 0.4*x)", estimators=["naive", "plugin"])
    assert sorted(set(np.round(found[0], 12))) == [0.1875, 0.5, 0.75] and max(found[1]) == 0


def test_keep_on_the_outcome_is_judged_without_intervention():
    """Y(1) = 1 + e among the rows whose own A + e is positive."""
    spec = spec_of({"a": "bernoulli(0.5)", "y": "normal(a, 1)"}, keep="y > 0", estimands="mean(treated)")
    [row, *_] = run(spec | {"estimators": "aipw"}).replicates.itertuples()
    truth = 1 + (stats.norm.pdf(0) + stats.norm.pdf(1)) / (0.5 + stats.norm.cdf(1))
    assert abs(row.truth - truth) < 4 * row.truth_error < 1e-3 and np.isnan(row.linear_term)


def test_a_quantile_of_the_kept_rows():
    [truth], _ = truths({"x": "normal(0, 1)"}, "quantile(x, 0.5)", keep="x > 0", roles={}, estimators="plugin")
    assert truth == pytest.approx(stats.norm.ppf(0.75), abs=1e-4)


def test_other_estimands_are_those_of_the_kept_rows():
    variables = {"x": "categorical(1, 1, 1)", "a": "bernoulli(0.2 + 0.2*x)", "y": "normal(a * x, 1)"}
    found, _ = truths(variables, ["quantile(treated, 0.5)", "ato", "plr"], keep="x > 0", estimators="aipw")
    assert found == pytest.approx([1.5] * 3, abs=1e-6)


def test_truths_of_a_replicates_own_rows():
    variables = {"x": "normal(0, 1)", "e": "normal(0, 1)", "a": "bernoulli(expit(x))", "y": "exp(a * (x + e / 2))"}
    estimands = {"s": "ate(over=sample)", "c": "ate(over=covariates)", "t": "rr(among=a == 1, over=covariates)"}
    spec = spec_of(variables, 1000, roles=ROLES | {"hidden": "e"}, estimands=estimands, estimators="aipw")
    found = run(spec).replicates.query("replicate == 2").set_index("estimand")
    frame = st.sample(spec | {"roles": ROLES}, replicate=2)
    assert found.truth["s"] == pytest.approx(np.exp(frame.x + frame.e / 2).mean() - 1)
    means = np.exp(frame.x + 1 / 8)
    assert list(found.truth[["c", "t"]]) == pytest.approx([means.mean() - 1, means[frame.a == 1].mean()], rel=0.01)
    assert found.truth_error["s"] == 0 < found.truth_error["c"] and found.estimate["s"] == found.estimate["c"]


def test_truths_and_oracle_are_conditional_on_shared_draws():
    variables = {"b": "shared(normal(0, 1))", "x": "normal(0, 1)", "a": "bernoulli(0.5)"}
    variables["y"] = "bernoulli(pnorm(x + a * (b + shared(uniform(0, 0)))))"
    spec = spec_of(variables, 2000, estimators="gcomp", analysis={"outcome": "oracle"})
    for row in run(spec).replicates.itertuples():
        frame = st.sample(spec, replicate=row.replicate)
        assert row.truth == pytest.approx(special.ndtr(frame.b[0] / np.sqrt(2)) - 0.5, abs=2e-4)
        assert row.estimate == pytest.approx((special.ndtr(frame.x + frame.b) - special.ndtr(frame.x)).mean())


def test_the_overlap_effect_is_conditional_on_a_shared_propensity():
    variables = {"x": "bernoulli(0.5)", "g": "0.5 * x + (1 - x) * shared(uniform(0.05, 0.5))", "a": "bernoulli(g)"}
    spec = spec_of(
        variables | {"y": "normal(a * x, 1)"}, estimands="ato", estimators="aipw", analysis={"propensity": "x"}
    )
    hidden = run(spec | {"roles": ROLES | {"hidden": "g"}}).replicates
    for row in hidden.itertuples():
        g = st.sample(spec, replicate=row.replicate).g.min()
        assert row.truth == pytest.approx(0.25 / (0.25 + g * (1 - g)))


def test_a_replicate_with_no_truth_fails():
    variables = {"a": "allocate(0.5)", "y": "bernoulli(0.1)"}
    found = run(
        spec_of(variables, 10, 30, estimands="ate(among=a == 1, over=sample) / mean(control, over=sample)")
    ).replicates
    assert found.truth.isna().any() and (found.status[found.truth.isna()] == "failed").all()


def test_no_row_depends_on_its_block():
    variables = {
        "x": "normal(0, 1)",
        "site": "clusters(6, weights=gamma(9, 1))",
        "z": "rank(x, by=site) + standardize(x)",
    }
    variables |= {"a": "allocate(0.5, by=x > 0, block=4)", "y": "abs(z + a * shared(normal(0, 1)) + normal(0, 1))"}
    spec = spec_of(variables, 60, 5, "bernoulli(expit(x - 2))", estimands=["ate(over=sample)", "ate(over=covariates)"])
    results = run(spec)
    alone = st.replay(results, 4)
    assert_same_rows(results.replicates.query("replicate == 4")[["estimate", "truth"]], alone[["estimate", "truth"]])
    means = st.sample(spec, replicate=4).groupby("a").y.mean()
    assert alone.estimate[0] == pytest.approx(means[1] - means[0])


@pytest.mark.parametrize(
    ("last", "keep", "cause"),
    [
        ("x", "x > 6", "almost no row"),
        ("x", "expit(x)", "write bernoulli"),
        ("x", "0.5", "takes a condition"),
        ("x", "site == 1", "keep cannot depend on clusters"),
        ("shared(normal(x, 1), by=site)", None, "differs"),
        ("shared(x)", None, "takes a draw"),
        ("clusters(rank(x))", None, "fixed number"),
        ("clusters(500)", None, "500 clusters need"),
        ("clusters(5, weights=normal(0, 1))", None, "cannot be negative"),
        ("allocate(expit(x))", None, "same within each stratum"),
        ("allocate(0.5, by=x > 0, unit=site)", None, "differs within one"),
        ("allocate(1.5)", None, "between 0 and 1"),
        ("allocate(0.5, block=1e6)", None, "limit of 1,000"),
        ("rank(x, by=3)", None, "take variables"),
        ("scale(x)", None, "standardize"),
        ("fitted(x ~ site)", None, "needs a data file"),
    ],
)
def test_mistakes(last, keep, cause):
    with pytest.raises(st.StudyError, match=cause):
        st.load(described({"x": "normal(0, 1)", "site": "clusters(4)", "last": last}, keep=keep))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "roles", "ignoring"),
    [
        (
            {"s": "categorical(1, 1, 1, 1)", "a": "allocate(0.5, by=s, block=4)", "y": "normal(a + s, 1)"},
            {"strata": "s"},
            (0.98, 1),
        ),
        (
            {"s": "clusters(20)", "a": "allocate(0.5, unit=s)", "y": "normal(a + shared(normal(0, 0.5), by=s), 1)"},
            {"cluster": "s"},
            (0, 0.7),
        ),
    ],
)
def test_trials_cover_only_if_the_design_is_heeded(variables, roles, ignoring):
    estimators = {"heeded": "naive", "ignored": {"method": "naive", "design": "ignore"}}
    heeded, ignored = (
        run(spec_of(variables, 600, 20_000, roles=ROLES | roles, estimators=estimators)).summary().coverage
    )
    assert 0.94 <= heeded <= 0.96 and ignoring[0] < ignored <= ignoring[1]
