"""Labels, the looks of tables and figures, and the methods section."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import BINARY, DATA, OVER_TIME, POINT, ROLES, TIME_ROLES, run, study
from matplotlib.text import Text
from reporting.synthetic import make_results, make_rows

import simstudy_tmle as st
from simstudy_tmle.estimation.registry import METHODS
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.reporting.ending import ending
from simstudy_tmle.reporting.report import description, design
from simstudy_tmle.reporting.report import page as page_module
from simstudy_tmle.reporting.report.page import report_html

LABELS = {"right": "=Both <b>right</b> & $x_1$", "aipw": "AIPW", "n": "Sample $size", "coverage": "Cover$age"}


def texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def methods(spec):
    results = run(spec | {"decomposition": False})
    return design.paragraphs(results, description.study_data(results.study_text))["Methods"]


def test_labels_are_text_in_every_table_and_figure():
    results = make_results(make_rows(), labels=LABELS)
    assert LABELS["right"] in results.table()
    assert r"=Both $<$b$>$right$<$/b$>$ \& \$x\_1\$" in results.table("latex")
    assert r"=Both &lt;b&gt;right&lt;/b&gt; &amp; \$x_1\$" in results.table("markdown")
    assert "=Both &lt;b&gt;right&lt;/b&gt; &amp; $x_1$" in results._repr_html_()
    assert results.table("csv").splitlines()[1].startswith(f"100,'{LABELS['right']},AIPW,")
    assert set(LABELS.values()) <= {text.replace("\n", " ") for text in texts(results.plot("coverage"))}
    assert "AIPW" in results.explain() and "aipw" not in results.explain()
    assert set(results.summary()["scenario"]) == {"right", "wrong"}


def test_a_new_label_redraws_and_recomputes_nothing(tmp_path):
    spec = study(n=50, estimators="aipw", decomposition=False)
    run(spec, out=tmp_path / "out").write_figures("bias")
    parts = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/parts").rglob("*.*")}
    results = run(spec | {"labels": {"aipw": "One step", "apw": "x"}}, out=tmp_path / "out")
    assert parts == {path: path.stat().st_mtime_ns for path in (tmp_path / "out/parts").rglob("*.*")}
    assert not (tmp_path / "out/figures/bias.png").exists()
    assert "One step" in st.read_results(tmp_path / "out").table()
    assert "did you mean 'aipw'" in results.manifest["notices"][0]
    assert verify(archive(results, tmp_path / "archive"), jobs=1)


def test_fixed_decimals_with_no_errors_and_no_marks():
    rows = make_rows({"n": [100]}, ["one"], replicates=200)
    errors = rows["estimate"] - 0.5
    results = make_results(rows.assign(ci_lower=-9.0, ci_upper=9.0))
    plain = results.table("markdown", measures="bias,sd,coverage", decimals=2, errors=False, marks=False)
    assert plain.splitlines()[4:] == [f"| aipw | {errors.mean():.2f} | {errors.std():.2f} | 1.00 |"]
    assert "(<0.1)" in results.table(measures="bias", decimals=1)
    assert "| aipw | 1.000 | C |" in results.table("markdown", measures="coverage")
    assert f"within {1 - 0.05 ** (1 / 200):.2g}" in results.table(measures="coverage")
    table = pd.read_csv(io.StringIO(results.table("csv", measures="sd", decimals=2, errors=False)))
    assert (table.columns[-1], table["sd"][0]) == ("sd", round(errors.std(), 2))


def test_a_figure_has_the_chosen_width_keys_and_titles():
    rows = make_rows({"n": [100, 400], "tau": [0, 1, 2]}, estimators=["aipw", "tmle"], replicates=20)
    results = make_results(rows)
    choices = {"rows": "estimator", "columns": "scenario", "colour": "tau", "x": "n", "titles": False}
    figure = results.plot("bias", width="85mm", **choices)
    assert figure.get_figwidth() == pytest.approx(85 / 25.4)
    assert "Made-up rows" in figure.caption and not any("Made-up" in text for text in texts(figure))
    assert [axes.get_title() for axes in figure.axes] == ["right", "wrong"] * 2
    expected = rows.query("estimator == 'tmle' and scenario == 'right'").pivot_table("estimate", "tau", "n") - 0.5
    drawn = [line.get_ydata() for line in figure.axes[2].lines if line.get_marker().lower() != "none"]
    np.testing.assert_allclose(drawn, expected)
    box = figure.get_tightbbox()
    assert min(box.x0, box.y0) >= 0 and box.x1 <= figure.get_figwidth() + 0.01


@pytest.mark.parametrize(
    ("kind", "choices", "message"),
    [
        ("bias", {"width": "wide"}, "single, double"),
        ("bias", {"width": 1000}, "single, double"),
        ("bias", {"rows": "scenaro"}, "did you mean 'scenario'"),
        ("bias", {"rows": "n", "x": "n"}, "two places"),
        ("vanishing", {"columns": "n"}, "horizontal axis"),
        ("zipper", {"x": "n"}, "takes no `x`"),
        ("nested_loop", {"measures": "scale"}, "not a number"),
    ],
)
def test_bad_choices_are_refused(kind, choices, message):
    with pytest.raises(st.InputError, match=message):
        make_results(make_rows(replicates=3)).plot(kind, **choices)


def test_each_row_and_column_of_panels_means_one_thing():
    rows = make_rows({"n": [100, 400, 800, 900], "tau": [0, 1, 2]}, [f"s{index}" for index in range(7)], replicates=2)
    by_column = {}
    for axes in make_results(rows).plot("bias").axes:
        by_column.setdefault(round(axes.get_position().x0, 6), set()).add(axes.get_title())
    assert list(by_column.values()) == [{"tau = 0"}, {"tau = 1"}, {"tau = 2"}]


def test_with_one_n_the_axis_names_the_estimators_and_tells_90_from_95():
    rows = make_rows({"n": [100]}, ["one"], [f"estimator {index}" for index in range(9)])
    rows.loc[rows["estimator"] == "estimator 0", "ci_lower"] = 0.51
    rows["ci_upper"] = rows["ci_upper"].clip(lower=0.52)
    [axes] = make_results(rows).plot("coverage", width="single").axes
    assert [text.get_text() for text in axes.get_xticklabels()] == rows["estimator"].unique().tolist()
    low, high = (axes.transData + axes.transAxes.inverted()).transform([(0, 0.9), (0, 0.95)])[:, 1]
    assert high - low > 0.1


def test_the_nested_loop_has_every_setting_in_order():
    rows = make_rows({"n": [100, 400], "tau": [0, 1, 2]}, replicates=10)
    axes, _ = make_results(rows).plot("nested_loop", measures="sd").axes
    [steps] = [line for line in axes.lines if len(line.get_xdata()) == 24]
    np.testing.assert_allclose(steps.get_ydata()[::2], rows.groupby(["scenario", "tau", "n"])["estimate"].std())


def test_a_large_study_ends_on_one_screen_and_its_report_opens_with_findings(monkeypatch):
    rows = make_rows({"n": [100, 400], "tau": range(20)}, ["one"], ["aipw", "tmle"], replicates=40)
    results = make_results(rows.assign(interaction=np.nan, ci_lower=rows["ci_lower"] + 0.01 * rows["tau"]))
    assert len(ending(results).splitlines()) < 40 and "all 80 rows" in ending(results)
    monkeypatch.setattr(page_module, "applicable", lambda _: ["nested_loop"])  # the others take long to draw
    page = report_html(results)
    assert page.index("Findings</h2>") < page.index("<img") < page.index("<table")
    assert re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL).count("<tr>") < 10


def test_the_methods_say_whom_each_setting_holds_for():
    scenarios = {"right": {}, "wrong": {"propensity": "x1"}}
    estimators = {"gcomp": {}, "ipw": {"clip": "10 / n"}, "tmle": {"folds": 2}}
    text = methods(study(BINARY, [100, 200], 1, scenarios=scenarios, estimators=estimators))
    for clause in [
        "The outcome model was a logistic regression on x1 + x2 + a.",
        "With wrong, the propensity model was a logistic regression on x1.",
        "For ipw at n = 200, probabilities in weights were bounded below by 0.05.",
        "For ipw, weights were not normalised.",
        "For tmle, standard errors came from the influence function; models were cross-fitted in 2 folds",
    ]:
        assert clause in text
    assert "resamples" not in text and "scaled to [0, 1]" not in text


@pytest.mark.parametrize("name", sorted(set(METHODS.built_in) - {"plugin"}))
def test_every_setting_that_is_changed_changes_the_methods(name):
    changes = {"level": 0.9, "folds": 2, "clip": 0.2, "truncate": 0.9, "outcome_fit": "per_arm", "normalize": True}
    changes |= {"fluctuation": "linear", "subclasses": 3, "neighbours": 2, "max_iter": 2, "outcome_bound": 0.01}
    keys = sorted({setting.name for setting in METHODS[name].settings} & set(changes))
    if name in ("gcomp", "regression"):  # they use no weights
        keys = [key for key in keys if key not in ("clip", "truncate")]
    if name == "ipw":
        keys.remove("outcome_fit")
    estimators = {"plain": {"method": name}} | {key: {"method": name, key: changes[key]} for key in keys}
    records = run(study(POINT, 60, 1, estimators=estimators, decomposition=False)).analyses()
    assert all(
        record["settings"][key] != records[0]["settings"][key] for key, record in zip(keys, records[1:], strict=True)
    )


def test_the_methods_state_nothing_that_an_estimand_passes_over():
    assert "bounded" not in methods(study(n=60, replicates=1, estimands="ato", estimators="ipw"))
    plr = methods(study(POINT | {"a": "normal(x1, 1)"}, 60, 1, ROLES, estimands="plr"))
    assert "for the treatment's mean" in plr and "partialling" in plr and "pooled" not in plr
    trial = {"z": "bernoulli(0.5)", "a": "bernoulli(0.1 + 0.8*z)", "y": "normal(a, 1)"}
    assert "scaled" not in methods(study(trial, 60, 1, ROLES | {"instrument": "z"}, estimands="late"))
    assert "regression on W + L1 at time 1 and on W" in methods(study(OVER_TIME, 60, 1, TIME_ROLES))


def test_results_of_an_earlier_release_are_not_given_todays_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "applicable", lambda _: ["coverage"])
    page = report_html(st.read_results(shutil.copytree(DATA / "results_format_1", tmp_path / "old")))
    assert "did not record its settings" in page and "bounded below" not in page
