"""Sharper measures, the tripwire, runs until a precision, and sample sizes."""

import numpy as np
import pandas as pd
import pytest
from helpers import BINARY, POINT, assert_same_rows, rows, run, study
from reporting.synthetic import make_results, make_rows
from scipy.stats import norm, t

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.reporting.report.page import report_html
from simstudy_tmle.reporting.tables.render import render

TRIAL = {"a": "bernoulli(0.5)", "y": "normal(effect*a, 1)"}
RIGHT = {"outcome": "a*x2 + x1"}


def trial(effect=0.5, **keys):
    return study(TRIAL, 100, parameters={"effect": effect}, estimators="naive", decomposition=False) | keys


def test_sharp_measures_find_known_values_with_honest_errors():
    found = make_rows({"n": [400], "run": range(400)}, ["right"], replicates=100)
    found["efficient_sd_error"] = 0.0
    summary = make_results(found).summary()
    truths = {"bias": 1 / 400, "rmse": np.sqrt(4 / 400 + (9 + 2) / 400**2)}
    for name, truth in truths.items():
        shown = summary.dropna(subset=f"{name}_sharp")
        assert len(shown) > 350 and (shown[f"{name}_mcse"] / shown[f"{name}_sharp_mcse"]).median() > 4
        assert 0.92 < (abs(shown[f"{name}_sharp"] - truth) < 1.96 * shown[f"{name}_sharp_mcse"]).mean() < 0.99


def test_sharp_measures_are_withheld_after_a_failure_or_with_few_replicates():
    found = make_rows(replicates=100)
    found.loc[0, "estimate"] = np.nan
    assert list(make_results(found).summary().bias_sharp.isna()) == [True, False, False, False]
    assert make_results(make_rows(replicates=30)).summary().bias_sharp.isna().all()


def test_the_held_out_term_is_the_untargeted_interaction_of_each_estimator():
    analysis = {"folds": 2, "outcome": "ridge"}
    both = rows(estimators=["aipw", "tmle"], analysis=analysis).set_index("estimator")
    assert list(both.held_out_term["aipw"]) == pytest.approx(list(both.interaction["aipw"]), abs=1e-12)
    assert list(rows(estimators="tmle", analysis=analysis).held_out_term) == pytest.approx(
        list(both.interaction["aipw"])
    )
    assert rows().held_out_term.isna().all()


def test_control_variates_save_most_of_the_replicates():
    summary = run(study(POINT, 1000, 200, estimators=["aipw", "tmle"], analysis=RIGHT | {"folds": 5})).summary()
    assert ((summary.bias_mcse / summary.bias_sharp_mcse) ** 2 > 20).all()


