"""Freezing a study's tables and figures, with all that is needed to check them later."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.files import folder_name, write_text
from simstudy_tmle.reporting.archive.checksums import checksums
from simstudy_tmle.reporting.figures.catalogue import applicable, draw
from simstudy_tmle.reporting.results import Results
from simstudy_tmle.reporting.tables.render import coverage_keys, render, stored_csv
from simstudy_tmle.reporting.tables.spreadsheet import write_csv
from simstudy_tmle.runner.store.manifest import versions, write_manifest

DEFAULT_ROOT = Path("results", "archive")


def archive(results: Results, to: str | os.PathLike[str] | None = None, with_replicates: bool = False) -> Path:
    """Write the new folder `TO/NAME/DATE-FINGERPRINT`, with -2, -3, ... added if that exists, and return it."""
    if results.unfinished:
        raise InputError(f"an unfinished study cannot be archived: {results.unfinished}")
    parent = Path(DEFAULT_ROOT if to is None else to).expanduser() / folder_name(results.manifest["name"])
    draft = parent / f".{uuid.uuid4().hex}.tmp"
    now = datetime.now(UTC)
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"cannot make an archive in {parent}: {error.strerror}") from None
    try:
        _write_files(results, draft, with_replicates)
        archived = {"at": now.isoformat(timespec="seconds"), "versions": versions()}
        manifest = {key: value for key, value in results.manifest.items() if key != "plugin_files"}
        write_manifest(draft, {**manifest, "archived": archived, "checksums": checksums(draft)})
        return _publish(draft, f"{now:%Y-%m-%d}-{folder_name(results.manifest['fingerprint'])[:12]}")
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_files(results: Results, folder: Path, with_replicates: bool) -> None:
    write_text(folder / "study.yaml", results.study_text)
    write_csv(folder / "summary.csv", stored_csv(results))
    write_csv(folder / "coverage.csv", stored_csv(results, ["coverage", "intervals", "level"]))
    for suffix, format in (("md", "markdown"), ("tex", "latex")):
        write_text(folder / f"coverage.{suffix}", render(results, format, "coverage", coverage_keys(results)))
    (folder / "figures").mkdir()
    for kind in applicable(results):
        (folder / "figures" / f"{kind}.png").write_bytes(draw(results, kind).to_small_png())
    _write_plugins(results.manifest.get("plugin_files", []), folder / "plugins")
    if with_replicates:
        results.rows.save(folder / "replicates.parquet")


def _write_plugins(files: list[dict[str, str]], folder: Path) -> None:
    """They are there to be read. Nothing runs them unless `--plugin` names them."""
    for index, file in enumerate(files):
        parts = [re.sub(r"[^\w. -]", "_", part) for part in file["name"].split("/") if part.strip(". ")]
        is_inside = not file["name"].startswith("/")
        path = folder.joinpath(*(parts if is_inside else parts[-1:]))
        write_text(folder / str(index) / path.name if path.exists() else path, file["text"])


def _publish(draft: Path, name: str) -> Path:
    """One rename, so that an archive is either whole or absent."""
    candidates = (draft.with_name(name if number == 1 else f"{name}-{number}") for number in count(1))
    while True:
        target = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        try:
            return draft.rename(target)
        except OSError:
            if not target.exists():  # Otherwise another process has just taken the name.
                raise
