"""The distributions. Each is a quantile function of one uniform, so one mechanism samples and integrates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import numpy as np

from simstudy_tmle.core.arrays import logit
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language import counts
from simstudy_tmle.language.functions import special
from simstudy_tmle.language.nodes import Node, Number, call, substitute
from simstudy_tmle.language.parser import parse

Support = Literal["continuous", "finite", "count", "unknown"]

ROUNDING = 1e-12  # by which an argument may miss its range, as 1 - 0.9 - 0.1 does
LEAST_ABOVE = 1e-14


@dataclass(frozen=True)
class Distribution:
    """`mean`, `cdf`, `density` and `pmf` are expressions in the arguments and `x`, where there is a closed form.

    `constant` is the condition under which a continuous law has one value only. `upper` is the quantile as a function
    of the probability above it, and `signed` says that values may be negative.
    """

    name: str
    arguments: tuple[str, ...] | None = field(repr=False)
    quantile: Callable[..., Any] = field(repr=False)
    valid: Callable[..., Any] = field(repr=False)
    rule: str = field(repr=False)
    mean: str | None = field(default=None, repr=False)
    cdf: str | None = field(default=None, repr=False)
    density: str | None = field(default=None, repr=False)
    support: Support = field(default="continuous", repr=False)
    plugin: Plugin | None = None
    constant: str | None = field(default=None, repr=False)
    upper: Callable[..., Any] | None = field(default=None, repr=False)
    signed: bool = field(default=False, repr=False)
    pmf: str | None = field(default=None, repr=False)

    def draw(self, uniform: Any, args: list[Any]) -> Any:
        return self.checked(self.quantile(uniform, *args), args)

    def draw_in_tails(self, uniform: Any, above: Any, args: list[Any]) -> Any:
        """`above` is 1 - `uniform`, with the digits that the latter has lost."""
        values = self.draw(np.minimum(uniform, 1 - LEAST_ABOVE), args)
        if self.upper is None or not (above < 1e-7).any():
            return values
        far = np.broadcast_to(above < 1e-7, values.shape) & ~np.isnan(values)
        values[far] = self.upper(*(np.broadcast_to(each, values.shape)[far] for each in (above, *args)))
        return values

    def checked(self, values: Any, args: list[Any]) -> Any:
        valid = self.valid(*args)
        return values if np.all(valid) else np.where(valid, values, np.nan)

    def closed_form(self, which: str, args: tuple[Node, ...], x: Node | None = None) -> Node | None:
        if self.name == "categorical" and which == "mean":
            weighted = (call("*", Number(float(level)), weight) for level, weight in enumerate(args))
            return call("/", call("+", *weighted), call("+", *args))
        template = getattr(self, which)
        if template is None:
            return None
        return substitute(
            parse(template), {"x": x or Number(0.0), **dict(zip(self.arguments or (), args, strict=True))}
        )

    def levels(self, args: tuple[Node, ...]) -> int | None:
        """The number of values 0, 1, ... that a draw can take, if that is fixed."""
        if self.support != "finite":
            return None
        if self.name == "binomial":
            return round(args[0].value) + 1 if isinstance(args[0], Number) and 0 <= args[0].value < 1e6 else None
        return 2 if self.name == "bernoulli" else len(args)

    def mass(self, level: Any, args: list[Any]) -> Any:
        """The probability of `level`, for a distribution that has `levels`."""
        if self.name == "categorical":
            return sum(weight * (level == index) for index, weight in enumerate(args)) / sum(args)
        p = np.clip(args[-1], 0.0, 1.0)
        if self.name == "bernoulli":
            return np.where(level == 1, p, 1.0 - p)
        size = np.rint(args[0])
        return special("binom")(size, level) * p**level * (1.0 - p) ** (size - level)


def _student_t(uniform: Any, df: Any) -> Any:
    """SciPy's inverse fails in the farthest tail, where the law is a power."""
    values = special("stdtrit")(df, uniform)
    if np.min(uniform) > 1e-50:
        return values
    log_tail = np.log(uniform * df) + special("betaln")(df / 2, 0.5)
    power = -np.sqrt(df) * np.exp(-log_tail / df)
    return np.where((uniform <= 1e-50) & (power < -1e6), power, values)


def _positive(*args: Any) -> Any:
    return reduce(np.logical_and, (arg > 0 for arg in args))


def _probability(p: Any) -> Any:
    return (p >= -ROUNDING) & (p <= 1 + ROUNDING)


def _is_count(size: Any) -> Any:
    return (size >= -ROUNDING) & (np.abs(size - np.rint(size)) <= ROUNDING * np.maximum(size, 1))


def _are_weights(*weights: Any) -> Any:
    total = sum(weights)
    return (reduce(np.minimum, weights) >= -ROUNDING * total) & (total > 0) & np.isfinite(total)


ndtri = special("ndtri")
ROOT_TWO_PI = "2.5066282746310002"

