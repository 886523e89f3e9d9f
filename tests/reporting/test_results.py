import pytest
from reporting.synthetic import make_results, make_rows

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.results import read_results
from simstudy_tmle.reporting.summary import rows as row_sources

UNFINISHED = {"status": "unfinished", "unfinished": "share 2 of 3 is missing"}


def test_an_unfinished_run_is_read_with_a_warning_but_not_archived(tmp_path):
    results = make_results(make_rows(), tmp_path, **UNFINISHED)
    assert "share 2 of 3 is missing" in " ".join(repr(results).split())
    with pytest.raises(InputError, match="share 2 of 3 is missing"):
        archive(results, tmp_path / "archive")
    (tmp_path / "replicates.parquet").unlink()
    with pytest.raises(InputError, match="share 2 of 3 is missing"):
        read_results(tmp_path)


def test_a_damaged_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="not a results folder"):
        read_results(tmp_path)
    make_results(make_rows(), tmp_path)
    path = tmp_path / "replicates.parquet"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"replicates\.parquet cannot be read"):
        read_results(tmp_path)


def test_a_later_run_into_the_folder_is_never_mixed_in(tmp_path):
    first = make_results(make_rows(replicates=10), tmp_path)
    make_results(make_rows(replicates=20), tmp_path, fingerprint="ff")
    assert first.replicates["replicate"].max() == 10
    with pytest.raises(InputError, match="another run"):
        first.write_summary()


def test_results_in_memory_write_no_files():
    with pytest.raises(InputError, match="only in memory"):
        make_results(make_rows()).write_figures()


def test_changing_a_returned_frame_changes_no_later_table():
    results = make_results(make_rows())
    summary = results.summary()
    summary["bias"] = results.replicates["estimate"] = 99.0
    assert (results.summary()["bias"] < 1).all()


def test_a_large_file_read_in_batches_gives_the_same_summary(tmp_path, monkeypatch):
    rows = make_rows(estimators=["aipw", "tmle"], times=3)
    monkeypatch.setattr(row_sources, "BATCH_ROWS", 37)
    monkeypatch.setattr(row_sources, "LARGEST_COPIED_BYTES", 0)
    assert make_results(rows, tmp_path).summary().equals(make_results(rows).summary())
