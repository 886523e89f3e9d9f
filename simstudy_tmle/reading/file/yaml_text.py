"""A study's plain values as the text of a study file."""

from __future__ import annotations

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter


def as_yaml(data: Any) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width, yaml.allow_unicode = False, 120, True
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(_without_objects(data), stream)
    return stream.getvalue()


class _Representer(SafeRepresenter):
    """Writes no value as nothing, since `null` is read back as text."""


_Representer.add_representer(type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", ""))


def _without_objects(value: Any) -> Any:
    if isinstance(value, dict):
        if hasattr(value.get("learner"), "get_params"):
            named = _without_objects(value["learner"])
            value = {**value, **named, "params": {**named["params"], **value.get("params", {})}}
        return {name: _without_objects(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_objects(item) for item in value]
    if hasattr(value, "get_params"):
        module = ".".join(part for part in type(value).__module__.split(".") if not part.startswith("_"))
        return {"learner": f"{module}.{type(value).__name__}", "params": _without_objects(value.get_params(deep=False))}
    return value if value is None or isinstance(value, str | int | float) else repr(value)
