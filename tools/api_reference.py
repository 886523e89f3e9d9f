"""Write docs/api.md from the docstrings. A test fails while the two differ."""

import doctest
import inspect
import re
from functools import reduce
from pathlib import Path
from typing import Any

import simstudy_tmle as st

# In the order of the page, whose examples run one after another.
NAMES = [
    *("load", "run", "read_results", "Results", "Results.summary", "Results.explain", "Results.table", "Results.plot"),
    *("Results.write_figures", "Results.messages", "Results.narrowed", "estimate", "sample", "sample_size", "replay"),
    *("run_share", "summarize", "estimator", "learner", "distribution", "load_plugin", "gateaux", "leave_one_out"),
]
START = """\
# API reference

`tools/api_reference.py` writes this page from the docstrings, which `help()` shows too. [Python](python.md) is the
introduction. A *key* is a grid key, `scenario`, `estimator` or `estimand`. The examples follow one another, after:

```python
from pathlib import Path

import numpy as np

import simstudy_tmle as st
```

Every error descends from `SimstudyError`. Bad input raises `InputError`, or its subclass `StudyError` with a list of
`problems`. Trouble of the disk or the cluster raises `RunError`.
"""


def find(name: str) -> Any:
    return reduce(getattr, name.split("."), st)


def sections(function: Any) -> tuple[str, dict[str, str], str]:
    """The description, the meaning of each argument, and the example's code."""
    text, _, example = (inspect.getdoc(function) or "").partition("\nExample:\n")
    description, _, arguments = text.partition("\nArgs:\n")
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    code = "".join(each.source for each in doctest.DocTestParser().get_examples(example))
    return description.strip(), {name: " ".join(meaning.split()) for name, meaning in entries}, code


def signature(function: Any) -> str:
    """Without the types, which the arguments' descriptions give in words."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def entry(name: str) -> str:
    function = find(name)
    description, arguments, code = sections(function)
    parts = [f"{'###' if '.' in name else '##'} {name}"]
    if inspect.isfunction(function):
        parts.append(f"`{name.replace('Results.', 'results.')}{signature(function)}`")
    parts.append(description)
    parts.append("\n".join(f"- `{argument}`: {meaning}" for argument, meaning in arguments.items()))
    if code:
        parts.append(f"```python\n{code}```")
    return "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    return "\n".join([START, *map(entry, NAMES)])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "api.md").write_text(page(), encoding="utf-8")
