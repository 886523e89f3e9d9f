import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import run, study
from reporting.synthetic import fail, make_results, make_rows
from scipy import stats

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.summary.marks import marks
from simstudy_tmle.reporting.tables.digest import digest_table
from simstudy_tmle.reporting.tables.render import render
from simstudy_tmle.reporting.tables.rounding import with_error

HOSTILE = ["<b>50% & up_1</b>", "$x$", "../x", "=1+1", "a|b", "[1] \\input{x} ~^#", "*é β Ω ≥ 日本", 'two\n"lines"']


def ideal_rows(**options):
    """One cell whose estimates are the quantiles of a normal law, so that exactly 95% of the intervals cover."""
    rows = make_rows({"n": [100]}, ["only"], replicates=1000, **options)
    estimate = 0.5 + 0.2 * stats.norm.ppf((rows["replicate"] - 0.5) / 1000)
    return rows.assign(estimate=estimate, se=0.2, ci_lower=estimate - 0.392, ci_upper=estimate + 0.392)


def test_a_digest_heads_each_estimand_once():
    results = run(study(estimands=["ate", "att"], estimators=["aipw", "tmle"], decomposition=False))
    assert digest_table(results).stubs == [("ate", "aipw"), ("ate", "tmle"), ("att", "aipw"), ("att", "tmle")]


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (0.9481, 0.0099, ("0.948", "0.010")),
        (0.9481, 0.0069, ("0.948", "0.007")),
        (0.8512, 0.0159, ("0.851", "0.016")),
        (-0.0001, 0.05, ("0.00", "0.05")),
        (1234.5, 61, ("1230", "60")),
        (3.14159e-9, 2e-11, ("3.142e-9", "2e-11")),
        (2.5e12, 5e11, ("2.5e12", "5e11")),
        (1.0, 0.0, ("1", "0")),
        (0.12345, np.nan, ("0.123", "")),
        (np.nan, np.nan, ("-", "")),
    ],
)
def test_rounding_follows_the_error(value, error, expected):
    assert with_error(value, error) == expected


@pytest.mark.parametrize(
    ("column", "where", "value", "letters"),
    [
        ("se", [], 1, ""),
        ("ci_upper", slice(500, 520), 0.0, "C"),
        ("ci_upper", slice(500, 510), 0.0, ""),
        ("estimate", [7], 1e3, "H"),
        ("clipped_share", slice(None), 0.06, "K"),
        ("max_weight", slice(None), 21, "W"),
        ("ci_lower", [500], np.nan, "S"),
        ("truth_error", slice(None), 0.003, "T"),
        ("reference_error", slice(None), 0.003, "R"),
    ],
)
def test_each_mark_has_its_own_cause_and_footnote(column, where, value, letters):
    rows = ideal_rows()
    rows.loc[where, column] = value
    results = make_results(rows)
    assert marks(results.summary()) == [letters]
    assert all(f"\n{letter}: " in render(results) for letter in letters)


def test_large_updates_are_marked():
    rows = ideal_rows()
    rows["update_by_time"] = [[0.01, 0.3]] * len(rows)
    rows["prediction_min_by_time"], rows["prediction_max_by_time"] = [[0.1, 0.0]] * len(rows), [[0.9, 1.0]] * len(rows)
    assert marks(make_results(rows).summary()) == ["U"]


def test_an_outlier_stays_in_the_mean_and_brings_out_median_and_mad():
    rows = ideal_rows()
    rows.loc[999, "estimate"] = 5000.5
    text = render(make_results(rows))
    assert "5 (5)" in text
    assert "median bias" in text
    assert text.rstrip().splitlines()[-1].split()[-2:] == ["0.2", "H"]


