"""The kinds of figure, which of them apply to a study, and their files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simstudy_tmle.errors import InputError, unknown
from simstudy_tmle.files import atomic
from simstudy_tmle.reporting.contents import Names, chosen
from simstudy_tmle.runner.folder import FORMATS, SELECTION

if TYPE_CHECKING:
    from simstudy_tmle.reporting.figures.sheet import StudyFigure
    from simstudy_tmle.reporting.results import Results


@dataclass(frozen=True)
class Kind:
    """It is drawn by the function of its name in `module`, if `column` (of the summary or the rows) has values."""

    module: str
    column: str
    needs: str
    title: str


KINDS = {
    "vanishing": Kind("terms", "interaction_mean", "the error decomposition", "The interaction term"),
    "decomposition": Kind("terms", "interaction_mean", "the error decomposition", "The terms of the error"),
    "coverage": Kind("measures", "coverage", "confidence intervals", "Coverage"),
    "bias": Kind("measures", "bias", "estimates", "Bias"),
    "sd": Kind("measures", "sd", "estimates from two or more replicates", "Standard deviation"),
    "zipper": Kind("replicates", "coverage", "confidence intervals", "Ranked intervals"),
    "estimates": Kind("replicates", "bias", "estimates", "Estimates around the truth"),
    "calibration": Kind("by_time", "score_by_time", "a regime's mean as an estimand", "Calibration by time"),
    "influence": Kind("terms", "influence_gap_mean", "empirical_influence: true", "Empirical and efficient influence"),
}


def applies(results: Results, kind: str) -> bool:
    column, summary = KINDS[kind].column, results.summary()
    if column in summary:
        return bool(summary[column].notna().any())
    return any(np.isfinite(matrix).any() for _, matrix in results.rows.by_time(column))


def applicable(results: Results) -> list[str]:
    return [kind for kind in KINDS if applies(results, kind)]


def draw(results: Results, kind: str, x: str | None = None, where: Mapping[str, object] | None = None) -> StudyFigure:
    from simstudy_tmle.reporting.figures.view import View

    _check(results, kind)
    function = getattr(import_module(f"{__package__}.{KINDS[kind].module}"), kind)
    return function(View(results, KINDS[kind], x, where or {}))


def write_figures(
    results: Results,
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
    suffix = SELECTION if x or where else ""
    paths = {kind: folder / f"{kind}{suffix}.{format}" for kind in asked or applicable(results)}
    for kind, path in paths.items():
        with atomic(path) as temporary:
            temporary.write_bytes(draw(results, kind, x, where).to_bytes(format))
    return list(paths.values())


def _check(results: Results, kind: str) -> None:
    if kind not in KINDS:
        raise InputError(unknown("figure kind", kind, KINDS))
    if not applies(results, kind):
        others = ", ".join(applicable(results)) or "none"
        raise InputError(f"the figure '{kind}' needs {KINDS[kind].needs}; the kinds that these results have: {others}")
