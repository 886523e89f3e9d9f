"""Digests of all that determines a row, and of nothing that only labels it."""

from __future__ import annotations

import hashlib
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache
from importlib import metadata

from simstudy_tmle import version
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.nodes import Node
from simstudy_tmle.learners.registry import learner_of, libraries_of
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.study import Cell, Study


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


def _essence(value: object) -> object:
    """A dataclass as its fields that differ from their defaults, so that a release may add one."""
    if isinstance(value, Model) and not value.is_fixed and (declared := learner_of(value).params):
        defaults = {name: each.default for name, each in declared.model_fields.items()}
        value = replace(value, params={name: each for name, each in value.params.items() if each != defaults.get(name)})
    if isinstance(value, Formula):
        return value.text
    if isinstance(value, Node):
        return repr(value)
    if is_dataclass(value):
        written = ((each.name, getattr(value, each.name), each.default) for each in fields(value) if each.repr)
        return type(value).__name__, [
            (name, _essence(each)) for name, each, default in written if each != default and each != {}
        ]
    if isinstance(value, dict):
        return [(_essence(key), _essence(each)) for key, each in value.items()]
    return [_essence(each) for each in value] if isinstance(value, tuple | list) else value


@lru_cache(maxsize=4096)
def _analysis_digest(analysis: Analysis) -> str:
    return _digest(_essence(analysis))


def series_fingerprint(cell: Cell, analysis: Analysis) -> str:
    """Of one cell's replicates under one analysis."""
    asked = _essence(cell.decomposition), bool(cell.empirical_influence), _analysis_digest(analysis)
    return _digest(version.NUMERICAL_VERSION, cell.seed, cell.n, cell.process.digest, asked, libraries(analysis))


def study_fingerprint(study: Study) -> str:
    """Of the whole table of rows, and of the labels and title that tables and figures show."""
    series = [
        (
            cell.keys,
            each.scenario,
            each.estimator,
            each.estimand.label,
            each.estimand.null,
            series_fingerprint(cell, each),
        )
        for cell in study.cells
        for each in cell.analyses
    ]
    title = (study.title, study.labels) if study.labels else study.title
    return _digest(study.name, title, study.counts or study.replicates, series)