@pytest.mark.slow
@pytest.mark.parametrize("folds", [1, 2])
@pytest.mark.parametrize("variables", [POINT, BINARY, *(POINT | {"a": f"bernoulli(expit({g}*x2))"} for g in (1.2, 2))])
def test_small_runs_hold_the_answer_of_a_huge_one(variables, folds):
    found = rows(variables, 300, 30_000, estimators=["aipw", "tmle"], analysis=RIGHT | {"folds": folds})
    whole = st.summarize(found).set_index("estimator")
    small = st.summarize(found.assign(run=(found.replicate - 1) // 100), by=["n", "run"])
    for name in ("bias", "rmse"):
        answer = small.estimator.map(whole[f"{name}_sharp"].fillna(whole[name]))
        misses = (abs(small[f"{name}_sharp"] - answer) > 1.96 * small[f"{name}_sharp_mcse"]).sum()
        shown = small[f"{name}_sharp"].count()
        assert misses <= 0.08 * shown + 2 * np.sqrt(0.08 * shown)


def test_a_linear_term_that_is_off_centre_is_called_out():
    found = make_rows()
    assert not make_results(found).warnings()
    found.loc[found.n == 400, "linear_term"] += 0.15
    results = make_results(found)
    for text in (results.warnings()[0], render(results), results.explain(), report_html(results)):
        assert "suspect" in text


@pytest.mark.parametrize("replicates", [3, 10, 40])
def test_a_skewed_linear_term_is_no_alarm(replicates):
    found = make_rows({"n": [100], "run": range(1000)}, ["right"], replicates=replicates)
    found["linear_term"] = np.random.default_rng(0).gamma(0.05, 1, len(found)) - 0.05
    assert not make_results(found.assign(efficient_sd=np.sqrt(0.05))).warnings()


def test_a_varying_truth_is_taken_off_row_by_row():
    rng = np.random.default_rng(0)
    errors, truths = rng.normal(0.2, 1, 100), rng.normal(3, 5, 100)
    frame = pd.DataFrame({"estimator": "a", "replicate": range(100), "se": 1.0})
    varying = st.summarize(frame.assign(truth=truths, estimate=truths + errors)).iloc[0]
    fixed = st.summarize(frame.assign(truth=0.0, estimate=errors)).iloc[0]
    for name in ("bias", "sd", "rmse", "coverage", "mad", "due_to_se"):
        assert varying[name] == pytest.approx(fixed[name])
    assert varying.truth == pytest.approx(truths.mean())
    assert varying.power == (abs(truths + errors) > norm.ppf(0.975)).mean()


def test_a_level_is_a_true_label():
    frame = pd.DataFrame({"estimator": "a", "replicate": range(3), "truth": 0, "estimate": [0, 1.8, 3], "se": 1.0})

    def limited(multiple):
        return frame.assign(ci_lower=frame.estimate - multiple, ci_upper=frame.estimate + multiple)

    assert st.summarize(limited(1.96), level=0.9).coverage[0] == pytest.approx(1 / 3)
    assert st.summarize(limited(norm.ppf(0.95))).level[0] == 0.9
    assert st.summarize(frame.assign(interval_df=4)).ci_width[0] == pytest.approx(2 * t.ppf(0.975, 4))
    with pytest.raises(st.InputError, match="level"):
        st.summarize(limited(2.1), level=0.9)


def test_grid_keys_keep_the_names_of_newer_columns():
    names = dict.fromkeys(["null", "bias_sharp", "coverage_cause", "due_to_bias", "held_out_term"], 7)
    results = run(study(replicates=60, parameters=names, grid={"n": 200, **names}))
    expected = run(study(n=200, replicates=60))
    assert (results.summary()[list(names)] == 7).all().all() and results.explain() == expected.explain()
    assert results.summary().bias_sharp_[0] == expected.summary().bias_sharp[0]
    assert results.summary().power[0] == expected.summary().power[0] and "<img" in report_html(results)


def test_tables_and_figures_cope_with_pairs_that_have_no_rows():
    found = make_rows(estimators=["aipw", "tmle"], estimands=["ate", "rr"])
    found = found[~((found.estimator == "tmle") & ((found.estimand == "rr") | (found.n == 100)))]
    page = report_html(make_results(found.assign(extra_rounds=2.0)))
    assert page.count("<img") == 9 and "extra rounds" in page


def test_power_at_the_null_is_called_type_one_error():
    assert "type I error" in render(run(trial(0)), measures="power").splitlines()[2]
    assert run(trial(replicates=20, estimands={"e": {"value": "ate", "null": 9}})).summary().power[0] == 1


def test_each_cell_gets_the_replicates_that_its_precision_needs(tmp_path):
    spec = trial(replicates={"until": {"bias": 0.005, "coverage": 0.01}, "max": 1200}, grid={"n": [50, 200, 1000]})
    results = run(spec, out=tmp_path / "whole")
    counts = list(results.summary().replicates)
    assert counts[0] == 1200 and "stop at the limit" in results.manifest["notices"][0]
    assert counts[1] == pytest.approx(4 / 200 / 0.005**2, rel=0.3) and 475 <= counts[2] < 800
    for share in ("2/3", "1/3"):
        st.run_share(spec, share, tmp_path / "shares", 1)
    assert_same_rows(run(spec, out=tmp_path / "shares").replicates, results.replicates)
    assert verify(archive(results, tmp_path), jobs=1).ok


@pytest.mark.parametrize(
    ("written", "message"),
    [({"until": {"coverag": 0.1}}, "did you mean 'coverage'"), ({"until": {"bias": 0}}, "above 0"), ({}, "a number")],
)
def test_a_wrong_precision_is_refused(written, message):
    with pytest.raises(st.StudyError, match=message):
        st.load(trial(replicates=written))


def test_the_sample_size_of_a_trial_is_the_textbooks():
    spec = trial(grid={"n": 100, "effect": [0.4, 0, 0.001]})
    found = st.sample_size(spec, 0.9, max_n=2000, jobs=1, progress=False)
    assert found.n[0] == pytest.approx(4 * (norm.ppf(0.975) + norm.ppf(0.9)) ** 2 / 0.4**2, rel=0.05)
    assert found.n_lower[0] < found.n[0] < found.n_upper[0] and found.n[1:].isna().all()
    assert "the truth is the null" in found.note[1] and "no n up to 2,000" in found.note[2]


def cluster_trial(count, spread, effect):
    sites = {"s": f"clusters({count})", "u": f"shared(normal(0, {spread}), by=s)", "a": "allocate(0.5, unit=s)"}
    roles = {"treatment": "a", "outcome": "y", "cluster": "s", "hidden": "u"}
    return study(sites | {"y": f"normal({effect}*a + u, 1)"}, 210, roles=roles, estimators="naive")


def test_a_sample_size_is_one_that_the_clusters_allow():
    keys = {"replicates": 1000, "jobs": 1, "progress": False}
    [n] = st.sample_size(cluster_trial("n / 7", 0.3, 0.4), 0.9, **keys).n
    assert n % 7 == 0 and n == pytest.approx(4 * (1 + 7 * 0.3**2) * (1.96 + 1.28) ** 2 / 0.4**2, rel=0.1)
    assert list(st.sample_size(cluster_trial(50, 0.3, 5), 0.9, **keys).n) == [50]


@pytest.mark.slow
def test_the_interval_for_n_holds_where_more_rows_go_into_the_same_clusters():
    from scipy.optimize import brentq
    from scipy.stats import nct

    def power(n, clusters=100):  # of the t test on the clusters' means, with a variance on G - 1 degrees of freedom
        critical = t.ppf(0.975, clusters - 1) * np.sqrt((clusters - 2) / (clusters - 1))
        return nct.sf(critical, clusters - 2, 0.3 / np.sqrt(4 * (0.4**2 / clusters + 1 / n)))

    spec, expected = cluster_trial(100, 0.4, 0.3), brentq(lambda n: power(n) - 0.9, 1, 1e5)
    keys = {"replicates": 1000, "jobs": 1, "progress": False}
    found = pd.concat(st.sample_size(spec | {"seed": seed}, 0.9, **keys) for seed in range(30))
    assert ((found.n_lower <= expected) & (expected <= found.n_upper)).sum() >= 26


def test_a_replay_that_differs_says_so():
    @st.estimator
    def unseeded(data, fits):
        return np.random.default_rng().normal()

    with pytest.warns(UserWarning, match="differs from the stored"):
        st.replay(run(study(estimators="unseeded")), 1)


@pytest.mark.parametrize(
    ("written", "grid", "expected"),
    [("=k", [0.5, 1], float), ("=k", [1.0], float), ("=k / 4", [1, 4], float), ("=k", [2, 1], int), ("=k", [1], int)],
)
def test_an_expression_that_comes_to_one_is_a_share_among_shares(written, grid, expected):
    outcome = {"learner": "forest", "params": {"max_features": written}}
    loaded = st.load(study(parameters={"k": 1}, analysis={"outcome": outcome}) | {"grid": {"n": 100, "k": grid}})
    [value] = [
        model.params["max_features"] for model in loaded.cells[-1].analyses[0].models if model.learner == "forest"
    ]
    assert value == 1 and type(value) is expected
