"""Which figures apply to a study, and drawing and writing them."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simstudy_tmle.core.columns import BY_TIME
from simstudy_tmle.core.errors import InputError, unknown
from simstudy_tmle.core.figure_kinds import FORMATS, KINDS, file_name
from simstudy_tmle.core.files import atomic
from simstudy_tmle.reporting.figures.choices import Choices
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import Names, chosen

if TYPE_CHECKING:
    from simstudy_tmle.reporting.figures.sheet import StudyFigure

USUAL = Choices()
PRINT_DPI = 600


def applies(results: Summarised, kind: str) -> bool:
    if (column := KINDS[kind].column) not in BY_TIME:
        return bool(results.measure(column).notna().any())
    return any(np.isfinite(matrix).any() for _, matrix in results.rows.by_time(column))


def applicable(results: Summarised) -> list[str]:
    """The kinds that are drawn unasked."""
    settings = len(results.summary().drop_duplicates([*results.grid_keys, "scenario"]))
    return [name for name, kind in KINDS.items() if settings >= kind.least_settings and applies(results, name)]


def draw(results: Summarised, kind: str, choices: Choices = USUAL) -> StudyFigure:
    from simstudy_tmle.reporting.figures.view import View

    _check(results, kind, choices)
    function = getattr(import_module(f"{__package__}.{KINDS[kind].module}"), kind)
    return function(View(results, KINDS[kind], choices))


def write_figures(
    results: Summarised, folder: Path, kinds: Names = None, format: str = "png", choices: Choices = USUAL
) -> dict[Path, str]:
    """Returns each file's caption. With no `kinds`, it draws all that apply and that take the choices."""
    _check_format(format)
    asked = chosen("figure kind", kinds, list(KINDS))
    for kind in asked:
        _check(results, kind, choices)
    if not asked:
        asked = [kind for kind in KINDS if _takes(kind, "measures")] if choices.measures else applicable(results)
        asked = [kind for kind in asked if all(_takes(kind, name) for name in _made(choices))]
    paths = {kind: folder / file_name(kind, format, not choices.are_usual) for kind in asked}
    return {path: write_figure(results, kind, path, choices) for kind, path in paths.items()}


def write_figure(results: Summarised, kind: str, path: Path, choices: Choices) -> str:
    """In the format of the file's suffix. Returns the caption."""
    _check_format(format := path.suffix.lstrip(".").lower())
    figure = draw(results, kind, choices)
    with atomic(path) as temporary:
        temporary.write_bytes(figure.to_bytes(format, PRINT_DPI) if choices.width else figure.to_bytes(format))
    return figure.caption


def _check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(unknown("figure format", format, FORMATS))


def _made(choices: Choices) -> list[str]:
    """Of those that not every kind has."""
    return [name for name in ("x", "colour", "measures") if getattr(choices, name)]


def _takes(kind: str, choice: str) -> bool:
    return choice in KINDS[kind].takes


def _check(results: Summarised, kind: str, choices: Choices) -> None:
    if kind not in KINDS:
        raise InputError(unknown("figure kind", kind, KINDS))
    if not applies(results, kind):
        others = ", ".join(applicable(results)) or "none"
        raise InputError(f"the figure '{kind}' needs {KINDS[kind].needs}; the kinds that these results have: {others}")
    for name in _made(choices):
        is_drawn_so = name == "x" and choices.x == "n" and KINDS[kind].module == "terms"
        if not _takes(kind, name) and not is_drawn_so:
            takers = ", ".join(other for other in KINDS if _takes(other, name))
            raise InputError(f"the figure '{kind}' takes no `{name}`, which is for {takers}")
