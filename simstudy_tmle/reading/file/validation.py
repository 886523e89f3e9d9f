"""Check a document against the schema, in a statistician's words, and go on past what is wrong where that is safe."""

from __future__ import annotations

import copy
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simstudy_tmle.core.errors import Problems, nearest, shorten, unknown
from simstudy_tmle.language.hints import DECIMAL_COMMA
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.file.document import Document, KeyPath

Spec = TypeVar("Spec", bound=BaseModel)

# What takes the place of a required key that is missing or wrong, so that the rest can be checked.
STAND_INS = {"replicates": 1, "grid": {"n": 1000}}

EXPECTED = {
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "list_type": "a list",
    "string_type": "one name, number or expression",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def validate(kind: type[Spec], document: Document, problems: Problems) -> Spec:
    """The validated document, less what `problems` now reports. Raises them if too little is left."""
    data = copy.deepcopy(document.data)
    for _ in range(10):
        try:
            spec = kind.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        else:
            if document.lost("dgp"):  # without the process, every name would be unknown
                break
            return spec
        # Unknown keys go first: a required key may be missing only because it is misspelt.
        errors = [error for error in errors if error["type"] == "extra_forbidden"] or errors
        found = [(error, _written_path(data, error["loc"])) for error in errors]
        for error, path in found:
            if not (error["type"] in ("missing", "too_short") and document.lost(*error["loc"])):
                problems.add(document.place(*path), _cause(kind, error))
        for error, path in found:
            _repair(kind, data, error, path, document)
    raise problems.error()


def _keys(kind: type[BaseModel], location: KeyPath) -> list[str]:
    sections: dict[Any, type[BaseModel]] = {
        "dgp": schema.Dgp,
        "roles": schema.RolesSpec,
        "decomposition": schema.DecompositionSpec,
        "estimators": schema.EstimatorSpec,
        "estimands": schema.EstimandSpec,
    }
    if location[:-1] == ("dgp", "data"):
        kind = schema.DataSpec
    elif len(location) > 1:
        kind = schema.ModelSpec if isinstance(location[-2], int) else sections.get(location[0], schema.Settings)
    return [key for key in kind.model_fields if key not in schema.INTERNAL]


def _correction(kind: type[BaseModel], location: KeyPath) -> str | None:
    return nearest(str(location[-1]), _keys(kind, location))


def _homes(location: KeyPath) -> list[str]:
    """The sections that take a key which was written at the top level."""
    sections: dict[str, type[BaseModel]] = {"analysis": schema.Settings, "dgp": schema.Dgp, "roles": schema.RolesSpec}
    if location == ("n",):
        return ["grid"]
    return [name for name, home in sections.items() if len(location) == 1 and location[0] in home.model_fields]


def _cause(kind: type[BaseModel], error: Any) -> str:
    key, value = str(error["loc"][-1]) if error["loc"] else "", error["input"]
    if error["type"] == "extra_forbidden":
        return _unknown_key(kind, error["loc"], value)
    if error["type"] == "missing":
        return f"the key '{key}' is required"
    if error["type"] == "literal_error":
        return unknown("choice", str(value), re.findall(r"'(\w+)'", error["ctx"]["expected"]))
    if error["type"] == "too_short" or value is None:
        return "this cannot be empty"
    if error["type"] in EXPECTED:
        hint = "; put a space after each colon" if isinstance(value, str) and re.search(r":\S", value) else ""
        return f"expected {EXPECTED[error['type']]}, not {shorten(repr(value), 50)}{hint}"
    return str(error["msg"]).removeprefix("Value error, ")


def _unknown_key(kind: type[BaseModel], location: KeyPath, value: Any) -> str:
    key = str(location[-1])
    if value is None and key.isdigit():
        return f"stray '{key}'; {DECIMAL_COMMA}"
    if value is None and ":" in key:
        return f"'{shorten(key)}' is read as one word; put a space after the colon"
    if homes := _homes(location):
        return f"unknown key '{key}' at the top level; it belongs under {' or '.join(homes)}"
    if len(location) == 2 and key in kind.model_fields:
        return f"unknown key '{key}' under {location[0]}; it belongs at the top level, with no indentation"
    return unknown("key", key, _keys(kind, location))


def _written_path(data: Any, location: KeyPath) -> KeyPath:
    """The part of an error's location that the user wrote, without what normalising added."""
    path: list[str | int] = []
    for part in location:
        if _holds(data, part):
            data = data[part]
            path.append(part)
    return tuple(path)


def _holds(holder: Any, part: str | int) -> bool:
    if isinstance(holder, list):
        return isinstance(part, int) and part < len(holder)
    return isinstance(holder, dict) and part in holder


def _repair(kind: type[BaseModel], data: Any, error: Any, path: KeyPath, document: Document) -> None:
    """Take out what is wrong, or put a misspelt key right."""
    while path and isinstance(path[-1], int):
        path = path[:-1]
    holder = data
    for part in path[:-1]:
        holder = holder[part] if _holds(holder, part) else None
    if error["type"] == "missing":
        document.dropped.add(path := error["loc"])
    elif path and _holds(holder, path[-1]):
        value = holder.pop(path[-1])
        if error["type"] == "extra_forbidden" and path[-1] == error["loc"][-1]:
            _rename(kind, holder, value, error["loc"], path, document)
        else:
            document.dropped.add(path)
    if len(path) == 1 and error["type"] != "extra_forbidden" and str(path[0]) in STAND_INS:
        data[path[0]] = copy.copy(STAND_INS[str(path[0])])


def _rename(
    kind: type[BaseModel], holder: Any, value: Any, location: KeyPath, path: KeyPath, document: Document
) -> None:
    """Give the value of an unknown key to the key that was meant, or else note which key may have lost it."""
    typed, meant = str(path[-1]), _correction(kind, location)
    if homes := _homes(location):
        document.dropped.update((home, typed) for home in homes)
    elif len(location) == 2 and typed in kind.model_fields:
        document.dropped.add((typed,))
    elif meant and meant not in holder and _close(typed, meant) and ":" not in typed:
        holder[meant] = value
        below = {at[len(path) :]: line for at, line in document.lines.items() if at[: len(path)] == path}
        document.lines.update({(*path[:-1], meant, *rest): line for rest, line in below.items()})
    elif meant and meant not in holder:
        document.dropped.add((*path[:-1], meant))
    elif path[0] in ("dgp", "roles") or len(path) > 2:
        document.dropped.add(path)


def _close(typed: str, meant: str) -> bool:
    """Close enough to go on as if the user had typed it."""
    return len(set(typed.lower()) ^ set(meant)) <= 2 and abs(len(typed) - len(meant)) <= 2
