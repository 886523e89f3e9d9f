"""Which figures apply to a study, and drawing and writing them."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simstudy_tmle.core.columns import BY_TIME
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.figure_kinds import FORMATS, KINDS, file_name
from simstudy_tmle.core.files import atomic
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import Names, chosen

if TYPE_CHECKING:
    from simstudy_tmle.reporting.figures.sheet import StudyFigure


def applies(results: Summarised, kind: str) -> bool:
    if (column := KINDS[kind].column) not in BY_TIME:
        return bool(results.measure(column).notna().any())
    return any(np.isfinite(matrix).any() for _, matrix in results.rows.by_time(column))


def applicable(results: Summarised) -> list[str]:
    return [kind for kind in KINDS if applies(results, kind)]


def draw(
    results: Summarised, kind: str, x: str | None = None, where: Mapping[str, object] | None = None
) -> StudyFigure:
    from simstudy_tmle.reporting.figures.view import View

    _check(results, kind)
    function = getattr(import_module(f"{__package__}.{KINDS[kind].module}"), kind)
    return function(View(results, KINDS[kind], x, where or {}))


def write_figures(
    results: Summarised,
    folder: Path,
    kinds: Names = None,
    format: str = "png",
    x: str | None = None,
    where: Mapping[str, object] | None = None,
) -> list[Path]:
    if format not in FORMATS:
        raise InputError(unknown("figure format", format, FORMATS))
    asked = chosen("figure kind", kinds, list(KINDS))
    for kind in asked:
        _check(results, kind)
    paths = {kind: folder / file_name(kind, format, bool(x or where)) for kind in asked or applicable(results)}
    for kind, path in paths.items():
        with atomic(path) as temporary:
            temporary.write_bytes(draw(results, kind, x, where).to_bytes(format))
    return list(paths.values())


def _check(results: Summarised, kind: str) -> None:
    if kind not in KINDS:
        raise InputError(unknown("figure kind", kind, KINDS))
    if not applies(results, kind):
        others = ", ".join(applicable(results)) or "none"
        raise InputError(f"the figure '{kind}' needs {KINDS[kind].needs}; the kinds that these results have: {others}")
