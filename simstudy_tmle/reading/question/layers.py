"""Merging the settings of `analysis`, a scenario and an estimator, with the place where each was written."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from simstudy_tmle.core.errors import Place, Problems
from simstudy_tmle.reading.file.document import Document, KeyPath
from simstudy_tmle.reading.file.schema import MODEL_KEYS, ModelSpec, Settings
from simstudy_tmle.reading.question.learner_params import learner_names


@dataclass(frozen=True)
class Written:
    value: Any
    place: Place


# A model maps its keys to what was written. Parameters are keys `params.NAME`, so they merge one by one too. A
# formula, `oracle` or `known` is a whole model, which replaces and is replaced.
ModelLayer = dict[str, Written]
Layer = dict[str, Written]


def read_layer(settings: Settings, path: KeyPath, document: Document, columns: Collection[str]) -> Layer:
    """`columns` are read as formulas, even where they are spelt like a learner."""
    layer = {}
    for key in sorted(settings.model_fields_set):
        value = getattr(settings, key)
        if key in MODEL_KEYS:
            listed = ((*path, key, 0) in document.lines) or len(value) > 1
            paths = [(*path, key, index) if listed else (*path, key) for index in range(len(value))]
            value = [_model(model, at, document, columns) for model, at in zip(value, paths, strict=True)]
        layer[key] = Written(value, document.place(*path, key))
    return layer


def _model(spec: ModelSpec, path: KeyPath, document: Document, columns: Collection[str]) -> ModelLayer:
    if "written" in spec.model_fields_set:
        value = repr(spec.written) if isinstance(spec.written, int | float) else spec.written
        named = not isinstance(value, str) or (value not in columns and _names_learner(value))
        return {"learner" if named else "formula": Written(value, document.place(*path))}
    keys = sorted(spec.model_fields_set - {"params"})
    layer = {key: Written(getattr(spec, key), document.place(*path, key)) for key in keys}
    layer |= {
        f"params.{name}": Written(value, document.place(*path, "params", name)) for name, value in spec.params.items()
    }
    if "library" in layer:
        members = [_model(model, (*path, "library", i), document, columns) for i, model in enumerate(spec.library)]
        layer["library"] = Written(members, layer["library"].place)
    return layer


def _names_learner(text: str) -> bool:
    return text.lower() in learner_names() or text.startswith("sklearn.")


def merge(earlier: Layer, later: Layer) -> Layer:
    merged = earlier | later
    for key in (key for key in MODEL_KEYS if key in earlier and key in later):
        if pairs := _pairs(earlier[key].value, later[key].value):
            models = [new if _is_whole(old) or _is_whole(new) else old | new for old, new in pairs]
            merged[key] = Written(models, later[key].place)
    if "params" in earlier and "params" in later:
        merged["params"] = Written(earlier["params"].value | later["params"].value, later["params"].place)
    return merged


def report_clashes(scenario: tuple[str, Layer], estimator: tuple[str, Layer], problems: Problems) -> None:
    """A row would carry the scenario's label and not follow it."""
    for key in sorted(scenario[1].keys() & estimator[1].keys()):
        first, second = scenario[1][key].value, estimator[1][key].value
        hint = ""
        if key in MODEL_KEYS:
            pairs = _pairs(first, second)
            if pairs and not any(_is_whole(old) or _is_whole(new) or old.keys() & new.keys() for old, new in pairs):
                continue
            hint = "; to combine them, write {features: ...} in one and {learner: ...} in the other"
        elif key == "params" and not first.keys() & second.keys():
            continue
        cause = f"scenario '{scenario[0]}' and estimator '{estimator[0]}' both set '{key}', so the labels would mislead"
        problems.add(estimator[1][key].place, cause + hint)


def _pairs(first: list[ModelLayer], second: list[ModelLayer]) -> list[tuple[ModelLayer, ModelLayer]]:
    times = max(len(first), len(second))
    if not {len(first), len(second)} <= {1, times} or not times:
        return []
    return list(zip(first * (times // len(first)), second * (times // len(second)), strict=True))


def _is_whole(model: ModelLayer) -> bool:
    return "formula" in model or "known" in model
