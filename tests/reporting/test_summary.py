import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reporting.synthetic import fail, make_results, make_rows
from scipy import stats

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.summary.table import summarize

REFERENCE = Path(__file__).parents[1] / "data" / "reference"
RSIMSUM = {
    "nsim": "replicates",
    "rbias": "relative_bias",
    "empse": "sd",
    "modelse": "model_se",
    "relerror": "se_error_percent",
    "cover": "coverage",
    "becover": "bias_eliminated_coverage",
    "relprec": "relative_precision",
}


def plain(estimate, se=1.0, truth=0.0, **columns):
    rows = {"estimator": "a", "replicate": range(len(estimate)), "truth": truth, "estimate": estimate, "se": se}
    return pd.DataFrame(rows | columns)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", ["simsum_complete", "simsum_missing"])
def test_equals_rsimsum(name, shuffled):
    case = json.loads((REFERENCE / name / "case.json").read_text())
    rows = pd.read_csv(REFERENCE / name / "data.csv")
    rows = rows.rename(columns={"method": "estimator"}).sample(frac=1, random_state=1)
    settings = case["settings"]
    summary = summarize(
        rows if shuffled else rows.sort_index(), ["scenario"], settings["level"], settings["reference_method"], True
    ).set_index(["scenario", "estimator"])
    for scenario, methods in case["expected"].items():
        for method, measures in methods.items():
            row = summary.loc[scenario, method]
            assert math.isnan(row["relative_precision"]) == ("relprec" not in measures)
            for measure, expected in measures.items():
                column = RSIMSUM.get(measure, measure)
                assert row[column] == pytest.approx(expected["value"], abs=1e-10, rel=0)
                if "mcse" in expected:
                    assert row[f"{column}_mcse"] == pytest.approx(expected["mcse"], abs=1e-10, rel=0)


def test_other_measures_equal_scipy_group_by_group():
    rows = make_rows(estimators=["aipw", "tmle"], estimands=["ate", "rr"], replicates=40, times=3)
    rows["influence_gap"], rows["influence_rmse"] = rows["interaction"] * 2, rows["se"]
    rows["remainder_left"] = rows["remainder"] / 2
    fail(rows, rows.index % 7 == 0)
    keys = ["n", "scenario", "estimator", "estimand"]
    summary = summarize(rows).set_index(keys)
    for key, kept in rows.dropna(subset="estimate").groupby(keys):
        scale = np.log if key[-1] == "rr" else np.asarray
        errors, count, term = scale(kept["estimate"]) - 0.5, len(kept), kept["interaction"]
        rmse = np.sqrt(np.mean(errors**2))
        kurtosis = stats.kurtosis(term, fisher=False)
        expected = {
            "truth": kept["truth"].iloc[0],
            "failed": 40 - count,
            "bias": errors.mean(),
            "relative_bias": errors.mean() / 0.5,
            "rmse": rmse,
            "rmse_mcse": stats.sem(errors**2) / (2 * rmse),
            "coverage": kept["truth"].between(kept["ci_lower"], kept["ci_upper"]).mean(),
            "power": (kept["ci_lower"] > (key[-1] == "rr")).mean() + (kept["ci_upper"] < (key[-1] == "rr")).mean(),
            "ci_width": 2 * stats.norm.ppf(0.975) * kept["se"].mean(),
            "ci_width_mcse": 2 * stats.norm.ppf(0.975) * stats.sem(kept["se"]),
            "median_bias": np.median(errors),
            "mad": stats.median_abs_deviation(errors, scale="normal"),
            "kurtosis": stats.kurtosis(errors, fisher=False),
            "efficient_sd": 2 / np.sqrt(key[0]),
            "interaction_mean_mcse": np.hypot(stats.sem(term), 0.01 / key[0]),
            "linear_term_mean_mcse": stats.sem(kept["linear_term"]),
            "interaction_iqr": stats.iqr(term),
            "interaction_root_n_sd": np.sqrt(key[0]) * term.std(),
            "interaction_sd_mcse": np.sqrt(term.var() / 4 / count * (kurtosis - (count - 3) / (count - 1))),
            "plugin_bias_sd_mcse": 0,
            "remainder_left_sd": kept["remainder"].std() / 2,
            "influence_gap_sd": 2 * term.std(),
            "influence_rmse": np.sqrt(np.mean(kept["se"] ** 2)),
            "max_weight_max": kept["max_weight"].max(),
        }
        assert summary.loc[key, list(expected)].to_dict() == pytest.approx(expected, rel=1e-10)


def test_a_file_a_table_and_a_frame_give_one_summary(tmp_path):
    labels = ["null", "NA", "1"]
    rows = make_rows({"n": [400, 100], "variant": ["b", "a"], "tau": [0.5, 0]}, labels, labels, replicates=5, times=2)
    fail(rows, [3, 4])
    summary = make_results(rows, tmp_path).summary()
    pd.testing.assert_frame_equal(summary, make_results(rows).summary())
    pd.testing.assert_frame_equal(summary, summarize(rows), check_dtype=False)
    keys = ["n", "variant", "tau", "scenario", "estimator", "estimand"]
    assert summary[keys].to_numpy().tolist() == rows[keys].drop_duplicates().to_numpy().tolist()


