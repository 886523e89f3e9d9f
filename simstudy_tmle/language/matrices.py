"""Lists and matrices as values, and the multivariate normal as a chain of ordinary draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.nodes import Call, Draw, Name, Node, Number, call, draws
from simstudy_tmle.language.resolve import Scope, fold


def constant(node: Node, scope: Scope) -> Any:
    """A number, or the array that a list parameter, `ar1` or `exchangeable` stands for."""
    if isinstance(node, Name) and scope.dimensions(node.name):
        return scope.constants[node.name]
    if isinstance(node, Call) and node.function.lower() in ("ar1", "exchangeable"):
        size, rho = bind(node, ("p", "rho"))
        enforce("variables in one mvnormal", p := max(scope.whole(size), 1))
        scope.budget.spend(p * p // 10)
        lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
        if abs(correlation := scope.number(rho)) > 1:
            raise InputError(f"rho must be between -1 and 1, not {correlation:g}")
        return correlation ** (lags if node.function.lower() == "ar1" else np.minimum(lags, 1))
    return scope.number(node)


def is_mvnormal(node: Node) -> bool:
    return isinstance(node, Call) and node.function.lower() == "mvnormal"


def mvnormal(node: Node, columns: list[str], scope: Scope) -> list[Node]:
    """Each column's normal law given the earlier ones, so that it can be conditioned on like any variable."""
    assert isinstance(node, Call)
    enforce("variables in one mvnormal", len(columns))
    mean, covariance = bind(node, ("mean", "cov"))
    means = scope.drawing("mean").spread(mean)
    if len(means) not in (1, len(columns)) or any(map(draws, means)):
        raise InputError(f"the mean of mvnormal must be one value or {len(columns)}, with no draw")
    means = means * (len(columns) // len(means))
    factor = _cholesky(constant(covariance, scope), len(columns))
    spreads = np.diag(factor)
    slopes = -np.linalg.inv(factor) * spreads[:, None]
    laws: list[Node] = []
    for j, column in enumerate(columns):
        pulls = [
            call("*", Number(float(slopes[j, k])), _deviation(columns[k], means[k]))
            for k in range(j)
            if abs(slopes[j, k]) * spreads[k] > 1e-13 * spreads[j]
        ]
        scope.budget.spend(len(pulls))
        centre = fold("+", [means[j], *pulls])
        laws.append(Draw(DISTRIBUTIONS["normal"], (centre, Number(float(spreads[j]))), f"{column}#0"))
    return laws


def _deviation(column: str, mean: Node) -> Node:
    return Name(column) if mean == Number(0.0) else call("+", Name(column), fold("neg", [mean]))


def _cholesky(covariance: Any, size: int) -> Array:
    if np.shape(covariance) != (size, size):
        raise InputError(f"the covariance must be a {size} by {size} matrix, ar1(p, rho) or exchangeable(p, rho)")
    with np.errstate(over="ignore"):
        if not np.allclose(covariance, covariance.T, rtol=1e-9, atol=0):
            raise InputError("the covariance matrix is not symmetric")
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise InputError("the covariance matrix is not positive definite") from None
