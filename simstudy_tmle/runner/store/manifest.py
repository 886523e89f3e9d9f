"""`manifest.json`: what was run, with which versions."""

from __future__ import annotations

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.files import write_text
from simstudy_tmle.version import FORMAT_VERSION, NUMERICAL_VERSION, __version__

PACKAGE = "simstudy_tmle"
LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "lightgbm", "numba", "matplotlib")

Manifest = dict[str, Any]


class UnreadableManifest(InputError):
    """It is empty, or not JSON."""


def versions() -> dict[str, str]:
    libraries = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # a study that needs it has been refused
            libraries[name] = metadata.version(name)
    return {PACKAGE: __version__, "python": platform.python_version(), **libraries}


def new_manifest(**entries: Any) -> Manifest:
    return {"package": PACKAGE, "format_version": FORMAT_VERSION, "numerical_version": NUMERICAL_VERSION, **entries}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(folder / "manifest.json", json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def read_manifest(folder: Path) -> Manifest:
    path = folder / "manifest.json"
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not a results folder or an archive: it has no manifest.json") from None
    except ValueError as error:
        raise UnreadableManifest(f"{path} cannot be read: {error}; running the study again writes it anew") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int) or manifest.get("package") != PACKAGE:
        raise InputError(f"{path} was not written by {PACKAGE}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but {PACKAGE} {__version__} reads only up to format version "
            f"{FORMAT_VERSION}; upgrade the package"
        )
    return manifest
