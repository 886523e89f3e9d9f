"""Each command as a user types it."""

import io
import json
import sys

import pandas as pd
import pytest
from helpers import BASE_TEXT, cli, write

import simstudy_tmle as st
from simstudy_tmle.cli import app, main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder, and gives its status, output and notices."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["simstudy-tmle", *map(str, arguments)])
        monkeypatch.setattr("gc.freeze", lambda: None)
        monkeypatch.setattr("gc.set_threshold", lambda _: None)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return invoke


def test_from_init_to_a_verified_archive(command, tmp_path):
    assert "vanishing_term" in command("init")[1]
    assert command("init", "starter")[0] == 0
    assert command("init", "starter")[0] == 2
    status, out, err = command("run", "starter.yaml", "--replicates", 10, "--set", "grid.n=[100,150]", "--jobs", 1)
    assert status == 0 and "coverage" in out and "160 to compute" in err and max(map(len, out.splitlines())) <= 100
    assert (tmp_path / "results/starter/figures/vanishing.png").stat().st_size > 10_000
    assert out.startswith(
        command("summary", "results/starter")[1] + "\n" + command("explain", "results/starter")[1][:80]
    )
    assert (
        r"\toprule"
        in command("summary", "results/starter", "--format", "latex", "--measures", "bias,coverage", "--across", "n")[1]
    )
    assert (
        command("plot", "results/starter", "--kind", "bias", "--format", "svg", "--where", "estimator=tmle")[1]
        .strip()
        .endswith("bias-selection.svg")
    )
    assert command("report", "results/starter")[1].strip().endswith("report.html")
    archive = command("archive", "results/starter")[1].splitlines()[-1]
    assert command("verify", archive, "--jobs", 1)[0] == 0
    write(archive, "edited", "coverage.md")
    assert command("verify", archive, "--jobs", 1)[0] == 1
    assert command("run", "starter.yaml", "--out", archive)[0] == 2


@pytest.mark.parametrize("sizes", [["n=100", "n=2e2"], ["n=100,200"], ["n=[100, 200]"]])
def test_where_takes_several_values(command, tmp_path, sizes):
    command("run", write(tmp_path), "--set", "grid.n=[100,150,200]", "--jobs", 1, "--no-figures")
    options = [part for pair in (*sizes, "scenario=Q_wrong") for part in ("--where", pair)]
    expected = pd.read_csv("results/base/summary.csv").query("n != 150 and scenario == 'Q_wrong'")
    found = pd.read_csv(io.StringIO(command("summary", "results/base", "--format", "csv", *options)[1]))
    assert list(found.bias) == list(expected.bias)
    table = command("summary", "results/base", "--measures", "plugin_bias_mean", *options)[1]
    assert table.count("0 (0)") == 4 and "150" not in table
    assert command("replay", "results/base", "--replicate", 1, *options)[1].count("\nestimate ") == 4


def test_a_plugin_that_was_not_loaded_is_named(tmp_path):
    plugin = write(tmp_path, "import simstudy_tmle as st\nst.estimator(lambda data, fits: 1, name='one')\n", "own.py")
    line = ["run", write(tmp_path), "--set", "estimators=one", "--out", tmp_path / "out", "--jobs", 1, "--no-figures"]
    assert "--plugin FILE.py" in cli(*line).stderr
    assert cli(*line, "--plugin", plugin).returncode == 0
    assert "run with your own one" in cli("replay", tmp_path / "out", "--replicate", 1).stderr


def test_check_previews_the_study(command, tmp_path):
    path = write(tmp_path, BASE_TEXT.replace("outcome: a + x1,    ", "") + "empirical_influence: true\n")
    status, out, _ = command("check", path)
    assert status == 0 and not (tmp_path / "results").exists()
    for expected in (
        "ate       5",
        "efficiency bound",
        "effective sample",
        "x1 + x2 + a",
        "24 rows",
        "200 refits of glm",
        "Expected run time",
    ):
        assert expected in out


@pytest.mark.parametrize(("name", "read"), [("data.csv", pd.read_csv), ("data.parquet", pd.read_parquet)])
def test_sample_writes_the_replicates_data(command, tmp_path, name, read):
    assert command("sample", write(tmp_path), "--n", "1e2", "--replicate", 3, "--out", name)[0] == 0
    pd.testing.assert_frame_equal(read(name), st.sample("base.yaml", 100, 3))
    assert list(read(name)) == ["x1", "x2", "a", "y", "fold"]


def test_an_estimator_that_always_fails(tmp_path):
    plugin = write(
        tmp_path, "import simstudy_tmle as st\n@st.estimator\ndef broken(data, fits):\n    return 1 / 0\n", "plugin.py"
    )
    options = [
        "--plugin",
        plugin,
        "--set",
        "estimators=[aipw,broken]",
        "--out",
        tmp_path / "out",
        "--jobs",
        1,
        "--no-figures",
    ]
    result = cli("run", write(tmp_path), *options)
    assert result.returncode == 1 and result.stderr.index("ZeroDivisionError") < result.stderr.index("computed in")
    assert list(pd.read_csv(tmp_path / "out/summary.csv").failed) == [0, 6, 0, 6]
    replay = cli("replay", tmp_path / "out", "--replicate", 2, "--where", "estimator=broken", "--plugin", plugin)
    assert replay.returncode == 1 and "Traceback" in replay.stderr and "return 1 / 0" in replay.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run vanishing", "vanishing_term"),
        ("run base.yaml --jobs 0", "jobs"),
        ("run base.yaml --shard 3/2", "I/K"),
        ("run base.yaml --set n", "KEY=VALUE"),
        ("run base.yaml --replicates 0", "replicates"),
        ("run base.yaml --out base.yaml", "not a folder"),
        ("run base.yaml --plugin none.py", "none.py"),
        ("sample base.yaml --out data.txt", ".csv"),
        ("sample base.yaml --out data.csv --replicate 0", "from 1"),
        ("sample base.yaml --out data.csv --where m=1", "unknown key"),
        ("summary .", "manifest.json"),
        ("verify nowhere", "manifest.json"),
        ("init startr", "starter"),
    ],
)
def test_bad_input_has_status_2(command, tmp_path, arguments, message):
    write(tmp_path)
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "") and message in err


def test_schema_is_json(command):
    assert "dgp" in json.loads(command("schema")[1])["required"]


def test_every_command_is_in_the_manual():
    from helpers import ROOT

    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert all(f"`{each.callback.__name__}" in manual for each in app.registered_commands)
