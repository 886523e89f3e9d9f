"""A study file in words and equations. It works from the file as written, so it needs no plugins."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.estimation.registry import METHODS
from simstudy_tmle.language.nodes import Name, Node, Range, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.reading.file.document import read_yaml
from simstudy_tmle.reporting.report import mathml


@dataclass(frozen=True)
class ShownEquation:
    """`markup` is HTML. A `for` line has the equations that it repeats."""

    markup: str
    repeated: list[ShownEquation] = field(default_factory=list)


def method_title(name: str, manifest: Mapping[str, Any]) -> str:
    is_own = name in manifest.get("plugins", ()) or name not in METHODS.built_in
    return f"the user-written function {name}" if is_own else METHODS.built_in[name].title


def study_data(text: str) -> dict[str, Any]:
    data = read_yaml(text, "study.yaml", Problems()).data
    return data if isinstance(data, dict) else {}


def equations(block: dict[str, Any] | None) -> list[ShownEquation]:
    return [_equation(str(key), entry) for key, entry in (block or {}).items()]


def parameters(data: dict[str, Any]) -> list[ShownEquation]:
    """Without those that every grid sets, whose written value is never used."""
    grids = data.get("grid") or {}
    grids = grids if isinstance(grids, list) else [grids]
    written = data.get("dgp", {}).get("parameters") or {}
    return equations({name: entry for name, entry in written.items() if not all(name in grid for grid in grids)})


def settings(entry: Any) -> str:
    """Settings on one line, as in a study file."""
    if isinstance(entry, dict):
        return ", ".join(f"{key}: {_nested(part)}" for key, part in entry.items())
    if isinstance(entry, list):
        return f"[{', '.join(map(_nested, entry))}]"
    if entry is None:
        return ""
    return str(entry).lower() if isinstance(entry, bool) else str(entry)


def _nested(entry: Any) -> str:
    return f"{{{settings(entry)}}}" if isinstance(entry, dict) else settings(entry)


def _equation(key: str, entry: Any) -> ShownEquation:
    try:
        if isinstance(entry, dict):
            _, index, _, span = key.split(maxsplit=3)
            header = mathml.value(Name(index)) + mathml.operator("=") + mathml.value(parse(span))
            return ShownEquation(f"<span>For </span>{mathml.formula(header)}:", equations(entry))
        drawn = isinstance(entry, str) and mathml.is_distribution(parse(entry))
        return ShownEquation(
            mathml.formula(_target(parse(key)) + mathml.operator("∼" if drawn else "=") + _right_side(entry))
        )
    except (InputError, ValueError, AssertionError):
        return ShownEquation(f"<code>{html.escape(settings({key: entry}))}</code>")


def _target(node: Node) -> str:
    markup = mathml.value(node)
    return mathml.fenced(markup) if any(isinstance(part, Range) for part in walk(node)) else markup


def _right_side(entry: Any) -> str:
    if isinstance(entry, list):
        return mathml.fenced(mathml.listed([_right_side(part) for part in entry]))
    return mathml.value(parse(str(int(entry) if isinstance(entry, bool) else entry)))
