"""YAML to plain values that remember their lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ruamel.yaml import MappingNode, ScalarNode, SequenceNode

from simstudy_tmle.core.errors import Place, Problem, Problems, StudyError, located, shorten
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.hints import AMBIGUOUS_COMMA
from simstudy_tmle.reading.file import yaml_nodes

KeyPath = tuple[str | int, ...]

LABELS = ("name", "title")  # kept as typed, even if they look like numbers

_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_FLOAT = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass
class Document:
    """A study as plain values. `text` is None when no file says exactly this.

    `dropped` holds the keys that validation reported and then left out.
    """

    data: Any
    source: str = ""
    text: str | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: set[KeyPath] = field(default_factory=set)
    dropped: set[KeyPath] = field(default_factory=set)

    def place(self, *path: str | int) -> Place:
        key = ".".join(shorten(part, 40) for part in path if isinstance(part, str))
        prefixes = [path[:length] for length in range(len(path), -1, -1)]
        if any(prefix in self.overridden for prefix in prefixes):
            return Place("--set", None, key)
        return Place(self.source, next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None), key)

    def lost(self, *path: str | int) -> bool:
        """Whether some or all of what was written here was dropped, so that its absence is no further error."""
        return any(path[: len(dropped)] == dropped[: len(path)] for dropped in self.dropped)


def read_yaml(text: str, source: str, problems: Problems, path: KeyPath = ()) -> Document:
    """`path` is where the text belongs in a study, if it is only a part of one."""
    with located(Place(source)):
        enforce("bytes in a study file", len(text))
    root = yaml_nodes.compose(text, source)
    document = Document(None, source, text, {(): 1})
    document.data = None if root is None else _Reader(document, problems).value(root, path)
    return document


class _Reader:
    def __init__(self, document: Document, problems: Problems) -> None:
        self.document = document
        self.problems = problems
        self.count = self.characters = 0

    def place(self, node: Any) -> Place:
        return Place(self.document.source, node.start_mark.line + 1)

    def value(self, node: Any, path: KeyPath, depth: int = 0) -> Any:
        self.count += 1
        with located(self.place(node)):
            enforce("values in a study file, with aliases expanded", self.count)
            enforce("levels of nesting", depth)
            if isinstance(node, ScalarNode):
                return self.scalar(node, path)
            return (
                self.sequence(node, path, depth) if isinstance(node, SequenceNode) else self.mapping(node, path, depth)
            )

    def scalar(self, node: ScalarNode, path: KeyPath) -> Any:
        self.characters += len(node.value)
        enforce("bytes in a study file", self.characters)
        keys = [key for key in path if isinstance(key, str)]
        if node.style or (len(keys) == 1 and keys[0] in LABELS):
            return node.value
        if keys in (["replicates"], ["grid", "n"]) and re.fullmatch(r"[0-9]{1,3}\.000", node.value):
            self.problems.add(self.place(node), f"'{node.value}' is ambiguous; write thousands without a point")
            return int(node.value.replace(".", ""))
        return _typed(node.value)

    def sequence(self, node: SequenceNode, path: KeyPath, depth: int) -> list[Any]:
        items = yaml_nodes.rejoin_items(node.value) if node.flow_style else node.value
        if node.flow_style and (number := yaml_nodes.comma_in_number(items)):
            self.problems.add(self.place(node), f"'{number}' could be one number or two; {AMBIGUOUS_COMMA}")
        self.document.lines.update({(*path, i): item.start_mark.line + 1 for i, item in enumerate(items)})
        return [self.value(item, (*path, i), depth + 1) for i, item in enumerate(items)]

    def mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: dict[str, int] = {}
        pairs = yaml_nodes.rejoin_pairs(node.value) if node.flow_style else node.value
        for key, value in pairs:
            if not isinstance(key, ScalarNode):
                raise StudyError(Problem(self.place(key), "a key must be a name"))
            line = key.start_mark.line + 1
            if key.value == "<<" and not key.style:
                sources = value.value if isinstance(value, SequenceNode) else [value]
                for merged in sources:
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
    if len(text) > 100:  # no real number is this long, and the parser says what is wrong with it
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = float(text)
        return int(number) if "." not in text and number.is_integer() and abs(number) < 1e15 else number
    return {"true": True, "false": False, "": None, "~": None}.get(text.lower(), text)


def mentions(value: Any, name: str) -> int:
    """How many keys and values hold a name as a whole word."""
    if isinstance(value, dict):
        return mentions([*value, *value.values()], name)
    if isinstance(value, list):
        return sum(mentions(item, name) for item in value)
    return isinstance(value, str) and bool(re.search(rf"\b{re.escape(name)}\b", value))


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of Python input with tuples, ranges and NumPy values as plain ones. Estimator objects stay."""
    enforce("levels of nesting", depth)
    if isinstance(value, Mapping):
        # Other readers of YAML make None of the key `null`.
        return {"null" if key is None else str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, range):
        enforce("entries in a range", (value.stop - value.start) // value.step)
    if isinstance(value, list | tuple | range | Iterator):
        return [plain(item, depth + 1) for item in value]
    return value
