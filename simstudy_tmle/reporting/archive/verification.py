"""Checking an archive: its files against their checksums, and its tables against a new run of its study."""

from __future__ import annotations

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.archive.checksums import checksums
from simstudy_tmle.reporting.archive.comparison import differences
from simstudy_tmle.reporting.results import Results
from simstudy_tmle.reporting.tables.render import stored_csv
from simstudy_tmle.runner.store.manifest import Manifest, read_manifest, versions
from simstudy_tmle.version import NUMERICAL_VERSION

TABLES = ("summary.csv", "coverage.csv")
MOST_LINES = 20


@dataclass(frozen=True)
class Verification:
    """What differs, line by line. Other versions and added files are reported, but are not failures."""

    folder: Path
    files: list[str]
    cells: list[str]
    versions: list[str]
    added: list[str]

    @property
    def ok(self) -> bool:
        return not self.files and not self.cells

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        sections = {
            "Files that are not as archived": self.files,
            "Differences between the archive and a new run": self.cells,
            "Versions that differ": self.versions,
            "Files that are not part of the archive": self.added,
        }
        verdict = "is verified: its checksums hold, and a new run gives its tables" if self.ok else "is NOT verified"
        lines = [f"{self.folder} {verdict}."]
        for title, entries in sections.items():
            if entries:
                lines += [f"{title}:", *(f"  {entry}" for entry in entries[:MOST_LINES])]
            if len(entries) > MOST_LINES:
                lines.append(f"  and {len(entries) - MOST_LINES:,} more")
        if self.cells and not self.versions:
            lines.append("All versions are those of the archive.")
        return "\n".join(lines)

    __repr__ = __str__


def verify(path: str | os.PathLike[str], jobs: int | None = None, *, data: Any = None) -> Verification:
    """Check the checksums, rerun the study in memory and compare. The archive is only read.

    `data` is the study's data file or data frame, if it has one.
    """
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    if not isinstance(recorded := manifest.get("checksums"), dict):
        raise InputError(f"{folder} is not an archive, since its manifest has no checksums; `archive` makes one")
    found = checksums(folder)
    names = dict.fromkeys(["study.yaml", *TABLES, *recorded])
    faults = {name: fault for name in names if (fault := _fault(recorded.get(name), found.get(name)))}
    try:
        cells = _compare(folder, manifest, _rerun(folder, manifest, jobs, data))
    except (InputError, FileNotFoundError, UnicodeError) as error:
        if "study.yaml" not in faults:
            raise
        cells = [f"the study cannot be run: {error}"]
    files = [f"{name} {fault}" for name, fault in faults.items()]
    return Verification(folder, files, cells, _version_changes(manifest), [name for name in found if name not in names])


def _fault(recorded: str | None, found: str | None) -> str | None:
    if found is None or recorded is None:
        return "is missing" if found is None else "has no checksum"
    return None if found == recorded else "was changed"


def _rerun(folder: Path, manifest: Manifest, jobs: int | None, data: Any) -> Results:
    # Imported here, since making an archive needs neither.
    from simstudy_tmle.reading.loading import load_again
    from simstudy_tmle.reporting.planning.replicates import counts_for
    from simstudy_tmle.runner.run import execute

    copies = f". Their source is in {folder / 'plugins'}, to be read first" if (folder / "plugins").is_dir() else ""
    plugins.require(manifest.get("plugins", ()), copies)
    path = folder / "study.yaml"
    study = load_again(path.read_text(encoding="utf-8-sig"), manifest, data, str(path))
    finished = execute(study, out=None, jobs=jobs, sizer=counts_for)
    return Results(finished.manifest, finished.study_text, table=finished.table)


def _compare(folder: Path, manifest: Manifest, rerun: Results) -> list[str]:
    lines = [
        f"{key} is {manifest.get(key)} in manifest.json, but {rerun.manifest[key]} in study.yaml"
        for key in ("seed", "replicates")
        if manifest.get(key) != rerun.manifest[key]
    ]
    summary = stored_csv(rerun)
    # Before numerical version 3, the efficiency bound had an integration error that was not stated.
    rough = ["efficient_sd"] if manifest.get("numerical_version", 0) < 3 else []
    for name in TABLES:
        try:
            archived = (folder / name).read_bytes().decode("utf-8-sig")
            lines += [f"{name}: {line}" for line in differences(archived, summary, rerun.keys, rough)]
        except (OSError, UnicodeError, csv.Error) as error:
            lines.append(f"{name} cannot be read: {error}")
    return lines


def _version_changes(manifest: Manifest) -> list[str]:
    then = {"numerical version": manifest.get("numerical_version"), **manifest.get("versions", {})}
    now = {"numerical version": NUMERICAL_VERSION, **versions()}
    return [f"{name} was {then[name]} and is {now[name]}" for name in then if name in now and then[name] != now[name]]
