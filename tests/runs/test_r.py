"""Estimators and learners in R, against real R."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    BASE_TEXT,
    assert_same_rows,
    cli,
    command_line,
    environment,
    estimate,
    rows,
    run,
    study,
    write,
)

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.freeze import archive

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")

RIVALS = """
one_step <- function(data, setup) {
  q1 <- q0 <- g <- numeric(nrow(data))
  for (k in unique(setup$folds)) {
    held <- setup$folds == k
    train <- if (all(held)) data else data[!held, ]
    q <- lm(setup$formulas$outcome, train)
    e <- glm(setup$formulas$propensity, binomial, train, control = list(epsilon = 1e-12))
    q1[held] <- predict(q, transform(data[held, ], a = 1))
    q0[held] <- predict(q, transform(data[held, ], a = 0))
    g[held] <- predict(e, data[held, ], type = "response")
  }
  a <- data[[setup$roles$treatment]]
  score <- q1 - q0 + a * (data$y - q1) / g - (1 - a) * (data$y - q0) / (1 - g)
  cat("noise on standard output\\n"); message("and on standard error"); sink(tempfile())
  list(estimate = mean(score), influence = score, largest = max(g), pid = Sys.getpid(),
       outcome = function(data, arm) predict(q, transform(data, a = arm)),
       propensity = function(data, arm) abs(1 - arm - predict(e, data, type = "response")))
}
least_squares <- function(x, y, shrink.by = 1) {
  slopes <- shrink.by * qr.solve(cbind(1, x), y)
  function(new) cbind(1, new) %*% slopes
}
noise <- function(data, setup) c(estimate = rnorm(1) * setup$params$size, se = 1)
fragile <- function(data, setup) {
  if (data$x2[1] > setup$params$cut) eval(parse(text = setup$params$how))
  one_step(data, setup)
}
"""
TERMS = ["estimate", "se", "linear_term", "interaction", "remainder", "plugin_bias"]


def load(tmp_path, text=RIVALS, name="rivals.R"):
    st.load_plugin(path := write(tmp_path, text, name))
    return path


def by(found, key, name, columns):
    return found.loc[found[key] == name, columns]


@needs_r
@pytest.mark.parametrize("folds", [1, 3])
def test_r_has_the_same_rows_folds_and_formulas(tmp_path, folds):
    load(tmp_path)
    analysis = {"folds": folds, "clip": 0, "outcome": "a*x2 + x1 + I(x2^2)", "propensity": "x1 + expit(x2)"}
    found = rows(estimators=["aipw", "one_step"], analysis=analysis)
    columns = TERMS if folds == 1 else TERMS[:3]
    ours, theirs = (by(found, "estimator", name, columns).to_numpy() for name in ("aipw", "one_step"))
    assert theirs == pytest.approx(ours, abs=1e-7)
    assert found.extra_largest[3:].between(0.5, 1).all() and found.extra_pid.nunique() == 1


@needs_r
@pytest.mark.parametrize(("folds", "columns"), [(1, TERMS), (2, TERMS[:3])])
def test_a_learner(tmp_path, folds, columns):
    """Under cross-fitting, a GLM's other terms are integrated on different points."""
    load(tmp_path)
    model = {"learner": "least_squares", "params": {"shrink.by": 1}}
    found = rows(scenarios={"glm": {}, "r": {"outcome": model}}, analysis={"folds": folds})
    assert_same_rows(by(found, "scenario", "r", columns), by(found, "scenario", "glm", columns))


@needs_r
def test_random_numbers_follow_the_replicate_on_any_worker(tmp_path):
    load(tmp_path)
    spec = study(replicates=12, estimators={"noise": {"params": {"size": 2}}}, decomposition=False)
    found = run(spec).replicates
    assert found.estimate.nunique() == 12
    assert_same_rows(run(spec, jobs=2).replicates, found)


