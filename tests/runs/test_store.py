"""Finished work is never lost, and old and new rows are never mixed."""

import errno
import gc
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASE_TEXT, DATA, KEY, OVER_TIME, assert_same_rows, run, study, write

import simstudy_tmle as st
from simstudy_tmle import version
from simstudy_tmle.diagnostics.reference import reference_of
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.model import sizes
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.runner import pools
from simstudy_tmle.runner.block import compute_block
from simstudy_tmle.runner.store import gather


@pytest.fixture
def computed(monkeypatch):
    """A function that gives the number of rows computed since it was last called."""
    tasks, compute = [], pools.compute
    monkeypatch.setattr(pools, "compute", lambda task, reference: tasks.append(task) or compute(task, reference))

    def count():
        rows = sum(task.rows for task in tasks)
        tasks.clear()
        return rows

    return count


@pytest.fixture
def base(tmp_path):
    return st.load(write(tmp_path))


def part_files(out):
    return sorted(out.glob("parts/*/*.parquet"))


def test_the_folder_holds_the_rows_in_order(base, tmp_path):
    results = run(st.load(base, {"estimands": ["ate", "att"]}), out=tmp_path / "out")
    assert {path.name for path in results.folder.iterdir()} == {
        "study.yaml",
        "manifest.json",
        "replicates.parquet",
        "summary.csv",
        "parts",
    }
    rows = pd.read_parquet(results.folder / "replicates.parquet")
    order = pd.MultiIndex.from_product(
        [[200], ["both_correct", "Q_wrong"], ["aipw", "tmle"], ["ate", "att"], range(1, 7)]
    )
    assert list(rows[KEY].itertuples(index=False, name=None)) == list(order)
    assert_same_rows(run(results.folder / "study.yaml").replicates, rows)


@pytest.mark.parametrize(
    ("edit", "new_rows"),
    [
        ({}, 0),
        ({"title": "Another", "scenarios.renamed": {"outcome": "a + x1", "propensity": "x1 + x2"}}, 0),
        ({"scenarios.g_wrong": {"propensity": "x1"}}, 12),
        ({"estimators": ["gcomp", "tmle", "aipw"]}, 12),
        ({"grid.n": [100, 200]}, 24),
        ({"replicates": 9}, 12),
        ({"replicates": 2}, 0),
        ({"scenarios.Q_wrong.outcome": "a"}, 12),
        ({"analysis.fluctuation": "linear"}, 12),
        ({"dgp.parameters.tau": 4}, 24),
        ({"seed": 2}, 24),
        ({"decomposition": False}, 24),
    ],
)
def test_an_edit_computes_only_what_it_changes_and_undoing_it_is_free(base, tmp_path, computed, edit, new_rows):
    before, edited = run(base, out=tmp_path / "out").replicates, st.load(base, edit)
    expected = run(edited).replicates
    computed()
    assert_same_rows(run(edited, out=tmp_path / "out").replicates, expected)
    assert computed() == new_rows
    assert_same_rows(run(base, out=tmp_path / "out").replicates, before)
    assert computed() == 0


def test_rows_do_not_depend_on_blocks_or_windows(monkeypatch):
    spec = study(
        replicates=23, estimators=["tmle", "drtmle"], estimands=["ate", "mean(control)"], analysis={"folds": 2}
    )
    expected = run(spec).replicates
    monkeypatch.setattr(sizes, "LARGEST_BLOCK", 3)
    monkeypatch.setattr(gather, "ROWS_AT_ONCE", 10)
    assert_same_rows(run(spec).replicates.sort_values(KEY), expected.sort_values(KEY))


def test_an_edited_plugin_is_recomputed(tmp_path):
    def estimates(value):
        st.load_plugin(
            write(
                tmp_path,
                f"import simstudy_tmle as st\ndef part(): return {value}\n"
                "@st.estimator\ndef fixed(data, fits): return part()\n",
                "plugin.py",
            )
        )
        return set(run(study(estimators="fixed"), out=tmp_path / "out").replicates.estimate)

    assert [estimates(1), estimates(2), estimates(1)] == [{1}, {2}, {1}]
    assert len(list(tmp_path.glob("out/parts/*/"))) == 2


def test_a_version_that_computes_differently_reuses_nothing(base, tmp_path, computed, monkeypatch):
    run(base, out=tmp_path / "out")
    monkeypatch.setattr(version, "NUMERICAL_VERSION", version.NUMERICAL_VERSION + 1)
    assert len(st.read_results(tmp_path / "out").replicates) == computed() == 24
    run(base, out=tmp_path / "out")
    assert computed() == 24


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: b"", lambda data: data[:200] + bytes(400) + data[600:]]
)
def test_a_damaged_part_is_named_and_recomputed(base, tmp_path, computed, capsys, damage):
    expected = run(base, out=(out := tmp_path / "out")).replicates
    part = part_files(out)[0]
    part.write_bytes(damage(part.read_bytes()))
    (out / "replicates.parquet").write_bytes(b"also lost")
    computed()
    assert_same_rows(run(base, out=out, progress=True).replicates, expected)
    assert computed() == 6 and part.name in capsys.readouterr().err


