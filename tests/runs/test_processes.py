"""Real processes: workers, kills, Ctrl-C, simultaneous runs and a Dask cluster, all on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from helpers import BASE_TEXT, assert_same_rows, cli, command_line, environment, run, study, write

import simstudy_tmle as st

# A slow estimator, in two files. Where the environment says so, it kills its process on one data set or once.
PLUGIN = """
import os, signal, time
import simstudy_tmle as st
from beside import difference

@st.estimator
def slow(data, fits):
    time.sleep(0.02)
    if os.environ.get("DIE_ON") == repr(float(data.y[0])):
        os.kill(os.getpid(), getattr(signal, os.environ["DIE_OF"]))
    return difference(fits) + fits.rng.normal()
"""
BESIDE = "def difference(fits):\n    return (fits.outcome(1) - fits.outcome(0)).mean()\n"
STUDY = BASE_TEXT.replace("replicates: 6", "replicates: 80").replace("[aipw, tmle]", "[tmle, slow]")


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    """The arguments that run the study, and its rows from an unbroken run on one job."""
    folder = tmp_path_factory.mktemp("study")
    write(folder, BESIDE, "beside.py")
    arguments = ["run", write(folder, STUDY), "--plugin", write(folder, PLUGIN, "plugin.py"), "--no-figures"]
    assert cli(*arguments, "--out", folder / "out", "--jobs", 1).returncode == 0
    return arguments, rows_in(folder / "out")


def rows_in(out):
    return pd.read_parquet(out / "replicates.parquet")


def parts_in(out):
    return len(list(out.glob("parts/*/*.parquet")))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def started(line, **options):
    options = {"env": environment(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(line, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def test_a_run_killed_at_several_moments_resumes_to_the_same_rows(setup, tmp_path):
    arguments, expected = setup
    for jobs, more in ((1, 1), (2, 6), (1, 9)):
        wanted = parts_in(tmp_path) + more
        with started(command_line(*arguments, "--out", tmp_path, "--jobs", jobs), stderr=subprocess.PIPE) as process:
            wait_for(lambda wanted=wanted: parts_in(tmp_path) >= wanted or process.poll() is not None)
            process.kill()
            process.communicate(timeout=30)  # returns only when no worker is left holding the pipe
    resumed = cli(*arguments, "--out", tmp_path, "--jobs", 2)
    assert resumed.returncode == 0 and "; 0 reused" not in resumed.stderr
    assert_same_rows(rows_in(tmp_path), expected)


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_says_how_to_go_on(setup, tmp_path, jobs):
    with started(
        command_line(*setup[0], "--out", tmp_path, "--jobs", jobs, "--replicates", 10**5), stderr=subprocess.PIPE
    ) as process:
        wait_for(lambda: parts_in(tmp_path) > 8)
        os.killpg(process.pid, signal.SIGINT)
        message = process.communicate(timeout=30)[1]
    assert process.returncode == 130 and "same command" in message and "Traceback" not in message
    assert cli("archive", tmp_path, "--to", tmp_path / "archive").returncode == 2


def test_a_plugin_that_hangs_is_named(tmp_path):
    hanging = "import time, simstudy_tmle as st\n@st.learner\ndef stuck(x, y): time.sleep(600)\n"
    options = ["--plugin", write(tmp_path, hanging, "stuck.py"), "--set", "scenarios={s: {outcome: stuck}}"]
    line = command_line("run", write(tmp_path), "--out", tmp_path / "out", "--jobs", 1, *options)
    with started(line, stderr=subprocess.PIPE) as process:
        assert "outcome model, in replicate 1" in next(text for text in process.stderr if "at work on" in text)
        process.send_signal(signal.SIGINT)
        assert "outcome model, in replicate 1" in process.communicate(timeout=30)[1]


def test_two_runs_and_a_share_write_to_one_folder(setup, tmp_path):
    line = command_line(*setup[0], "--out", tmp_path, "--jobs", 1)
    with started(line) as first, started(line) as second, started([*line, "--shard", "2/2"]) as third:
        assert [each.wait(120) for each in (first, second, third)] == [0, 0, 0]
    assert_same_rows(rows_in(tmp_path), setup[1])


def test_a_replicate_that_crashes_workers_becomes_a_failed_row(setup, tmp_path):
    import simstudy_tmle as st

    arguments, expected = setup
    fatal = repr(float(st.sample(write(tmp_path), replicate=3).y[0]))
    line = command_line(*arguments, "--out", tmp_path / "out", "--jobs", 2, "--replicates", 8)
    assert (
        subprocess.run(
            line, env=environment() | {"DIE_ON": fatal, "DIE_OF": "SIGSEGV"}, capture_output=True, timeout=300
        ).returncode
        == 0
    )
    found = rows_in(tmp_path / "out")
    failed = found.status == "failed"
    assert list(failed) == list((found.replicate == 3) & (found.estimator == "slow"))
    assert found[failed].message.str.contains("died").all()
    assert_same_rows(found[~failed], expected[expected.replicate <= 8][~failed.to_numpy()])


def test_a_replicate_whose_workers_are_killed_is_not_stored(setup, tmp_path):
    arguments, expected = setup
    killing = {"DIE_ON": repr(float(st.sample(write(tmp_path), replicate=1).y[0])), "DIE_OF": "SIGKILL"}
    line = command_line(*arguments, "--out", tmp_path / "out", "--replicates", 2, "--set", "estimators=slow", "--jobs")
    stopped = subprocess.run([*line, "2"], env=environment() | killing, capture_output=True, text=True, timeout=300)
    assert stopped.returncode == 1 and "killed twice on replicate 1 of n = 200" in stopped.stderr
    assert subprocess.run([*line, "1"], env=environment(), capture_output=True).returncode == 0
    assert_same_rows(rows_in(tmp_path / "out"), expected.query("replicate <= 2 and estimator == 'slow'"))


DASK = [sys.executable, "-m", "dask"]


@pytest.fixture
def scheduler(tmp_path):
    file = tmp_path / "scheduler.json"
    options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with started([*DASK, "scheduler", *options, "--scheduler-file", file]):
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"]


def worker(address, folder, *options):
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return started([*DASK, "worker", address, "--nthreads", "1", "--no-nanny", *quiet, *options], cwd=folder)


def wait_for_workers(address, count):
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(count, timeout=120)


def test_dask_gives_the_same_rows_though_a_worker_is_killed(setup, scheduler, tmp_path):
    out = tmp_path / "out"
    with worker(scheduler, tmp_path) as doomed, worker(scheduler, tmp_path):
        wait_for_workers(scheduler, 2)
        with started(command_line(*setup[0], "--out", out, "--scheduler", scheduler)) as process:
            wait_for(lambda: parts_in(out) >= 12 or process.poll() is not None)
            doomed.kill()
            assert process.wait(120) == 0
    assert_same_rows(rows_in(out), setup[1])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_runs_on_a_dask_worker_that_has_no_files(scheduler, tmp_path):
    write(tmp_path, "size <- 2", "helper.R")
    st.load_plugin(write(tmp_path, 'source("helper.R"); noise <- function(data, setup) size * rnorm(1)', "noise.R"))
    for path in tmp_path.glob("*.R"):
        path.unlink()
    spec = study(replicates=8, estimators="noise", decomposition=False)
    with worker(scheduler, tmp_path):
        wait_for_workers(scheduler, 1)
        found = run(spec, scheduler=scheduler).replicates
    assert found.estimate.nunique() == 8
    assert_same_rows(found, run(spec).replicates)


def test_a_dask_worker_with_another_version_is_refused(setup, scheduler, tmp_path):
    preload = write(tmp_path, "import simstudy_tmle.version as v\nv.__version__ = '0.0.1'\n", "older.py")
    with worker(scheduler, tmp_path, "--preload", preload):
        wait_for_workers(scheduler, 1)
        result = cli(*setup[0], "--out", tmp_path / "out", "--scheduler", scheduler)
    assert result.returncode == 2 and "0.0.1" in result.stderr and not parts_in(tmp_path / "out")


def test_a_dask_worker_with_another_python_is_refused(setup, scheduler, tmp_path):
    older = "import distributed.versions as v\nv.get_system_info = lambda: {'python': '3.9.1.final.0'}\n"
    with worker(scheduler, tmp_path, "--preload", write(tmp_path, older, "older.py")):
        wait_for_workers(scheduler, 1)
        result = cli(*setup[0], "--out", tmp_path / "out", "--scheduler", scheduler)
    assert result.returncode == 2 and "Python 3.9.1" in result.stderr


def test_without_dask_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(st.InputError, match=r"\[dask\]"):
        st.run(write(tmp_path), scheduler="tcp://127.0.0.1:1", progress=False)


def test_a_worker_that_holds_memory_is_not_taken_for_leaking():
    @st.estimator
    def hoarder(data, fits):
        import os
        import sys
        import time

        sys.calls = getattr(sys, "calls", 0) + 1
        if sys.calls == 2:
            sys.hoard = b"x" * 400_000_000
        time.sleep(0.3)
        return os.getpid()

    assert (
        run(study(replicates=20, estimators="hoarder", decomposition=False), jobs=2).replicates.estimate.nunique() <= 2
    )
