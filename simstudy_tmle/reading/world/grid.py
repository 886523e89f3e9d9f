"""The grid to its points."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

from simstudy_tmle.core.columns import RESERVED
from simstudy_tmle.core.errors import InputError, Place, Problems, unknown
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.estimation.registry import method_columns
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.reading.file.document import Document
from simstudy_tmle.reading.file.schema import StudySpec
from simstudy_tmle.reading.world.dgp import expression

Point = dict[str, tuple[Any, Place]]


def read_grid(spec: StudySpec, document: Document, problems: Problems) -> list[Point]:
    """Every point of every grid, with the place of each value. A key with an error is left out."""
    points: list[Point] = []
    for index, grid in enumerate(spec.grid):
        path = ("grid", index) if isinstance(document.data.get("grid"), list) else ("grid",)
        axes: dict[str, list[tuple[Any, Place]]] = {"n": [(1000, document.place(*path))]}  # stands in for a wrong n
        miswritten = document.lost(*path, "n") or ("N" in grid and "N" not in spec.dgp.parameters)
        if "n" not in grid and not miswritten:
            problems.add(document.place(*path), "the key 'n' is required in every grid")
        for key, values in grid.items():
            with problems.at(place := document.place(*path, key)):
                _check_key(key, spec)
                axes[key] = [(_value(key, value, spec), place) for value in values]
        with problems.at(document.place(*path)):
            enforce("grid cells", len(points) + math.prod(map(len, axes.values())))
            points += [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return points


def _check_key(key: str, spec: StudySpec) -> None:
    if key in ("n", "variant"):
        return
    if key in RESERVED or key in (column.name for column in method_columns() if not column.yields):
        raise InputError(f"'{key}' is also a column of the results, so it cannot be a grid key; rename the parameter")
    if key not in spec.dgp.parameters:
        hint = "; a grid key is n, variant or one of dgp.parameters"
        raise InputError(unknown("grid key", key, ["n", "variant", *spec.dgp.parameters]) + hint)


def _value(key: str, value: Any, spec: StudySpec) -> Any:
    if key == "variant":
        if str(value).lower() == "base" and str(value) not in spec.dgp.variants:
            return "base"
        if str(value) not in spec.dgp.variants:
            raise InputError(unknown("variant", str(value), ["base", *spec.dgp.variants]))
        return str(value)
    if key != "n":
        return value
    if (n := Scope().whole(expression(value))) < 2:
        raise InputError(f"n must be 2 or more, not {n}; write thousands without a comma")
    enforce("rows in a data set", n)
    return n
