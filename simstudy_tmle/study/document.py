"""YAML to plain values that remember their lines, and back."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode, YAMLError

from simstudy_tmle.errors import InputError, Place, Problem, Problems, StudyError, located, shorten
from simstudy_tmle.limits import enforce

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]+){0,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:\w+")


@dataclass
class Document:
    """A study as plain values. `text` is None when no file says exactly this."""

    data: Any
    source: str = ""
    text: str | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: set[KeyPath] = field(default_factory=set)

    def place(self, *path: str | int) -> Place:
        key = ".".join(shorten(part, 40) for part in path if isinstance(part, str))
        prefixes = [path[:length] for length in range(len(path), -1, -1)]
        if any(prefix in self.overridden for prefix in prefixes):
            return Place("--set", None, key)
        return Place(self.source, next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None), key)

    def override(self, key: str, value: Any) -> None:
        """Set a dotted key. A key under a list of grids is set in each of them."""
        self.text = None
        self._set(self.data, (), re.split(r"(?<!\.)\.(?!\.)", key), value)

    def _set(self, holder: Any, path: KeyPath, keys: list[str], value: Any) -> None:
        if isinstance(holder, list) and holder and all(isinstance(item, dict) for item in holder):
            for index, item in enumerate(holder):
                self._set(item, (*path, index), keys, value)
        elif not isinstance(holder, dict):
            raise InputError(f"cannot set '{keys[0]}' inside '{'.'.join(map(str, path))}', which is not a mapping")
        elif len(keys) == 1:
            holder[keys[0]] = plain(value)
            self.overridden.add((*path, keys[0]))
        else:
            if holder.get(keys[0]) is None:
                holder[keys[0]] = {}
                self.overridden.add((*path, keys[0]))
            self._set(holder[keys[0]], (*path, keys[0]), keys[1:], value)

    def as_yaml(self) -> str:
        if self.text is not None:
            return self.text
        yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
        yaml.default_flow_style, yaml.width, yaml.allow_unicode = False, 120, True
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(_without_objects(self.data), stream)
        return stream.getvalue()


def read_yaml(text: str, source: str, problems: Problems) -> Document:
    with located(Place(source)):
        enforce("bytes in a study file", len(text))
        try:
            with warnings.catch_warnings(action="ignore"):  # a reused anchor name is legal YAML
                root = YAML(typ="safe", pure=True).compose(text)
        except RecursionError:
            enforce("levels of nesting", text.count("[") + text.count("{") + text.count("- ") + text.count(":"))
            raise
        except (YAMLError, AssertionError, ValueError) as error:
            raise StudyError(_syntax_problem(error, text, source)) from None
    document = Document(None, source, text, {(): 1})
    document.data = None if root is None else _Reader(document, problems).value(root, ())
    return document


def _syntax_problem(error: Exception, text: str, source: str) -> Problem:
    mark = getattr(error, "problem_mark", None)
    number = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    line = (text.split("\n") + [""] * (number + 1))[number]
    cause = f"not valid YAML: {getattr(error, 'problem', None) or str(error).partition(chr(10))[0]}"
    if "\t" in line:
        cause = "YAML does not allow a tab here; indent with spaces"
    elif "flow" in (getattr(error, "context", None) or ""):
        if re.search(r"\w\[", line):
            cause = "inside {...} or [...] YAML cannot read an index such as L[t]; quote it, or use block style"
        else:
            cause += f"; check the bracket that opens on line {error.context_mark.line + 1}"  # type: ignore[attr-defined]
    elif "mapping values" in cause or "block" in (getattr(error, "context", None) or ""):
        cause += "; check the indentation, put a space after each key's colon, and quote text that holds ': '"
    return Problem(Place(source, number + 1), cause)


class _Reader:
    def __init__(self, document: Document, problems: Problems) -> None:
        self.document = document
        self.problems = problems
        self.count = 0

    def place(self, node: Any) -> Place:
        return Place(self.document.source, node.start_mark.line + 1)

    def value(self, node: Any, path: KeyPath, depth: int = 0) -> Any:
        self.count += 1
        with located(self.place(node)):
            enforce("values in a study file, with aliases expanded", self.count)
            enforce("levels of nesting", depth)
            if not _PLAIN_TAG.fullmatch(str(node.tag)):
                raise InputError(
                    f"a study file is data, so the tag '{node.tag}' is refused; quote text that starts with !"
                )
        if isinstance(node, ScalarNode):
            return node.value if node.style else _typed(node.value)
        if isinstance(node, SequenceNode):
            items = _rejoin_items(node.value) if node.flow_style else node.value
            self.document.lines.update({(*path, i): item.start_mark.line + 1 for i, item in enumerate(items)})
            return [self.value(item, (*path, i), depth + 1) for i, item in enumerate(items)]
        return self.mapping(node, path, depth)

    def mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: dict[str, int] = {}
        for key, value in _rejoin_pairs(node.value) if node.flow_style else node.value:
            if not isinstance(key, ScalarNode):
                raise StudyError(Problem(self.place(key), "a key must be a name"))
            line = key.start_mark.line + 1
            if key.value == "<<" and not key.style:
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    kept = {name: self.document.lines[*path, name] for name in result}
                    if not isinstance(values := self.value(merged, path, depth + 1), dict):
                        raise StudyError(Problem(self.place(key), "'<<' merges mappings only"))
                    result.update({name: item for name, item in values.items() if name not in result})
                    self.document.lines.update({(*path, name): at for name, at in kept.items()})
            elif key.value in written:
                hint = "; use another letter for a second loop" if key.value.startswith("for ") else ""
                cause = f"the key '{shorten(key.value)}' is repeated; it is also on line {written[key.value]}{hint}"
                self.problems.add(self.place(key), cause)
            else:
                written[key.value] = self.document.lines[*path, key.value] = line
                result[key.value] = self.value(value, (*path, key.value), depth + 1)
        return result


def _typed(text: str) -> Any:
    """Numbers, true and false. `no`, `on` and `null` stay text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = float(text)
        return int(number) if "." not in text and number.is_integer() and abs(number) < 1e15 else number
    return {"true": True, "false": False, "": None, "~": None}.get(text.lower(), text)


def _is_open(node: Any) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value.count("(") > node.value.count(")")


def _joined(first: ScalarNode, second: ScalarNode) -> ScalarNode:
    gap = " " if second.start_mark.index > first.end_mark.index + 1 else ""
    return ScalarNode(first.tag, f"{first.value},{gap}{second.value}", first.start_mark, second.end_mark)


def _rejoin_items(items: list[Any]) -> list[Any]:
    """Undo YAML's split of `[ate(a, b)]` at its comma."""
    result: list[Any] = []
    for item in items:
        if result and _is_open(result[-1]) and isinstance(item, ScalarNode):
            item = _joined(result.pop(), item)
        result.append(item)
    return result


def _rejoin_pairs(pairs: list[Any]) -> list[Any]:
    """Undo the same split in `{effect: ate(a, b)}`, where the tail became a key with no value."""
    result: list[Any] = []
    for key, value in pairs:
        if result and _is_open(result[-1][1]) and isinstance(key, ScalarNode) and value.value == "":
            result[-1] = (result[-1][0], _joined(result[-1][1], key))
        else:
            result.append((key, value))
    return result


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of Python input with tuples, ranges and NumPy values as plain ones. Estimator objects stay."""
    enforce("levels of nesting", depth)
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range | Iterator):
        return [plain(item, depth + 1) for item in value]
    return value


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