def test_failures_are_counted_and_a_row_with_no_estimate_is_kept():
    rows = make_rows(estimators=["aipw", "broken"], replicates=10)
    fail(rows, rows["estimator"] == "broken", "it raised")
    rows.loc[0, ["status", "message"]] = ["warning", "separated"]
    text = render(make_results(rows))
    assert "broken failed in 40 rows: it raised" in text
    assert "aipw warned in 1 row: separated" in text
    assert "| right | 100 | broken | - | - | - | - | - | 10 | 0 |" in render(make_results(rows), "markdown")


@pytest.mark.parametrize(
    "options", [{}, {"across": "estimator"}, {"down": "n"}, {"measures": "mse,rmse,power,sd,bias"}]
)
def test_the_terminal_table_fits_100_columns(options):
    estimators = ["e" * 130, *(f"estimator_{number}" for number in range(9))]
    rows = make_rows({"n": [100, 10**6], "tau": [0.25, 1]}, ["s " * 80, "t"], estimators, ["ate", "rr"], replicates=3)
    rows.loc[0, "estimate"] = 1e30
    fail(rows, [5], "word " * 200)
    assert max(map(len, render(make_results(rows, title="long " * 50), **options).splitlines())) <= 100


def test_keys_go_across_and_down_and_each_figure_lands_in_its_place():
    rows = make_rows(estimators=["tmle", "aipw"])
    rows = rows[(rows["n"] == 100) | (rows["estimator"] == "aipw")]
    results = make_results(rows)
    table = pd.read_csv(io.StringIO(render(results, "csv", ["bias"], across=["estimator"])))
    lines = render(results, "markdown", "truth,replicates", across="estimator", down="n,scenario").splitlines()
    expected = rows.pivot_table("estimate", ["scenario", "n"], "estimator") - 0.5
    np.testing.assert_allclose(table[["aipw, bias", "tmle, bias"]], expected)
    assert lines[2].startswith("| n | scenario | tmle, truth | tmle, replicates |")
    assert lines[6].startswith("| 400 | right |  |  |")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "latx"}, "did you mean 'latex'"),
        ({"measures": ["coverge"]}, "did you mean 'coverage'"),
        ({"across": ["estimater"]}, "did you mean 'estimator'"),
        ({"across": "n", "down": "n"}, "both across and down"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        render(make_results(make_rows()), **options)


def test_csv_has_full_precision_and_no_formulas(tmp_path):
    results = make_results(make_rows(scenarios=[*HOSTILE, "-x", "+x", "@x"]), tmp_path)
    path = results.write_summary()
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["scenario"] for row in rows[:11]] == [*HOSTILE[:3], "'=1+1", *HOSTILE[4:], "'-x", "'+x", "'@x"]
    assert [float(row["bias"]) for row in rows] == results.summary()["bias"].tolist()
    assert rows[0]["relative_precision"] == ""
    assert make_results(make_rows(), tmp_path).write_summary().read_bytes().startswith(b"n,scenario,")


def test_labels_stay_text_in_markdown_and_html():
    results = make_results(make_rows(scenarios=HOSTILE))
    markdown = render(results, "markdown")
    assert all(text in markdown for text in ["&lt;b&gt;50% &amp; up_1&lt;/b&gt;", r"\$x\$", r"a\|b", 'two "lines"'])
    assert "&lt;b&gt;50% &amp; up_1" in results._repr_html_()
    assert "<b>50%" not in results._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    rows = make_rows({"n": [10, 20, 30]}, HOSTILE, ["aipw", "a_b & c"], replicates=20)
    rows.loc[0, "estimate"] = 1e30
    results = make_results(rows, title=HOSTILE[0])
    tables = render(results, "latex") + render(results, "latex", "coverage", ["estimator", "n"])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert "Float too large" not in compiled.stdout


def test_tables_import_no_slow_library(tmp_path):
    make_results(make_rows(), tmp_path)
    script = (
        "import sys; from simstudy_tmle.reporting.results import read_results; repr(read_results(sys.argv[1]));"
        "assert not {'matplotlib', 'jinja2', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
