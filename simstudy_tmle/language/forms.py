"""The calls that see the whole sample. In a tree each is a draw, whose value comes from `process/designs/`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.distributions import DISTRIBUTIONS, Distribution
from simstudy_tmle.language.nodes import Call, Draw, Node, Number, call, draws, names
from simstudy_tmle.language.resolve import Scope

ABSENT = Number(-1.0)


def _needs_sample(*_: Any) -> NoReturn:
    raise InputError("this needs the whole sample, so it has no value in the limit of many rows")


@dataclass(frozen=True)
class Form(Distribution):
    """Its arguments are those that it names, and then the variables of `by`."""

    is_statistic: bool = field(default=False, repr=False)

    def by(self, args: Any) -> Any:
        return args[len(self.arguments or ()) :]


def _always(*_: Any) -> bool:
    return True


def _form(name: str, *arguments: str, is_statistic: bool = False) -> Form:
    return Form(name, arguments, _needs_sample, _always, "", support="unknown", is_statistic=is_statistic)


MEAN = _form("sample_mean", "x", is_statistic=True)
SD = _form("sample_sd", "x", is_statistic=True)
QUANTILE = _form("sample_quantile", "x", "p", is_statistic=True)
RANK = _form("rank", "x", is_statistic=True)
SHARED = _form("shared", "draw")
CLUSTERS = _form("clusters", "count", "weights")
ALLOCATE = _form("allocate", "share", "block", "unit")


def forms(node: Node) -> list[Draw]:
    return [draw for draw in draws(node) if isinstance(draw.distribution, Form)]


def by_of(draw: Draw) -> tuple[Node, ...]:
    assert isinstance(draw.distribution, Form)
    return tuple(draw.distribution.by(draw.args))


def is_statistic(draw: Draw) -> bool:
    return isinstance(draw.distribution, Form) and draw.distribution.is_statistic


def own_draws(node: Node) -> list[Draw]:
    """The draws that make a variable random given the others. A statistic is not one."""
    return [draw for draw in draws(node) if not is_statistic(draw)]


@dataclass(frozen=True)
class Position(Distribution):
    """0, 1, ... below `count`, all equally likely: a row of a file, or a cluster."""

    def levels(self, args: tuple[Node, ...]) -> int:
        assert isinstance(args[0], Number)
        return int(args[0].value)

    def mass(self, level: Any, args: list[Any]) -> Any:
        return 1 / args[0]


def _position(uniform: Any, count: Any) -> Any:
    return np.floor(uniform * count)


POSITION = Position("position", ("count",), _position, _always, "", mean="(count - 1) / 2", support="finite")


def _arguments(node: Call, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, Node]:
    """Those that were given, by name."""
    absent = -12345.678
    values = bind(node, (*required, *optional), [absent] * len(optional))
    given = zip((*required, *optional), values, strict=True)
    return {name: value for name, value in given if value != Number(absent)}


def _groups(scope: Scope, node: Node | None) -> tuple[Node, ...]:
    """The variables of `by=site` or `by=[site, sex]`."""
    if node is None:
        return ()
    entries = node.args if isinstance(node, Call) and node.function == "list" else (node,)
    trees = tuple(tree for entry in entries for tree in scope.coded(entry))
    if not all(names(tree) and not draws(tree) for tree in trees):
        raise InputError("by= and unit= take variables, as in by=site or by=[site, sex]")
    return trees


def _made(scope: Scope, form: Form, *args: Node) -> Draw:
    if scope.draw_keys is None:
        raise InputError(f"a fixed number is needed here, but {form.name}() differs between data sets")
    return Draw(form, args, next(scope.draw_keys))


def _summary(form: Form) -> Callable[[Scope, Call], Node]:
    def resolve(scope: Scope, node: Call) -> Node:
        given = _arguments(node, ("x",), ("by",))
        return _made(scope, form, scope.resolve(given["x"]), *_groups(scope, given.get("by")))

    return resolve


def _quantile(scope: Scope, node: Call) -> Node:
    given = _arguments(node, ("x", "p"), ("by",))
    if not 0 <= (p := scope.number(given["p"])) <= 1:
        raise InputError(f"in sample_quantile(x, p), p must be between 0 and 1, not {p:g}")
    return _made(scope, QUANTILE, scope.resolve(given["x"]), Number(p), *_groups(scope, given.get("by")))


def _standardize(scope: Scope, node: Call) -> Node:
    given = _arguments(node, ("x",), ("by",))
    x, by = scope.resolve(given["x"]), _groups(scope, given.get("by"))
    return call("/", call("+", x, call("neg", _made(scope, MEAN, x, *by))), _made(scope, SD, x, *by))


def _shared(scope: Scope, node: Call) -> Node:
    given = _arguments(node, ("draw",), ("by",))
    value = scope.resolve(given["draw"])
    if not draws(value) or forms(value):
        raise InputError("shared() takes a draw from a distribution, as in shared(normal(0, 1), by=site)")
    return _made(scope, SHARED, value, *_groups(scope, given.get("by")))


def _clusters(scope: Scope, node: Call) -> Node:
    given = _arguments(node, ("count",), ("weights",))
    if (count := scope.whole(given["count"])) < 1:
        raise InputError(f"clusters() needs a count of 1 or more, not {count}")
    enforce("clusters", count)
    weights = scope.resolve(given.get("weights", Number(1.0)))
    if names(weights) or forms(weights):
        raise InputError(
            "the weights of clusters() are one draw for each cluster, such as gamma(4, 1), with no variable"
        )
    return _made(scope, CLUSTERS, Number(float(count)), weights)


def _allocate(scope: Scope, node: Call) -> Node:
    given = _arguments(node, ("share",), ("by", "block", "unit"))
    share, unit = scope.resolve(given["share"]), _groups(scope, given.get("unit"))
    if own_draws(share):
        raise InputError("the share of allocate() cannot hold a draw; make that a variable, with shared()")
    if isinstance(share, Number) and not DISTRIBUTIONS["bernoulli"].valid(share.value):
        raise InputError(f"the share of allocate() must be between 0 and 1, not {share.value:g}")
    if len(unit) > 1:
        raise InputError("unit= takes one variable, the cluster")
    block = ABSENT
    if "block" in given:
        if (size := scope.whole(given["block"])) < 2:
            raise InputError(f"a block holds 2 or more, not {size}")
        enforce("places in a block of allocate", size)
        block = Number(float(size))
    return _made(scope, ALLOCATE, share, block, *(unit or [ABSENT]), *_groups(scope, given.get("by")))


CALLS: dict[str, Callable[[Scope, Call], Node]] = {
    "sample_mean": _summary(MEAN),
    "sample_sd": _summary(SD),
    "sample_quantile": _quantile,
    "standardize": _standardize,
    "standardise": _standardize,
    "rank": _summary(RANK),
    "shared": _shared,
    "clusters": _clusters,
    "allocate": _allocate,
}
