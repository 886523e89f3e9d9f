"""Digests of all that determines a row, and of nothing that only labels it."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib import metadata

from simstudy_tmle import version
from simstudy_tmle.learners.registry import libraries_of
from simstudy_tmle.model.study import Analysis, Cell, Study


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@cache
def release_of(library: str) -> str:
    """The first two numbers of a version: a patch release does not change what a learner computes."""
    return ".".join(metadata.version(library).split(".")[:2])


def libraries(analysis: Analysis) -> dict[str, str]:
    """The releases of the libraries that fit an analysis's models."""
    used = {library for model in analysis.models for library in libraries_of(model)}
    return {name: release_of(name) for name in sorted(used)}


def series_fingerprint(cell: Cell, analysis: Analysis) -> str:
    """Of one cell's replicates under one analysis."""
    asked = cell.estimands, cell.decomposition, bool(cell.empirical_influence)
    return _digest(
        version.NUMERICAL_VERSION, cell.seed, cell.n, cell.process.digest, asked, analysis.digest, libraries(analysis)
    )


def study_fingerprint(study: Study) -> str:
    """Of the whole table of rows, and of the labels and title that tables and figures show."""
    series = [
        (
            cell.keys,
            each.scenario,
            each.estimator,
            [estimand.label for estimand in cell.estimands],
            series_fingerprint(cell, each),
        )
        for cell in study.cells
        for each in cell.analyses
    ]
    return _digest(study.name, study.title, study.replicates, series)
