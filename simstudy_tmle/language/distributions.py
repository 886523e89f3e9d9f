"""The distributions. Each is a quantile function of one uniform, so one mechanism samples and integrates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from simstudy_tmle.core.arrays import logit
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.functions import special
from simstudy_tmle.language.nodes import Node, Number, call, substitute
from simstudy_tmle.language.parser import parse

Support = Literal["continuous", "finite", "count", "unknown"]


@dataclass(frozen=True)
class Distribution:
    """`mean`, `cdf` and `density` are expressions in the arguments and `x`, where there is a closed form."""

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

    def draw(self, uniform: Any, args: list[Any]) -> Any:
        return self.checked(self.quantile(uniform, *args), args)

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
            return int(args[0].value) + 1 if isinstance(args[0], Number) and 0 <= args[0].value < 1e6 else None
        return 2 if self.name == "bernoulli" else len(args)

    def mass(self, level: Any, args: list[Any]) -> Any:
        """The probability of `level`, for a distribution that has `levels`."""
        if self.name == "categorical":
            return sum(weight * (level == index) for index, weight in enumerate(args)) / sum(args)
        size, p = (1.0, *args) if self.name == "bernoulli" else args
        return special("binom")(size, level) * p**level * (1.0 - p) ** (size - level)


def _categorical(uniform: Any, *weights: Any) -> Any:
    *steps, total = accumulate(weights)
    return sum((uniform * total >= step for step in steps), 0.0 * uniform)


def _count(law: str, uniform: Any, first: Any, ratio: Callable[[int], Any], *args: Any) -> Any:
    """Invert a count law by adding up its masses; SciPy, many times slower, takes only the far counts."""
    counts = np.zeros(np.broadcast(uniform, first).shape, np.uint8)
    mass = total = first
    for count in range(100):
        beyond = uniform > total
        if not beyond.any():
            break
        counts += beyond
        mass = mass * ratio(count)
        total = total + mass
    counts = counts.astype(float)
    far = (counts == 100) | ~(np.asarray(first) > 1e-250)
    if far.any():
        import scipy.stats

        uniform, *rest = (np.broadcast_to(value, counts.shape)[far] for value in (uniform, *args))
        sane = reduce(np.logical_and, (np.abs(value) < 1e15 for value in rest))
        counts[far] = getattr(scipy.stats, law).ppf(np.where(sane, uniform, np.nan), *rest)
    return counts


def _poisson(uniform: Any, mean: Any) -> Any:
    return _count("poisson", uniform, np.exp(-mean), lambda k: mean / (k + 1), mean)


def _binomial(uniform: Any, size: Any, p: Any) -> Any:
    odds = np.divide(p, 1.0 - p)
    counts = _count("binom", uniform, np.power(1.0 - p, size), lambda k: odds * (size - k) / (k + 1), size, p)
    return np.minimum(counts, size)


def _negative_binomial(uniform: Any, mean: Any, size: Any) -> Any:
    p = np.divide(size, size + mean)
    p = np.where((mean < 1e12) & (p > 1e-12), p, np.nan)  # further out, SciPy's search for a quantile may not end
    return _count("nbinom", uniform, np.power(p, size), lambda k: (1.0 - p) * (size + k) / (k + 1), size, p)


def _positive(*args: Any) -> Any:
    return reduce(np.logical_and, (arg > 0 for arg in args))


def _probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


ndtri = special("ndtri")
ROOT_TWO_PI = "2.5066282746310002"

_ALL = (
    Distribution(
        "normal",
        ("mean", "sd"),
        lambda u, mean, sd: mean + sd * ndtri(u),
        lambda mean, sd: sd >= 0,
        "sd cannot be negative",
        mean="mean",
        cdf="pnorm(x, mean, sd)",
        density=f"exp(-((x - mean) / sd)^2 / 2) / (sd * {ROOT_TWO_PI})",
    ),
    Distribution(
        "lognormal",
        ("meanlog", "sdlog"),
        lambda u, meanlog, sdlog: np.exp(meanlog + sdlog * ndtri(u)),
        lambda meanlog, sdlog: sdlog >= 0,
        "sdlog cannot be negative",
        mean="exp(meanlog + sdlog^2 / 2)",
        cdf="pnorm(log(max(x, 0)), meanlog, sdlog)",
        density=f"ifelse(x > 0, exp(-((log(x) - meanlog) / sdlog)^2 / 2) / (x * sdlog * {ROOT_TWO_PI}), 0)",
    ),
    Distribution(
        "student_t",
        ("df",),
        lambda u, df: special("stdtrit")(df, u),
        _positive,
        "df must be positive",
        mean="ifelse(df > 1, 0, 0 / 0)",
        cdf="stdtr(df, x)",
        density="exp(-betaln(df / 2, 0.5)) / sqrt(df) * (1 + x^2 / df)^(-(df + 1) / 2)",
    ),
    Distribution(
        "logistic",
        ("location", "scale"),
        lambda u, location, scale: location + scale * logit(u),
        lambda location, scale: scale >= 0,
        "scale cannot be negative",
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
        _binomial,
        lambda size, p: _probability(p) & (size >= 0) & (np.floor(size) == size),
        "size must be a whole number and p between 0 and 1",
        mean="size * p",
        support="finite",
    ),
    Distribution(
        "poisson", ("mean",), _poisson, lambda mean: mean >= 0, "mean cannot be negative", mean="mean", support="count"
    ),
    Distribution(
        "negative_binomial",
        ("mean", "size"),
        _negative_binomial,
        lambda mean, size: (mean >= 0) & (size > 0),
        "mean cannot be negative and size must be positive",
        mean="mean",
        support="count",
    ),
    Distribution(
        "categorical",
        None,
        _categorical,
        lambda *weights: (reduce(np.minimum, weights) >= 0) & (sum(weights) > 0) & np.isfinite(sum(weights)),
        "the weights cannot be negative or all 0",
        support="finite",
    ),
)

DISTRIBUTIONS = {distribution.name: distribution for distribution in _ALL}
