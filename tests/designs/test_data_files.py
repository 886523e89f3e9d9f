"""Plasmode studies against pandas and statsmodels, files as people save them, and the privacy of their rows."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same_rows, assert_within, cli, run, study, write
from scipy import special
from statsmodels.genmod import families

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.reporting.report.page import write_report

STUDY = """\
replicates: 4
dgp:
  data: {file: cohort.csv, columns: [age, sex, region]}
  parameters:
    b0: solve(mean(y) == 0.3)
  variables:
    statin: bernoulli(fitted(statin ~ age + region))
    y: bernoulli(expit(b0 + logit(fitted(died ~ statin + age + sex)) + (region == "north")))
roles: {treatment: statin, outcome: y}
grid: {n: 400}
"""


@pytest.fixture
def cohort():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"age": rng.uniform(40, 80, 300).round(4), "sex": rng.integers(2, size=300)})
    frame["region"] = rng.choice(["north", "Zanzibar", "east"], 300)
    frame["statin"] = rng.binomial(1, special.expit((frame.age - 60) / 15))
    frame["died"] = rng.binomial(1, special.expit((frame.age - 60) / 20 - frame.statin))
    frame["visits"] = rng.poisson(frame.age / 20)
    return frame


@pytest.fixture
def path(cohort, tmp_path):
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    return write(tmp_path, STUDY)


def test_truths_are_exact_sums_over_the_rows(cohort, path):
    results = run(path, replicates=60)
    fit, b0 = (
        smf.logit("died ~ statin + age + sex", cohort).fit(disp=0),
        results.manifest["solved"][0]["parameters"]["b0"],
    )
    treated, control = (
        special.expit(b0 + fit.predict(cohort.assign(statin=arm), which="linear") + (cohort.region == "north"))
        for arm in (1, 0)
    )
    chance, found = smf.logit("statin ~ age + region", cohort).fit(disp=0).predict(), results.replicates
    assert (chance * treated + (1 - chance) * control).mean() == pytest.approx(0.3, abs=1e-7)
    assert found.truth[0] == pytest.approx((treated - control).mean(), abs=1e-7) and found.truth_error[0] == 0
    noise = treated * (1 - treated) / chance + control * (1 - control) / (1 - chance)
    assert 400 * found.efficient_sd[0] ** 2 == pytest.approx(noise.mean() + np.var(treated - control), rel=1e-6)
    assert found.reference_error.max() == 0
    assert_within(found.linear_term, 0)
    assert "factor(region)" in st.load(path).cells[0].analyses[0].models[0].formula.text
    assert len(st.sample(path).merge(cohort[["age", "sex", "region"]])) == 400


@pytest.mark.parametrize(
    ("ours", "theirs", "family"),
    [
        (
            "statin ~ ns(age, 3) + sex*region",
            "statin ~ cr(age, knots=knots, constraints='center') + sex*region",
            "Binomial",
        ),
        ("visits ~ poly(age, 3) + region - 1", "visits ~ age + I(age**2) + I(age**3 / 1e3) + region", "Gaussian"),
        ("visits ~ ., family=poisson", "visits ~ age + sex + region", "Poisson"),
        ("visits > 2 ~ log(age):sex", "I(1 * (visits > 2)) ~ np.log(age):sex", "Binomial"),
    ],
)
def test_fitted_equals_statsmodels(cohort, ours, theirs, family):
    spec = study({"m": f"fitted({ours})"}, roles={}, estimands="mean(m)")
    spec["dgp"]["data"] = {"file": cohort, "columns": ["age", "sex", "region"]}
    frame, knots = st.sample(spec), cohort.age.quantile([1 / 3, 2 / 3]).tolist()
    fit = smf.glm(theirs.replace("=knots", f"={knots}"), cohort, family=getattr(families, family)()).fit()
    assert list(frame.m) == pytest.approx(list(fit.predict(frame.astype({"region": str}))), abs=1e-6)


def test_every_format_gives_the_same_rows(cohort, path):
    expected, folder = st.sample(path), path.parent
    cohort.to_parquet(folder / "c.parquet")
    cohort.to_stata(folder / "c.dta", write_index=False)
    for data in (cohort, folder / "c.parquet", folder / "c.dta"):
        assert_same_rows(st.sample(st.load(path, data=data)), expected)
    text = cohort.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").replace("east", " east ")
    (folder / "cohort.csv").write_bytes(("\r\n" + text.replace("\r\n", "\r\n;;;;;\r\n\r\n", 3)).encode("utf-8-sig"))
    assert_same_rows(st.sample(st.load(path, {"dgp.data.separator": ";", "dgp.data.decimal": ","})), expected)


def test_names_with_dots_and_spaces_and_missing_cells(tmp_path):
    (tmp_path / "d.csv").write_text("wt.71,age group,unused\n1,None,\n2,old,\nNA,old,\n9,,\n", encoding="utf-8")
    spec = study({"z": '`wt.71` + 100 * (`age group` == "None")'}, roles={}, estimands="mean(z)")
    for missing, truth in {"drop": 103 / 2, "fill": 114 / 4}.items():
        spec["dgp"]["data"] = {"columns": ["wt.71", "age group"], "missing": missing}
        assert run(st.load(spec, data=tmp_path / "d.csv")).summary().truth[0] == pytest.approx(truth)


@pytest.mark.parametrize(
    ("change", "overrides", "cause"),
    [
        (lambda text: text.replace(",", ";"), {}, 'separator: ";"'),
        (lambda text: text.replace(",", ";").replace(".", ","), {"dgp.data.separator": ";"}, 'decimal: ","'),
        (lambda text: text.replace(".", ","), {}, "more cells than the header"),
        (lambda text: "Cohort of 2026\n\n" + text, {}, "on line 3; remove the title"),
        (lambda text: text + "NA,1,east,0,0,1\n", {}, "'age' has 1 missing cell.*row 302.*missing: drop"),
        (lambda text: text + "Zanzibar,1,east,0,0,1\n", {}, "numbers and also other text, first in row 302"),
        (lambda text: text + "50,1,ZANZIBAR,0,0,1\n", {}, "letter case"),
        (lambda text: text + "18000,150,Total,150,100,900\n", {}, "holds totals"),
        (lambda text: text.replace("visits", "age"), {}, "two columns called 'age'"),
        (lambda text: text.partition("\n")[2], {}, "no column 'age'"),
        (lambda text: text.partition("\n")[0], {}, "0 complete"),
        (str, {"dgp.variables.y": 'region == "Zanzibr"'}, "no row of 'region'"),
        (str, {"dgp.variables.y": "normal(b0 + region, 1)"}, "holds text"),
        (str, {"dgp.variables.y": "b0 + log(50 - age)"}, "'y' has an invalid value: log"),
        (str, {"dgp.variables.y": "b0 + fitted(died ~ visits)"}, "add it to dgp.data.columns"),
        (str, {"dgp.variables.y": "b0 + fitted(age > 60 ~ age)"}, "separat"),
        (str, {"dgp.data.file": "../cohort.csv"}, "in or under the study file's folder"),
    ],
)
def test_a_misread_file_is_refused_without_a_word_of_its_cells(path, change, overrides, cause):
    file = path.with_name("cohort.csv")
    file.write_text(change(file.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(st.StudyError, match=cause) as caught:
        st.load(path, overrides)
    message = " ".join(problem.cause for problem in caught.value.problems)
    assert "zanzibar" not in message.lower() and not any(f".{digit}" in message for digit in range(10))


def test_a_link_out_of_the_folder_is_not_followed(path):
    (inner := path.parent / "inner").mkdir()
    try:
        (inner / "cohort.csv").symlink_to(path.with_name("cohort.csv"))
    except OSError:
        pytest.skip("links need a privilege on Windows")
    with pytest.raises(st.StudyError, match="--data"):
        st.load(write(inner, STUDY))


def test_results_hold_no_cell_and_are_replayed_only_with_the_same_file(cohort, path):
    out, file = path.parent / "out", path.with_name("cohort.csv")
    results = run(path, out=out)
    report, frozen = write_report(results), archive(results, path.parent / "frozen", True)
    assert "300 rows of cohort.csv" in report.read_text(encoding="utf-8")
    for each in (each for folder in (out, frozen) for each in folder.rglob("*") if each.is_file()):
        assert b"Zanzibar" not in each.read_bytes() and str(cohort.age[0]).encode() not in each.read_bytes()
    with pytest.raises(st.InputError, match="--data"):
        st.replay(out, 2)
    assert st.replay(out, 2, data=file).estimate[0] == pytest.approx(results.replicates.estimate[1])
    assert verify(frozen, 1, data=file).ok
    preview = cli("check", path, "--data", file).stdout
    assert "b0 =" in preview and re.search(r"age .* - +- ", preview) and "Zanzibar" not in preview
    cohort.assign(age=cohort.age + 1e-3).to_csv(file, index=False)
    with pytest.raises(st.InputError, match="checksum"):
        st.replay(out, 2, data=file)
    assert run(path, out=out).manifest["fingerprint"] != results.manifest["fingerprint"]


def test_what_a_plugin_says_of_a_cell_is_shown_by_replay_alone(cohort):
    @st.estimator
    def talkative(data, fits):
        warnings.warn(f"the oldest is {data.age.max()}", stacklevel=1)
        return 0 if data.a[0] else float("Zanzibar")

    spec = study({"a": "bernoulli(0.5)", "y": "normal(a, 1)"}, replicates=12, estimators="talkative")
    spec["dgp"]["data"] = {"file": cohort, "columns": ["age"]}
    results = run(spec)
    found = results.replicates.set_index("status")
    assert set(found.index) == {"warning", "failed"} and not found.message.str.contains("oldest|Zanzibar").any()
    assert "the oldest is" in st.replay(results, found.replicate["warning"].iloc[0], data=cohort).message[0]
    with pytest.raises(ValueError, match="Zanzibar"):
        st.replay(results, found.replicate["failed"].iloc[0], data=cohort)


@pytest.mark.slow
def test_workers_need_not_see_the_file(path):
    distributed = pytest.importorskip("distributed")
    loaded = st.load(path)
    path.with_name("cohort.csv").unlink()
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        assert_same_rows(run(loaded, scheduler=cluster.scheduler_address).replicates, run(loaded).replicates)


def test_the_files_own_treatment_gets_a_note(cohort):
    spec = study({"y": "normal(statin * age, 1)"}, roles={"treatment": "statin", "outcome": "y"})
    spec["dgp"]["data"] = {"file": cohort, "columns": ["age", "statin"]}
    assert any("positivity" in notice for notice in st.load(spec).notices)
    assert run(spec).summary().truth[0] == pytest.approx(cohort.age.mean())
