"""`fitted(y ~ ...)`: a GLM fitted once on the data file, written out as an expression of the process's variables."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.formula import Factor, Formula, compile_formula
from simstudy_tmle.language.nodes import Call, Name, Node, Number, call, names, show, substitute
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope, fold
from simstudy_tmle.learners.base import Task
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.splines import quantile_knots
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.reading.world.cohort import Cohort

# Each family's link, and the function that undoes it.
FAMILIES = {
    "gaussian": ("identity", "+"),
    "binomial": ("logit", "expit"),
    "poisson": ("log", "exp"),
    "gamma": ("log", "exp"),
}
_TRUNCATED_CUBE = "(max(x - knot, 0)^3 - max(x - 1, 0)^3) / (1 - knot)"


def fitted(cohort: Cohort | None, scope: Scope, node: Call) -> Node:
    if cohort is None:
        raise InputError("fitted() needs a data file, under dgp.data")
    sides, family = _arguments(node)
    in_file = replace(scope, columns=cohort.tables, levels=cohort.levels, refused={}, draw_keys=None, calls={})
    response = in_file.resolve(sides.args[0])
    if not names(response):
        raise InputError("the left side of fitted() must be a column of the data file")
    default = [Factor(Name(name)) for name in cohort.columns if name not in names(response)]
    formula = compile_formula(sides.args[1], in_file, default)
    tree = cohort.fits((response, formula.text, family), lambda: _fit(cohort, response, formula, family))
    return substitute(tree, {name: _present_value(name, cohort, scope) for name in formula.columns})


def _arguments(node: Call) -> tuple[Call, str | None]:
    sides, *others = node.args or (node,)
    if not (isinstance(sides, Call) and sides.function == "~") or node.keywords != ("family",) * len(others[:2]):
        raise InputError("write fitted(y ~ terms), or fitted(y ~ terms, family=poisson)")
    family = getattr(others[0], "name", "").lower() if others else None
    if family is not None and family not in FAMILIES:
        raise InputError(f"the family of fitted() is one of {', '.join(FAMILIES)}")
    return sides, family


def _present_value(name: str, cohort: Cohort, scope: Scope) -> Node:
    if name in cohort.columns:
        return Name(name)
    if name in cohort.levels or not any(name in known for known in (scope.columns, scope.constants, scope.refused)):
        raise InputError(f"fitted() predicts at the present value of '{name}'; add it to dgp.data.columns")
    return scope.resolve(Name(name))


def _fit(cohort: Cohort, response: Node, formula: Formula, family: str | None) -> Node:
    y = _values(response, cohort)
    is_binary = bool(((y == 0) | (y == 1)).all())
    family = family or ("binomial" if is_binary else "gaussian")
    allowed = {"binomial": (y >= 0) & (y <= 1), "poisson": y >= 0, "gamma": y > 0}.get(family, np.True_)
    if not allowed.all() or y.min() == y.max():
        raise InputError(f"{show(response)} is constant in the data file, or has values that the {family} family lacks")
    bases = {factor: _basis(factor, cohort) for factor in formula.factors}
    enforce("terms in a formula", sum(math.prod(len(bases[factor]) for factor in term) for term in formula.terms))
    terms = [fold("*", list(parts)) for term in formula.terms for parts in product(*(bases[each] for each in term))]
    enforce("cells in the used columns of a data file", len(terms) * len(y))

    columns = {name: cohort[name][None, None] for name in formula.columns}
    rows = Rows(Layout(tuple(columns), (), (), False, True), columns, (1, 1, len(y)), [])
    written_out = Formula(tuple((Factor(term),) for term in terms), formula.intercept)
    link, inverse = FAMILIES[family]
    task = Task(rows, 0, y[None, None], np.ones(rows.shape), f"model of {show(response)}", family == "binomial")
    with np.errstate(all="ignore"):
        glm = Glm(Model("glm", written_out, {"family": family, "link": link}), task)
    if trouble := {**glm.issues.warned(), **glm.issues.failed()}:
        raise InputError(f"in the data file, {trouble[0]}; leave out a term, or join rare levels")
    design = glm.design(rows)
    coefficients, centres = glm.in_design(glm.coefficients, design)[0, 0], design.centre[0, 0]
    intercept = Number(float(coefficients[0] - coefficients[1:] @ centres[1:]))
    parts = [
        call("*", Number(float(slope)), term) for slope, term in zip(coefficients[1:], terms, strict=True) if slope
    ]
    return fold(inverse, [fold("+", [intercept, *parts])])


def _values(tree: Node, cohort: Cohort) -> Array:
    values = evaluate(tree, cohort)
    if not np.isfinite(values).all():
        raise InputError(f"{show(tree)} is not a finite number in every row of the data file")
    return values


def _basis(factor: Factor, cohort: Cohort) -> list[Node]:
    """Expressions that span what the factor does in a learner's design."""
    values = _values(factor.tree, cohort)
    if factor.expansion == "value":
        return [factor.tree]
    if factor.expansion == "factor":
        levels = np.unique(values)[::-1]  # the last is aliased, so the lowest is the reference
        enforce("levels of a factor", len(levels))
        return [call("==", factor.tree, Number(float(level))) for level in levels]
    low, width = float(values.min()), float(np.ptp(values)) or 1.0
    x = call("/", call("+", factor.tree, Number(-low)), Number(width))
    if factor.expansion == "poly":
        centred = call("+", x, Number((low - float(values.mean())) / width))
        return [call("^", centred, Number(float(power))) for power in range(1, factor.size + 1)]
    knots = [float(knot - low) / width for knot in np.unique(quantile_knots(values, factor.size))[:-1]]
    cubes = [substitute(parse(_TRUNCATED_CUBE), {"x": x, "knot": Number(knot)}) for knot in knots]
    return [x, *(call("+", cube, call("neg", cubes[-1])) for cube in cubes[:-1])]