_ALL = (
    Distribution(
        "normal",
        ("mean", "sd"),
        lambda u, mean, sd: mean + sd * ndtri(u),
        lambda mean, sd: sd >= -ROUNDING,
        "sd cannot be negative",
        constant="sd <= 0",
        upper=lambda q, mean, sd: mean - sd * ndtri(q),
        signed=True,
        mean="mean",
        cdf="pnorm(x, mean, sd)",
        density=f"exp(-((x - mean) / sd)^2 / 2) / (sd * {ROOT_TWO_PI})",
    ),
    Distribution(
        "lognormal",
        ("meanlog", "sdlog"),
        lambda u, meanlog, sdlog: np.exp(meanlog + sdlog * ndtri(u)),
        lambda meanlog, sdlog: sdlog >= -ROUNDING,
        "sdlog cannot be negative",
        constant="sdlog <= 0",
        upper=lambda q, meanlog, sdlog: np.exp(meanlog - sdlog * ndtri(q)),
        mean="exp(meanlog + sdlog^2 / 2)",
        cdf="pnorm(log(max(x, 0)), meanlog, sdlog)",
        density=f"ifelse(x > 0, exp(-((log(x) - meanlog) / sdlog)^2 / 2) / (x * sdlog * {ROOT_TWO_PI}), 0)",
    ),
    Distribution(
        "student_t",
        ("df",),
        _student_t,
        _positive,
        "df must be positive",
        upper=lambda q, df: -_student_t(q, df),
        signed=True,
        mean="ifelse(df > 1, 0, 0 / 0)",
        cdf="stdtr(df, x)",
        density="exp(-betaln(df / 2, 0.5)) / sqrt(df) * (1 + x^2 / df)^(-(df + 1) / 2)",
    ),
    Distribution(
        "logistic",
        ("location", "scale"),
        lambda u, location, scale: location + scale * logit(u),
        lambda location, scale: scale >= -ROUNDING,
        "scale cannot be negative",
        constant="scale <= 0",
        upper=lambda q, location, scale: location - scale * logit(q),
        signed=True,
        mean="location",
        cdf="expit((x - location) / scale)",
        density="expit((x - location) / scale) * expit((location - x) / scale) / scale",
    ),
    Distribution(
        "uniform",
        ("low", "high"),
        lambda u, low, high: low + (high - low) * u,
        lambda low, high: low <= high,
        "low cannot be above high",
        constant="low == high",
        upper=lambda q, low, high: high - (high - low) * q,
        signed=True,
        mean="(low + high) / 2",
        cdf="clip((x - low) / (high - low), 0, 1)",
        density="(x >= low and x <= high) / (high - low)",
    ),
    Distribution(
        "beta",
        ("a", "b"),
        lambda u, a, b: special("betaincinv")(a, b, u),
        _positive,
        "a and b must be positive",
        upper=lambda q, a, b: 1 - special("betaincinv")(b, a, q),
        mean="a / (a + b)",
        cdf="betainc(a, b, clip(x, 0, 1))",
        density="ifelse(x > 0 and x < 1, exp((a - 1) * log(x) + (b - 1) * log(1 - x) - betaln(a, b)), 0)",
    ),
    Distribution(
        "gamma",
        ("shape", "scale"),
        lambda u, shape, scale: scale * special("gammaincinv")(shape, u),
        _positive,
        "shape and scale must be positive",
        upper=lambda q, shape, scale: scale * special("gammainccinv")(shape, q),
        mean="shape * scale",
        cdf="gammainc(shape, max(x, 0) / scale)",
        density="ifelse(x > 0, exp(shape * log(x / scale) - x / scale - gammaln(shape)) / x, 0)",
    ),
    Distribution(
        "exponential",
        ("rate",),
        lambda u, rate: -np.log1p(-u) / rate,
        _positive,
        "rate must be positive",
        upper=lambda q, rate: -np.log(q) / rate,
        mean="1 / rate",
        cdf="1 - exp(-rate * max(x, 0))",
        density="ifelse(x >= 0, rate * exp(-rate * x), 0)",
    ),
    Distribution(
        "weibull",
        ("shape", "scale"),
        lambda u, shape, scale: scale * (-np.log1p(-u)) ** np.divide(1.0, shape),
        _positive,
        "shape and scale must be positive",
        upper=lambda q, shape, scale: scale * (-np.log(q)) ** np.divide(1.0, shape),
        mean="scale * exp(gammaln(1 + 1 / shape))",
        cdf="1 - exp(-(max(x, 0) / scale)^shape)",
        density="ifelse(x > 0, shape / x * (x / scale)^shape * exp(-(x / scale)^shape), 0)",
    ),
    Distribution(
        "bernoulli",
        ("p",),
        lambda u, p: (u < p) * 1.0,
        _probability,
        "p must be between 0 and 1",
        mean="p",
        support="finite",
    ),
    Distribution(
        "binomial",
        ("size", "p"),
        counts.binomial,
        lambda size, p: _probability(p) & _is_count(size),
        "size must be a whole number and p between 0 and 1",
        mean="size * p",
        support="finite",
    ),
    Distribution(
        "poisson",
        ("mean",),
        counts.poisson,
        lambda mean: mean >= -ROUNDING,
        "mean cannot be negative",
        mean="mean",
        support="count",
        pmf="ifelse(x > 0 and x == floor(x), exp(x * log(mean) - mean - gammaln(x + 1)), (x == 0) * exp(-mean))",
    ),
    Distribution(
        "negative_binomial",
        ("mean", "size"),
        counts.negative_binomial,
        lambda mean, size: (mean >= -ROUNDING) & (size > 0),
        "mean cannot be negative and size must be positive",
        mean="mean",
        support="count",
        pmf=(
            "ifelse(x >= 0 and x == floor(x), (size / (size + mean))^size * (mean / (size + mean))^x "
            "* exp(gammaln(x + size) - gammaln(size) - gammaln(x + 1)), 0)"
        ),
    ),
    Distribution(
        "categorical",
        None,
        counts.categorical,
        _are_weights,
        "the weights cannot be negative or all 0",
        support="finite",
    ),
)

DISTRIBUTIONS = {distribution.name: distribution for distribution in _ALL}
