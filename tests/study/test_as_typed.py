"""Files as people type them: other spellings of a study give that study."""

import numpy as np
import pandas as pd
import pytest
from helpers import BASE_TEXT, assert_same_rows, cli, models, run, study, write
from study.study_files import edited, load, meaning

import simstudy_tmle as st


@pytest.mark.parametrize(
    ("old", "plain", "typed"),
    [
        ("n: [200]", "n: [1000, 5000]", "n: [1e3, 5e3]"),
        ("n: [200]", "n: [1000, 2500]", "n: [1_000,2.5E+3]"),
        ("n: [200]", "n: [100, 200]", "n: [100,200]"),
        ("n: [200]", "n: [1000]", "n: ['10^3']"),
        ("n: [200]", "n: [500]", "n: 500"),
        ("replicates: 6", "replicates: 1000", "replicates: 1_000"),
        ("replicates: 6", "replicates: 100000", "replicates: 1e5"),
        ("seed: 1", "seed: 10", "seed: 010"),
        ("[aipw, tmle]", "[aipw]", "aipw"),
        ("[aipw, tmle]", "[tmle]", "[TMLE]"),
        ("[aipw, tmle]", "[tmle]", "{tmle: }"),
        ("[aipw, tmle]", "[tmle]", "{tmle: {method: Tmle}}"),
        ("[ate]", "[ate]", "ATE"),
        ("[ate]", "[ate]", "[ate(Treated, control)]"),
        ("[ate]", "[ate]", "{effect: ate(treated,control)}"),
        ("[ate]", "[mean(treated)]", "[Mean(TREATED)]"),
        ("[ate]", "[or]", "[OR(treated, control)]"),
        ("normal(0, 1)", "normal(0, 1)", "Normal(sd = 1, Mean = 0)"),
        ("bernoulli(0.5)", "bernoulli(0.5)", "Bernoulli(.5)"),
        ("expit", "expit", "PLOGIS"),
        ("tau*a + x1", "tau*a + x1", "tau*a\n      + x1"),
        ("a + x1, ", "a + x1, ", "y ~ a + x1, "),
        ("a + x1, ", "a + x1, ", "Q~a+x1, "),
        ("a + x1, ", "oracle, ", "Oracle, "),
        ("a + x1, ", "{learner: lasso}, ", "Lasso, "),
        ("propensity: x1 + x2", "propensity: 1", "propensity: ~ 1"),
        ("propensity: x1 + x2", "propensity: 1", "propensity: a ~ 1"),
        ("propensity: x1 + x2", "propensity: x1 + x2", "propensity: a ~ . - y"),
        ("folds: 2", "folds: 2, se: bootstrap, normalize: true", "folds: 2.0, se: Bootstrap, normalize: yes"),
        ("  variables:", "  variables:", "  variants:\n  #  none yet\n  variables:"),
        ("grid:", "grid:", "regimes:\ngrid:"),
    ],
)
def test_spellings(old, plain, typed):
    assert meaning(load(edited((old, typed)))) == meaning(load(edited((old, plain))))


def test_an_intercept_alone_is_the_treated_share():
    frame = st.sample(load(BASE_TEXT))[["x1", "x2", "a", "y"]]
    keys = {"roles": {"treatment": "a", "outcome": "y"}, "estimators": "ipw", "analysis": {"propensity": 1}}
    means = frame.groupby("a")["y"].mean()
    assert st.estimate(frame, **keys)["estimate"].item() == pytest.approx(means[1] - means[0], abs=1e-7)


def test_byte_order_mark_crlf_and_letters_beyond_ascii(tmp_path):
    text = "# Étude\ntitle: Größe von τ\n" + edited(("tau", "τ"), ("x1", "âge"), ("Q_wrong", "Q_erroné"))
    (path := tmp_path / "étude.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = st.load(path)
    assert loaded.title == "Größe von τ"
    assert meaning(loaded) == meaning(load(text))
    assert list(st.sample(loaded))[:2] == ["âge", "x2"]
    assert run(loaded).replicates["truth"].to_numpy() == pytest.approx(5)


def test_anchors_and_merges():
    text = edited(
        ("both_correct: {", "both_correct: &right {"),
        ("{outcome: a + x1,    propensity: x1 + x2}", "{outcome: a + x1, <<: *right}"),
    )
    assert meaning(load(text)) == meaning(load(BASE_TEXT))


@pytest.mark.parametrize(
    "name",
    [
        "y",
        "no",
        "on",
        "null",
        "yes",
        "C",
        "I",
        "T",
        "beta",
        "lambda",
        "pi",
        "t",
        "e",
        "exp",
        "normal",
        "in",
        "Gam",
        "OR",
        "order",
        "index",
    ],
)
def test_names_that_mean_something_elsewhere(name):
    loaded = load(f"""
        replicates: 1
        grid: {{n: 50}}
        dgp:
          variables:
            {name}: beta(2, 3)
            a: bernoulli({name})
            out: a + exp({name}) + 2*{name}^2
        roles: {{treatment: a, outcome: out, covariates: [{name}]}}
        estimators: gcomp
        analysis:
          propensity: {name}
          outcome: a + exp({name}) + I({name}^2)
    """)
    frame = st.sample(loaded)
    np.testing.assert_allclose(frame["out"], frame["a"] + np.exp(frame[name]) + 2 * frame[name] ** 2)
    [analysis] = loaded.cells[0].analyses
    assert models(analysis, "propensity")[0].formula.text == name
    assert models(analysis, "outcome")[0].formula.text == f"a + exp({name}) + ({name} ^ 2)"


@pytest.mark.parametrize("name", ["007", "1.10", "2024_01", "true", "1e3"])
def test_name_and_title_stay_as_typed(name):
    loaded = load(edited(("name: base", f"name: {name}\ntitle: {name}")))
    assert (loaded.name, loaded.title) == (name, name)


def test_python_values():
    typed = study(n=np.array([100, 200]), replicates=np.int64(3), analysis={"clip": (0.1, np.float64(0.9))})
    assert meaning(st.load(typed)) == meaning(st.load(study(n=[100, 200], analysis={"clip": [0.1, 0.9]})))


def test_hostile_labels_stay_text_from_end_to_end(tmp_path):
    labels = ["<b>50% & up_1</b>", "$x$", "../x", "=1+1"]
    scenarios = "".join(f"  '{label}': {{}}\n" for label in labels)
    text = edited(("name: base", "name: ../../<i>$y$/=2"), ("[aipw, tmle]", "aipw\ndecomposition: false"))
    text = text[: text.index("  both_correct")] + scenarios + text[text.index("estimators") :]
    (work := tmp_path / "one" / "two").mkdir(parents=True)
    path = write(work, text)
    done = cli("run", path.name, "--jobs", 1, "--no-figures", cwd=work)
    assert done.returncode == 0, done.stderr
    assert all(label in done.stdout for label in labels)
    [folder] = (work / "results").iterdir()
    assert all(file == path or folder in file.parents for file in tmp_path.rglob("*") if file.is_file())
    results = st.read_results(folder)
    assert list(results.replicates["scenario"].unique()) == labels
    assert_same_rows(results.replicates, run(path).replicates)
    assert not pd.read_csv(folder / "summary.csv")["scenario"].str.startswith("=").any()

    assert cli("report", folder).returncode == 0
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;50% &amp; up_1&lt;/b&gt;" in page
    assert "<b>50%" not in page and "<i>$y$" not in page
