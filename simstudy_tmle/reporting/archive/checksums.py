"""The checksums of an archive's files."""

from __future__ import annotations

from pathlib import Path

from simstudy_tmle.core.files import sha256


def checksums(folder: Path) -> dict[str, str]:
    """SHA-256 of every file but the manifest, by its path within the folder."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: sha256(paths[name]) for name in sorted(paths) if name != "manifest.json"}
