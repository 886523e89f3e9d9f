import hashlib
import json
import re
import shutil

import pandas as pd
import pytest
from reporting.synthetic import make_results, make_rows

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reading.loading import load_text
from simstudy_tmle.reporting.archive.comparison import differences
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.reporting.results import Results, read_results
from simstudy_tmle.runner.run import execute

STUDY = """
name: ../a study
seed: 7
replicates: 20
dgp:
  variables:
    x: normal(0, 1)
    a: bernoulli(expit(x / 2))
    y: normal(a + x, 1)
roles: {treatment: a, outcome: y}
grid: {n: [60, 120]}
scenarios:
  =é: {outcome: a + x}
estimators: [aipw, tmle]
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    finished = execute(load_text(STUDY, "study"), jobs=1)
    results = Results(finished.manifest, finished.study_text, table=finished.table)
    return archive(results, tmp_path_factory.mktemp("archives"), with_replicates=True)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))


def test_an_archive_has_every_file_with_its_checksum(original):
    files = contents(original)
    manifest = json.loads(files.pop("manifest.json"))
    assert original.parent.name == "a_study"
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\d-{manifest['fingerprint'][:12]}", original.name)
    assert {"study.yaml", "summary.csv", "coverage.csv", "coverage.md", "coverage.tex", "figures/bias.png"} < set(files)
    assert manifest["checksums"] == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert len(read_results(original).replicates) == 80


def test_an_archive_is_never_written_to(tmp_path):
    rows = make_rows({"n": [50]}, ["one"], replicates=1).assign(interaction=None, ci_lower=None)
    results = make_results(rows.astype({"interaction": float, "ci_lower": float}), tmp_path / "results")
    first = archive(results, tmp_path / "archive", with_replicates=True)
    before = contents(first)
    second = archive(results, tmp_path / "archive")
    assert sorted(first.parent.iterdir()) == [first, second]
    assert not (second / "replicates.parquet").exists()
    with pytest.raises(InputError, match="never changed"):
        read_results(first).write_figures()
    assert contents(first) == before
    assert before["replicates.parquet"] == (tmp_path / "results" / "replicates.parquet").read_bytes()
    with pytest.raises(InputError, match="not an archive"):
        verify(tmp_path / "results")


def test_an_untouched_archive_verifies(copy):
    before = contents(copy)
    assert verify(copy, jobs=1).ok
    assert contents(copy) == before


def test_other_versions_and_added_files_are_named_but_pass(copy):
    edit(copy / "manifest.json", '"numpy": "', '"numpy": "0.')
    (copy / "notes.txt").touch()
    verification = verify(copy, jobs=1)
    assert verification.ok
    assert "numpy was 0." in str(verification)
    assert "notes.txt" in str(verification)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("coverage.md", "0.", "1.", "coverage.md was changed"),
        ("study.yaml", "seed: 7", "seed: 8", "n = 120, scenario = '=é, estimator = tmle, estimand = ate: bias was"),
        ("study.yaml", "dgp:", "pgd:", "the study cannot be run"),
        ("manifest.json", '"seed": 7', '"seed": 8', "seed is 8 in manifest.json, but 7 in study.yaml"),
    ],
)
def test_an_edit_fails(copy, name, old, new, expected):
    edit(copy / name, old, new)
    verification = verify(copy, jobs=1)
    assert not verification.ok
    assert expected in str(verification)


@pytest.mark.parametrize("name", ["study.yaml", "summary.csv", "figures/bias.png"])
def test_a_missing_file_fails(copy, name):
    (copy / name).unlink()
    assert f"{name} is missing" in str(verify(copy, jobs=1))


def test_an_edited_cell_is_found_by_the_rerun_even_if_its_checksum_fits(copy):
    manifest = json.loads((copy / "manifest.json").read_text(encoding="utf-8"))
    summary = pd.read_csv(copy / "summary.csv")
    summary.loc[2, "sd"] *= 1.0001
    summary.to_csv(copy / "summary.csv", index=False)
    manifest["checksums"]["summary.csv"] = hashlib.sha256((copy / "summary.csv").read_bytes()).hexdigest()
    (copy / "manifest.json").write_text(json.dumps(manifest))
    verification = verify(copy, jobs=1)
    assert not verification.files
    (line,) = verification.cells
    assert line.startswith("summary.csv: n = 120, scenario = '=é, estimator = aipw, estimand = ate: sd was")


@pytest.mark.parametrize(
    ("row", "differs"),
    [
        ("1,0.95000000001,3e-17,1e7", False),
        ("1,0.951,1e-17,1e7", True),
        ("1,,1e-17,1e7", True),
        ("2,0.95,1e-17,1e7", True),
        ("1,0.95,1e-17,1e7\n1,0.95,1e-17,1e7", True),
    ],
)
def test_only_rounding_is_tolerated(row, differs):
    header = "n,coverage,plugin_bias_sd,mad\n"
    assert bool(differences(header + row, header + "1,0.95,1e-17,1e7", ["n"])) == differs
