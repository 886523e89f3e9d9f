"""Text to YAML nodes, with YAML's pitfalls put right or explained. No node is ever constructed into an object."""

from __future__ import annotations

import re
import warnings
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML, ScalarNode, YAMLError
from ruamel.yaml.composer import Composer

from simstudy_tmle.core.errors import InputError, Place, Problem, StudyError, shorten
from simstudy_tmle.core.limits import enforce

_INDEX_IN_FLOW = "inside {...} or [...] YAML cannot read an index such as L[t]; quote it, or use block style"

# For a line that YAML rejects. The first pattern that matches wins.
_CAUSES = (
    (r"^```", "remove this line, which is a Markdown fence"),
    (r"\t", "YAML does not allow a tab here; indent with spaces"),
    (r":\s+[\[{].*\w\[", _INDEX_IN_FLOW),
    (r"^\s*[\w.\[\]]+\s*(<-|=|~)", "write a key, a colon and its value, such as x: normal(0, 1)"),
)


class _BoundedComposer(Composer):
    """Stops at the limits while it reads, since reading a whole file that is past them takes long."""

    count = nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        self.line = event.start_mark.line + 1
        self.count, self.nesting = self.count + 1, self.nesting + 1
        enforce("values in a study file, with aliases expanded", self.count)
        enforce("levels of nesting", self.nesting)
        # Even the empty tag: YAML would read the negation `! x` as x.
        if (tag := getattr(event, "tag", None)) is not None:
            tag = shorten(str(tag).replace("tag:yaml.org,2002:", "!!"))
            raise InputError(f"a study file is data, so the YAML tag '{tag}' is refused; to negate, write 'not x'")
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


def compose(text: str, source: str) -> Any:
    if match := re.search(r"(?m)^ *(\w+:)?\xa0", text):  # pasted from a web page; YAML takes it for part of a word
        place = Place(source, text.count("\n", 0, match.start()) + 1)
        raise StudyError(Problem(place, "YAML does not allow a no-break space here; type a plain space"))
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    composer = yaml.composer
    try:
        with warnings.catch_warnings(action="ignore"):  # a reused anchor name is legal YAML
            return yaml.compose(text)
    except InputError as error:
        raise StudyError(Problem(Place(source, composer.line), str(error))) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise StudyError(_syntax_problem(error, text, source)) from None


def _syntax_problem(error: Exception, text: str, source: str) -> Problem:
    context, opening = getattr(error, "context", None) or "", getattr(error, "context_mark", None)
    mark = opening if "simple key" in context else getattr(error, "problem_mark", None)
    number = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    line = "".join(text.split("\n")[number : number + 1])[:1000]
    cause = "not valid YAML: " + (getattr(error, "problem", None) or str(error).partition("\n")[0])
    if known := next((known for pattern, known in _CAUSES if re.search(pattern, line)), None):
        cause = known
    elif "flow" in context and re.search(r"\w\[", line):
        cause = _INDEX_IN_FLOW
    elif opening and ("flow" in context or "quoted" in context):
        cause += f"; check the bracket or quote that opens on line {opening.line + 1}"
    elif "single document" in context:
        cause = "a file holds one study; remove this '---'"
    elif "mapping values" in cause or "block" in context or "simple key" in context:
        cause += "; check the indentation here and above, put a space after each key's colon, and quote text with ': '"
    return Problem(Place(source, number + 1), cause)


def is_plain(node: Any) -> bool:
    return isinstance(node, ScalarNode) and not node.style


def _is_open(node: Any) -> bool:
    return is_plain(node) and node.value.count("(") > node.value.count(")")


def _is_tight(first: Any, second: Any) -> bool:
    return bool(second.start_mark.index == first.end_mark.index + 1)


def _joined(first: ScalarNode, second: ScalarNode) -> ScalarNode:
    text = f"{first.value},{'' if _is_tight(first, second) else ' '}{second.value}"
    enforce("characters in an expression", len(text))
    return ScalarNode(first.tag, text, first.start_mark, second.end_mark)


def rejoin_items(items: list[Any]) -> list[Any]:
    """Undo YAML's split of `[ate(a, b)]` at its comma."""
    result: list[Any] = []
    for item in items:
        if result and _is_open(result[-1]) and isinstance(item, ScalarNode):
            item = _joined(result.pop(), item)
        result.append(item)
    return result


def rejoin_pairs(pairs: list[Any]) -> list[Any]:
    """Undo the same split in `{effect: ate(a, b)}` or `{tau: 0,5}`, where the tail became a key with no value."""
    result: list[Any] = []
    for key, value in pairs:
        is_tail = result and is_plain(result[-1][1]) and is_plain(key) and value.value == ""
        if is_tail and (_is_open(result[-1][1]) or key.value[:1].isdigit()):
            result[-1] = (result[-1][0], _joined(result[-1][1], key))
        else:
            result.append((key, value))
    return result


def comma_in_number(items: list[Any]) -> str | None:
    """A number that `[0,5, 1,5]` or `[10,000]` would split in two. `[100,200]` is two numbers."""
    spaced = not all(_is_tight(first, second) for first, second in pairwise(items))
    for first, second in pairwise(items):
        if is_plain(first) and is_plain(second) and _is_tight(first, second):
            whole, digits = first.value.lstrip("+-").isdigit(), second.value.isdigit()
            if whole and digits and (spaced or (second.value.startswith("0") and second.value != "0")):
                return shorten(f"{first.value},{second.value}")
    return None