def test_a_full_disk_loses_nothing(base, tmp_path, computed, monkeypatch):
    spec, write_bytes, written = st.load(base, {"grid.n": [100, 200]}), Path.write_bytes, []

    def limited(path, data):
        written.append(path)
        write_bytes(path, data[: None if len(written) <= 4 else 10])
        if len(written) > 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(st.RunError, match="No space left"):
        patch.setattr(Path, "write_bytes", limited)
        run(spec, out=tmp_path / "out")
    computed()
    resumed = run(spec, out=tmp_path / "out").replicates
    assert computed() == 24
    assert_same_rows(resumed, run(spec).replicates)


def test_other_files_in_the_folder_are_left_alone(base, tmp_path):
    theirs = [write(tmp_path, "mine", name) for name in ("notes.txt", "data.parquet")]
    run(base, out=tmp_path)
    run(base, out=tmp_path, replicates=3)
    assert [path.read_text() for path in theirs] == ["mine"] * 2 and (tmp_path / "base.yaml").read_text() == BASE_TEXT


@pytest.mark.parametrize("name", ["summary.csv", "study.yaml", "manifest.json", "replicates.parquet"])
def test_a_strangers_file_with_one_of_our_names_is_refused(base, tmp_path, name):
    path = write(tmp_path, "{}", name)
    with pytest.raises(st.InputError, match=name):
        run(base, out=tmp_path)
    assert path.read_text() == "{}" and not (tmp_path / "parts").exists()


def test_figures_of_earlier_rows_do_not_stay(base, tmp_path):
    [figure] = run(base, out=tmp_path / "out").write_figures("bias")
    run(base, out=tmp_path / "out")
    assert figure.exists()
    run(base, out=tmp_path / "out", replicates=3)
    assert not figure.exists()


def test_shares_in_any_order_and_in_different_folders(base, tmp_path, computed, capsys):
    st.run_share(base, "4/4", tmp_path / "first", 1)
    st.run_share(base, "1/4", tmp_path / "first", 1)
    assert "shares 2, 3 of 4 are missing" in capsys.readouterr().err
    with pytest.raises(st.InputError, match="shares 2, 3 of 4 are missing"):
        st.read_results(tmp_path / "first")
    st.run_share(base, "2/4", tmp_path / "second", 1)
    shutil.copytree(tmp_path / "second", tmp_path / "first", dirs_exist_ok=True)
    computed(), capsys.readouterr()
    gathered = run(base, out=tmp_path / "first", progress=True).replicates
    assert computed() == 4 and "share 3 of 4 is missing" in capsys.readouterr().err
    assert_same_rows(gathered, run(base).replicates)


def test_replay_gives_the_stored_rows(base, tmp_path):
    results = run(base, out=tmp_path / "out")
    expected = results.replicates.query("replicate == 4 and scenario == 'Q_wrong'")
    assert_same_rows(st.replay(results.folder, 4, {"scenario": "Q_wrong", "n": "200"}), expected)


def test_a_newer_format_is_refused_by_name(base, tmp_path):
    manifest = run(base, out=tmp_path / "out").manifest
    write(tmp_path / "out", json.dumps(manifest | {"format_version": 99}), "manifest.json")
    for action in (lambda: st.read_results(tmp_path / "out"), lambda: run(base, out=tmp_path / "out")):
        with pytest.raises(st.InputError, match="format version 99"):
            action()


def test_a_folder_of_format_version_1_opens_whole():
    folder = DATA / "results_format_1"
    results, stored = st.read_results(folder), pd.read_csv(folder / "summary.csv")
    assert_same_rows(results.replicates, pd.read_parquet(folder / "replicates.parquet"))
    for measure in ("bias", "coverage", "interaction_sd"):
        assert list(results.summary()[measure]) == pytest.approx(list(stored[measure]))
    assert st.load(folder / "study.yaml").rows == len(results.replicates)


def test_an_archive_of_format_version_1_opens_and_verifies():
    folder = DATA / "archive_format_1"
    assert list(st.read_results(folder).summary().bias) == pytest.approx(list(pd.read_csv(folder / "summary.csv").bias))
    assert (verification := verify(folder, jobs=1)).ok, str(verification)


def test_integrated_true_regressions_do_not_depend_on_the_size_of_a_block():
    rule = {"regimes": {"high": "L[t] > 0"}, "estimands": "mean(high)"}
    steps = OVER_TIME["for t in 1..2"]
    variables = {"W": "normal(0, 1)", "L[0]": 0, "A[0]": 0, "for t in 1..3": steps, "Y": "bernoulli(expit(L3 - A3))"}
    [cell] = st.load(study(variables, 100, roles={"treatment": "A[1..3]", "outcome": "Y"}, **rule)).cells
    alone, among = (compute_block(cell, reference_of(cell), cell.analyses, range(1, stop))[0] for stop in (2, 101))
    assert alone["linear_term_error"][0] > 0
    for name in ("interaction", "outcome_error", "reference_error"):
        assert alone[name][0] == pytest.approx(among[name][0], abs=1e-10)


def test_a_block_with_resamples_leaves_nothing_behind():
    run(study(analysis={"se": "bootstrap", "resamples": 5}))
    assert not [each for each in gc.get_objects() if type(each) is Nuisances]
