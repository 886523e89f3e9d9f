"""How a study's data sets are drawn, in words. It works from the file as written and from the manifest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.nodes import Call, Node, Number, show, walk
from simstudy_tmle.language.parser import parse

STATISTICS = ("sample_mean", "sample_sd", "sample_quantile", "standardize", "standardise", "rank")
OVER = {
    "source": "With over=source, the truth is that of the population before the condition on the rows.",
    "sample": "With over=sample, the truth is that of each replicate's own rows, from their potential outcomes.",
    "covariates": "With over=covariates, the truth is the true conditional mean, averaged over each replicate's rows.",
}


def in_words(data: Mapping[str, Any], file: Mapping[str, Any] | None) -> list[str]:
    """`data` is the study as plain values, and `file` what the manifest holds of its data file."""
    dgp, sentences = data.get("dgp") or {}, []
    if file:
        sentences.append(_file(file, dgp.get("data") or {}))
    if dgp.get("keep"):
        sentences.append(f"Rows are drawn until n of them have {dgp['keep']}, which is judged without intervention.")
    for name, node in _entries([dgp.get("variables"), dgp.get("variants"), dgp.get("parameters")]):
        sentences += [sentence for part in walk(node) if isinstance(part, Call) and (sentence := _form(name, part))]
    for _, node in _entries(data.get("estimands")):
        overs = (_named(part).get("over") for part in walk(node) if isinstance(part, Call))
        sentences += [OVER[word] for over in overs if (word := _shown(over).lower()) in OVER]
    return list(dict.fromkeys(sentences))


def _entries(written: Any, name: str = "") -> Iterator[tuple[str, Node]]:
    if isinstance(written, dict):
        for key, entry in written.items():
            yield from _entries(entry, str(key))
    elif isinstance(written, list):
        for entry in written:
            yield from _entries(entry, name)
    elif isinstance(written, str):
        try:
            yield name, parse(written)
        except InputError:
            return


def _file(file: Mapping[str, Any], written: Mapping[str, Any]) -> str:
    columns = written.get("columns")
    listed = ", ".join(map(str, columns)) if isinstance(columns, list) else columns
    sentence = (
        f"Each row takes {listed} from one of the {file['rows']:,} rows of {file['name']}, drawn with replacement."
    )
    if file["dropped"]:
        sentence += f" Another {file['dropped']:,} had a missing cell, and are left out."
    if file["filled"]:
        sentence += f" Its {file['filled']:,} missing cells are filled with their column's median or mode."
    return sentence


def _named(node: Call, *arguments: str) -> dict[str, Node]:
    first = len(node.args) - len(node.keywords)
    keywords = (keyword.lower() for keyword in node.keywords)
    return dict(zip(arguments, node.args[:first], strict=False)) | dict(zip(keywords, node.args[first:], strict=True))


def _shown(node: Node | None) -> str:
    if isinstance(node, Number):
        return f"{node.value:g}"
    if isinstance(node, Call) and node.function == "list":
        return " and ".join(map(_shown, node.args))
    return show(node) if node else "the given value"


def _form(name: str, node: Call) -> str | None:
    function = node.function.lower()
    if function == "fitted":
        return "Each fitted(...) is the mean from a GLM fitted once on the whole file, at the row's present values."
    if function == "solve":
        return f"In each cell, {name} takes the value that makes its equation hold in the population."
    if function in STATISTICS:
        by = _named(node).get("by")
        rows = f"each replicate's rows of equal {_shown(by)}" if by else "each replicate's rows"
        return f"In {name}, {function}() is taken over {rows}, and an intervention leaves it as it was."
    if function == "shared":
        if by := _named(node, "draw", "by").get("by"):
            return f"In {name}, the shared draw is made once for each {_shown(by)}."
        return f"In {name}, a shared draw is made once for each data set, and the truth is conditional on it."
    if function == "clusters":
        given = _named(node, "count", "weights")
        sizes = "with sizes proportional to the weights that are drawn" if "weights" in given else "of equal size"
        return f"The rows lie in {_shown(given.get('count'))} clusters {sizes}, which {name} numbers."
    return _allocation(name, _named(node, "share", "by", "block", "unit")) if function == "allocate" else None


def _allocation(name: str, given: Mapping[str, Node]) -> str:
    units = f"whole clusters ({_shown(given['unit'])})" if "unit" in given else "rows"
    strata = f" within each stratum of {_shown(given['by'])}" if "by" in given else ""
    blocks = f", in permuted blocks of {_shown(given['block'])}" if "block" in given else ""
    return f"{name} is 1 in a fixed share of the {units}{strata}{blocks}. A fractional count is rounded at random."
