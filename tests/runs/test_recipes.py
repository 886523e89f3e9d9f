"""The manual's recipes run, and agree with the built-in estimators that they mirror."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import POINT, ROOT, rows, write

import simstudy_tmle as st

PAGE = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
MODELS = {"outcome": "a + x1 + x2", "propensity": "x1 + x2"}
ADDITIVE = POINT | {"a": "bernoulli(expit(-1 + 0.5*x1 + 0.4*x2))", "y": "normal(2*a + x1 + x2, 1)"}


def load(tmp_path, language, *packages):
    for package in packages:
        if language == "python":
            pytest.importorskip(package)
        elif not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", f"library({package})"]).returncode:
            pytest.skip(f"R's {package} is not installed")
    text = "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    st.load_plugin(write(tmp_path, text, "recipes.R" if language == "r" else "recipes.py"))


def both(own, built_in, n=400, **keys):
    found = rows(ADDITIVE, n, 2, estimators={own: {}, "ours": built_in}, decomposition=False, **keys)
    assert set(found.status) == {"ok"}, found.message.tolist()
    return found[:2], found[2:]


@pytest.mark.slow
def test_r_tmle(tmp_path):
    load(tmp_path, "r", "tmle")
    ours = {"method": "tmle", "fluctuation": "covariate", "outcome_range": "sample", "clip": "5 / sqrt(n) / log(n)"}
    theirs, ours = both("r_tmle", ours, analysis=MODELS)
    assert list(theirs.estimate) == pytest.approx(list(ours.estimate), abs=1e-3)


@pytest.mark.slow
def test_matchit(tmp_path):
    load(tmp_path, "r", "MatchIt", "sandwich")
    theirs, ours = both("matchit_pairs", {"method": "matching", "replace": False}, analysis=MODELS, estimands="att")
    assert list(theirs.estimate) == pytest.approx(list(ours.estimate))


@pytest.mark.slow
def test_grf(tmp_path):
    load(tmp_path, "r", "grf")
    forests = {"method": "aipw", "outcome": {"learner": "grf_forest", "params": {"num.trees": 50}}, "folds": 2}
    for found in both("causal_forest", forests, 1000):
        assert (np.abs(found.estimate - 2) < 4 * found.se).all() and (found.se < 0.15).all()


@pytest.mark.parametrize(
    ("name", "package", "fit"),
    [("double_ml", "doubleml", "per_arm"), pytest.param("econ_ml", "econml", "pooled", marks=pytest.mark.slow)],
)
def test_python_packages(tmp_path, name, package, fit):
    load(tmp_path, "python", package)
    theirs, ours = both(name, {"method": "aipw", "outcome_fit": fit}, analysis=MODELS | {"folds": 2})
    assert list(theirs.estimate) == pytest.approx(list(ours.estimate), abs=1e-3)
    assert list(theirs.se) == pytest.approx(list(ours.se), rel=0.01)


def test_calibrated_dml_is_decomposed_at_its_own_fits(tmp_path):
    load(tmp_path, "python")
    found = rows(ADDITIVE, 1000, 2, estimators="calibrated")
    terms = found[["linear_term", "interaction", "remainder", "plugin_bias"]]
    assert list(terms.sum(axis=1, skipna=False)) == pytest.approx(list(found.estimate - 2))
    assert found.plugin_bias.abs().max() < 1e-10 and (np.abs(found.estimate - 2) < 4 * found.se).all()
