"""A results folder: whose it is, and how its files change together."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import pyarrow as pa

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.figure_kinds import FORMATS, KINDS, file_name
from simstudy_tmle.core.files import atomic, sha256, write_text
from simstudy_tmle.model.study import Study
from simstudy_tmle.runner.store.gather import write_rows
from simstudy_tmle.runner.store.lock import FolderLock
from simstudy_tmle.runner.store.manifest import (
    Manifest,
    UnreadableManifest,
    new_manifest,
    read_manifest,
    write_manifest,
)
from simstudy_tmle.runner.store.parts import has_parts

# Made from the rows, and so wrong once the rows change.
DERIVED = (
    "summary.csv",
    "report.html",
    *(f"figures/{file_name(*each)}" for each in product(KINDS, FORMATS, (False, True))),
)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.parts, self.rows = path, path / "parts", path / "replicates.parquet"
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a folder")
        present = [name for name in ("study.yaml", self.rows.name, *DERIVED) if (path / name).exists()]
        if (manifest := self._manifest()) is None and present and not has_parts(self.parts):
            raise InputError(
                f"{path} holds a {present[0]} that no run wrote; choose another folder, so that it is kept"
            )
        if manifest and "checksums" in manifest:
            raise InputError(f"{path} is an archive, which is never changed; choose another folder")
        self.lock = FolderLock(self.parts)

    def _manifest(self) -> Manifest | None:
        """None if there is none yet, or if ours has been lost or cut short, as by a power cut."""
        try:
            return read_manifest(self.path) if (self.path / "manifest.json").exists() else None
        except UnreadableManifest:
            if has_parts(self.parts) or (self.parts.is_dir() and not any(self.parts.glob("[!.]*"))):
                return None
            raise

    def mark_unfinished(self, study: Study, why: str) -> None:
        """The rows of an earlier run stay, with their study file, until new ones replace them."""
        with self.lock:
            manifest = self._manifest() if self.rows.exists() else None
            described = manifest or new_manifest(name=study.name, title=study.title, grid_keys=study.grid_keys)
            write_manifest(self.path, described | {"status": "unfinished", "unfinished": why})
            if manifest is None:
                self._drop_rows()  # with no manifest, nothing says which study they are of
                write_text(self.path / "study.yaml", study.text)

    def current(self, fingerprint: str) -> Manifest | None:
        """The manifest, if the folder already holds exactly these rows, intact."""
        manifest = self._manifest()
        if manifest and manifest.get("fingerprint") == fingerprint and self.rows.exists():
            return manifest if manifest.get("rows_sha256") == sha256(self.rows) else None
        return None

    def replace_rows(self, study: Study, tables: Iterable[pa.Table]) -> str:
        """Returns the new file's checksum. A kill in between leaves no rows, and never rows under another's study."""
        with atomic(self.rows) as temporary:
            write_rows(tables, study, temporary)
            checksum = sha256(temporary)
            self._drop_rows()
            self.mark_unfinished(study, "its rows were being gathered; run the same command again")
        return checksum

    def _drop_rows(self) -> None:
        for name in (*DERIVED, self.rows.name):
            (self.path / name).unlink(missing_ok=True)

    def finish(self, study: Study, manifest: Manifest) -> None:
        write_text(self.path / "study.yaml", study.text)
        write_manifest(self.path, manifest)

    def note_shares(self, count: int) -> None:
        self.parts.mkdir(parents=True, exist_ok=True)
        (self.parts / f"shares-{count}").touch()

    def share_counts(self) -> list[int]:
        """Into how many shares the study has been cut since it was last gathered."""
        return sorted(int(count) for path in self.parts.glob("shares-*") if (count := path.name[7:]).isdigit())

    def forget_shares(self) -> None:
        for count in self.share_counts():
            (self.parts / f"shares-{count}").unlink(missing_ok=True)
