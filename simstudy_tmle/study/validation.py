"""Check a document against the schema, in a statistician's words, and go on past what is wrong where that is safe."""

from __future__ import annotations

import copy
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simstudy_tmle.errors import Problems, nearest, shorten, unknown
from simstudy_tmle.study import schema
from simstudy_tmle.study.document import Document, KeyPath

Spec = TypeVar("Spec", bound=BaseModel)

# A bad value in these would make every later message misleading.
FOUNDATIONS = ("dgp", "roles", "grid")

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
    for _ in range(5):
        try:
            return kind.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        misspelt = {_correction(kind, error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
        errors = [error for error in errors if not (error["type"] == "missing" and error["loc"][-1] in misspelt)]
        for error in errors[:200]:
            problems.add(document.place(*_written_path(data, error["loc"])), _cause(kind, error))
        if not all([_repair(kind, data, error, document) for error in errors]):  # noqa: C419  (each must run)
            break
    problems.raise_any()
    raise AssertionError("a failed validation has problems")


def _keys(kind: type[BaseModel], location: KeyPath) -> list[str]:
    sections: dict[Any, type[BaseModel]] = {
        "dgp": schema.Dgp,
        "roles": schema.Roles,
        "decomposition": schema.DecompositionSpec,
        "estimators": schema.EstimatorSpec,
    }
    if len(location) > 1:
        kind = schema.ModelSpec if isinstance(location[-2], int) else sections.get(location[0], schema.Settings)
    return [key for key in kind.model_fields if key not in ("written", "enabled")]


def _correction(kind: type[BaseModel], location: KeyPath) -> str | None:
    return nearest(str(location[-1]), _keys(kind, location))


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
        return f"stray '{key}'; write decimals with a point, such as 0.5, and thousands without a comma"
    if value is None and ":" in key:
        return f"'{shorten(key)}' is read as one word; put a space after the colon"
    homes = {"analysis": schema.Settings, "dgp": schema.Dgp, "roles": schema.Roles}
    if len(location) == 1 and (found := [name for name, home in homes.items() if key in home.model_fields]):
        return f"unknown key '{key}' at the top level; it belongs under {' or '.join(found)}"
    return (
        "unknown key 'n' at the top level; it belongs under grid"
        if location == ("n",)
        else unknown("key", key, _keys(kind, location))
    )


def _written_path(data: Any, location: KeyPath) -> KeyPath:
    """The part of an error's location that the user wrote, without what normalising added."""
    path: list[str | int] = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
            path.append(part)
    return tuple(path)


def _repair(kind: type[BaseModel], data: Any, error: Any, document: Document) -> bool:
    path = _written_path(data, error["loc"])
    while path and isinstance(path[-1], int):
        path = path[:-1]
    if not path or error["type"] == "missing":
        return False
    holder = data
    for part in path[:-1]:
        holder = holder[part]
    value = holder.pop(path[-1])
    if error["type"] != "extra_forbidden":
        return path[0] not in FOUNDATIONS and not (len(path) == 1 and kind.model_fields[str(path[0])].is_required())
    if (meant := _correction(kind, error["loc"])) and meant not in holder and _close(str(path[-1]), meant):
        holder[meant] = value
        moved = {
            (*path[:-1], meant, *at[len(path) :]): line
            for at, line in document.lines.items()
            if at[: len(path)] == path
        }
        document.lines.update(moved)
        return True
    return not any(isinstance(part, str) and part in FOUNDATIONS for part in (path[0], meant))


def _close(typed: str, meant: str) -> bool:
    """Close enough to go on as if the user had typed it."""
    return len(set(typed.lower()) ^ set(meant)) <= 2 and abs(len(typed) - len(meant)) <= 2