def test_an_estimate_with_no_standard_error_counts_for_bias_only():
    rows = plain([1.0, 3.0, 11.0, np.nan], se=[1, 1, np.nan, 1])
    row = summarize(rows).iloc[0]
    assert (row["replicates"], row["failed"], row["intervals"], row["bias"], row["coverage"]) == (3, 1, 2, 5, 0.5)
    assert summarize(rows, complete=True).iloc[0][["replicates", "failed", "bias"]].tolist() == [2, 2, 2]


def test_what_cannot_be_measured_is_missing_and_not_zero():
    assert summarize(plain([np.nan] * 3)).loc[0, "bias":"ci_width_mcse"].isna().all()
    assert summarize(plain([1.0, 2.0], se=np.nan)).loc[0, ["coverage", "power", "model_se"]].isna().all()
    assert summarize(plain([1.0, 2.0], truth=np.nan)).loc[0, ["bias", "coverage", "mse"]].isna().all()
    assert summarize(plain([1.0])).loc[0, ["sd", "bias_mcse"]].isna().all()
    assert summarize(plain([1.0, 2.0], truth=1e-17)).loc[0, ["relative_bias", "relative_bias_mcse"]].isna().all()


def test_stored_intervals_are_used_unless_another_level_is_asked_for():
    rows = plain([1.0, 1.8], ci_lower=[-1.0, 0.1], ci_upper=[2.0, 3.0], level=0.9)
    assert summarize(rows).loc[0, ["coverage", "ci_width", "level"]].tolist() == pytest.approx([0.5, 2.95, 0.9])
    assert summarize(rows, level=0.9).loc[0, "coverage"] == 0.5
    assert summarize(rows, level=0.99).loc[0, "ci_width"] == pytest.approx(2 * stats.norm.ppf(0.995))


def test_a_ratio_interval_that_overflowed_keeps_its_width():
    rows = plain([1.0], se=1000.0, truth=1.0, scale="log", ci_lower=0.0, ci_upper=np.inf)
    assert summarize(rows).loc[0, "ci_width"] == pytest.approx(2000 * stats.norm.ppf(0.975))


def test_a_large_offset_costs_no_precision():
    assert summarize(plain(1e9 + np.array([0.0, 1.0, 2.0]), truth=1e9)).loc[0, "sd"] == 1


def test_the_frame_is_left_as_it_was():
    rows = make_rows(estimands=["rr"], replicates=3)
    before = rows.copy()
    summarize(rows, complete=True)
    pd.testing.assert_frame_equal(rows, before)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([1, 2], {}, "needs a pandas DataFrame"),
        (plain([1.0]).drop(columns=["se", "truth"]), {}, "lack the columns truth, se"),
        (plain([]), {}, "no rows"),
        (plain(["x"]), {}, "'estimate' must hold numbers"),
        (plain([np.inf]), {}, "infinite estimate"),
        (plain([1.0], se=-1), {}, "negative se"),
        (plain([-1.0], truth=1, scale="log"), {}, "not a ratio above 0"),
        (plain([1.0, 2.0], replicate=1), {}, "replicate 1 occurs more than once"),
        (plain([1.0] * 4, truth=[0, 0, 1, 1], effect=list("aabb")), {}, "not the same for all values of 'effect'"),
        (plain([1.0], scenario="s"), {"by": "senario"}, "did you mean 'scenario'"),
        (plain([1.0], sd=2), {"by": ["sd"]}, "'sd' cannot be a key"),
        (plain([1.0]), {"level": 95}, "between 0 and 1"),
        (plain([1.0]), {"reference": "b"}, "unknown reference estimator"),
    ],
)
def test_bad_frames_are_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        summarize(rows, **options)


def test_monte_carlo_errors_equal_the_spread_over_repeated_studies():
    """The SD of 600 values has a relative error of 3%, so 15% is five of them."""
    studies, replicates = 600, 500
    random = np.random.default_rng(1)
    shape = (studies, 1, replicates)
    common = random.normal(size=shape)
    estimate = 2.2 + np.concatenate([common, 0.6 * common + random.normal(size=shape)], axis=1).ravel()
    index = pd.MultiIndex.from_product([range(studies), ["a", "b"], range(replicates)])
    rows = index.to_frame(index=False, name=["study", "estimator", "replicate"]).assign(
        n=100,
        truth=2.0,
        estimate=estimate,
        se=np.sqrt(random.chisquare(30, estimate.size) / 30),
        interaction=random.normal(size=estimate.size) * random.normal(size=estimate.size),  # kurtosis 9
    )
    summary = summarize(rows, by=["study", "n"]).query("estimator == 'b'")
    errors = [name for name in summary if name.endswith("_mcse")]
    assert len(errors) == 18
    for error in errors:
        spread = summary[error.removesuffix("_mcse")].std()
        assert np.sqrt(np.mean(summary[error] ** 2)) == pytest.approx(spread, rel=0.15), error