@needs_r
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("stop('no α here')", "no α here"),
        ("quit(status = 3)", "R quit"),
        ("tools::pskill(Sys.getpid(), 11)", "R crashed"),
    ],
)
def test_trouble_fails_its_replicate_alone(tmp_path, how, message):
    load(tmp_path)
    firsts = np.array([st.sample(study(), replicate=number).x2[0] for number in range(1, 5)])
    params, breaks = {"how": how, "cut": float(np.median(firsts))}, firsts > np.median(firsts)
    found = rows(replicates=4, estimators={"one_step": {}, "fragile": {"params": params}})
    sound, fragile = found[:4], found[4:]
    assert list(fragile.status == "failed") == list(breaks)
    assert fragile.message[breaks].str.contains(message).all() and sound[TERMS].notna().all(axis=None)
    assert_same_rows(fragile[~breaks][TERMS], sound[~breaks][TERMS])


@needs_r
def test_a_missing_package_is_no_result(tmp_path):
    load(tmp_path, "needy <- function(data, setup) nopackage::f()")
    with pytest.raises(st.RunError, match="nopackage"):
        rows(estimators="needy")


@needs_r
def test_names_and_labels_are_data(tmp_path):
    load(tmp_path, """fit <- function(data, setup) list(estimate = coef(lm(setup$formulas$outcome, data))[["a"]],
         levels = nlevels(data$site), size = nchar(setup$scenario))""")  # fmt: skip
    frame, label = st.sample(study()), '"); quit() #é'
    frame = frame.rename(columns={"x2": "x`; quit()"}).assign(site=pd.Series(["n", 's"', "e"] * 100))
    found = estimate(frame, estimators=["gcomp", "fit"], scenarios={label: {}})
    assert found.estimate[1] == pytest.approx(found.estimate[0])
    assert (found.extra_levels[1], found.extra_size[1]) == (3, len(label))


@needs_r
def test_an_edit_to_a_sourced_file_is_recomputed_and_a_comment_is_not(tmp_path):
    def result(helper):
        write(tmp_path, helper, "helper.R")
        load(tmp_path, 'source("helper.R")\nfixed <- function(data, setup) list(estimate = size, pid = Sys.getpid())')
        found = run(study(estimators="fixed", decomposition=False), out=tmp_path / "out").replicates
        return found.estimate[0], found.extra_pid[0]

    first = result("size <- 1")
    assert result("size <- 1  # one") == first and first[0] == 1 and result("size <- 2")[0] == 2


@needs_r
@pytest.mark.parametrize(
    ("text", "message"),
    [("f <- function(data, setup) {", "unexpected end"), ("f <- function(d, s) 1", r"function\(data, setup\)")],
)
def test_a_useless_file_is_refused(tmp_path, text, message):
    with pytest.raises(st.InputError, match=message):
        load(tmp_path, text)


def test_without_r_the_message_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(st.InputError, match="Rscript, which is not on the PATH"):
        load(tmp_path)


@needs_r
def test_an_archive_keeps_the_source_and_never_runs_it(tmp_path):
    load(tmp_path)
    spec = study(estimators={"noise": {"params": {"size": 1}}}, decomposition=False)
    folder = archive(run(spec, out=tmp_path / "out"), tmp_path)
    assert (folder / "plugins" / "rivals.R").read_text() == RIVALS
    assert "--plugin" in cli("verify", folder).stderr
    assert cli("verify", folder, "--jobs", 1, "--plugin", folder / "plugins" / "rivals.R").returncode == 0


@needs_r
@pytest.mark.skipif(os.name == "nt", reason="signals")
@pytest.mark.parametrize(("stop", "jobs"), [("SIGINT", 1), ("SIGKILL", 2)])
def test_a_busy_r_ends_with_the_run(tmp_path, stop, jobs):
    plugin = write(tmp_path, "busy <- function(data, setup) { file.create('started'); Sys.sleep(600) }", "busy.R")
    arguments = ("run", write(tmp_path, BASE_TEXT), "--plugin", plugin, "--set", "estimators=busy", "--jobs", jobs)
    process = subprocess.Popen(command_line(*arguments), cwd=tmp_path, env=environment(), stderr=subprocess.DEVNULL)
    while not (tmp_path / "started").exists():
        assert process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    assert any(child.name() == "R" for child in children)
    process.send_signal(getattr(signal, stop))
    process.wait(30)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 10)[1])
