"""Keys set from outside the file, as by `--set`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from simstudy_tmle.core.errors import InputError, Place, Problems, unknown
from simstudy_tmle.reading.file.document import Document, KeyPath, mentions, plain


def apply_overrides(document: Document, overrides: Mapping[str, Any], problems: Problems) -> None:
    """Set dotted keys. A key under a list of grids is set in each of them."""
    paths = {key: re.split(r"(?<!\.)\.(?!\.)", key) for key in overrides}
    before = {section: list(_section(document, section)) for section in ("parameters", "variables")}
    for key, value in overrides.items():
        document.text = None
        with problems.at(Place("--set", None, key)):
            _set(document, document.data, (), paths[key], value)
    for key, path in paths.items():
        if len(path) == 3 and path[0] == "dgp" and path[1] in before:
            with problems.at(Place("--set", None, key)):
                _check_effect(document, path[1], path[2], before[path[1]])


def _section(document: Document, name: str) -> dict[str, Any]:
    dgp = document.data.get("dgp")
    return dgp[name] if isinstance(dgp, dict) and isinstance(dgp.get(name), dict) else {}


def _set(document: Document, holder: Any, path: KeyPath, keys: list[str], value: Any) -> None:
    if isinstance(holder, list) and holder and all(isinstance(item, dict) for item in holder):
        for index, item in enumerate(holder):
            _set(document, item, (*path, index), keys, value)
    elif not isinstance(holder, dict):
        outer = ".".join(map(str, path))
        raise InputError(f"cannot set '{keys[0]}' inside '{outer}', which is not a mapping; set '{outer}' as a whole")
    elif len(keys) == 1:
        holder[keys[0]] = plain(value)
        document.overridden.add((*path, keys[0]))
    else:
        if holder.get(keys[0]) is None:
            holder[keys[0]] = {}
            document.overridden.add((*path, keys[0]))
        _set(document, holder[keys[0]], (*path, keys[0]), keys[1:], value)


def _check_effect(document: Document, section: str, name: str, before: list[str]) -> None:
    """Refuse what would leave the study as it was, while the user believes it changed."""
    grids = grid if isinstance(grid := document.data.get("grid"), list) else [grid]
    if section == "parameters" and all(isinstance(grid, dict) and name in grid for grid in grids):
        if name in before:
            raise InputError(f"the grid sets '{name}' in every cell; set grid.{name}")
    elif name not in before and name.isidentifier() and mentions(document.data, name) < 2:
        raise InputError(f"nothing uses it: {unknown(section.removesuffix('s'), name, before)}")
