"""Matching a call's arguments to their names, and what to say when a call is wrong."""

from __future__ import annotations

from collections.abc import Sequence

from simstudy_tmle.errors import InputError, unknown
from simstudy_tmle.language.nodes import Call, Node, Number

# Names from R and NumPy, and what to write in their place.
ELSEWHERE = {
    "rnorm": "normal(mean, sd), without n",
    "rlnorm": "lognormal(meanlog, sdlog), without n",
    "rt": "student_t(df), without n",
    "rlogis": "logistic(location, scale), without n",
    "runif": "uniform(low, high), without n",
    "rbeta": "beta(a, b), without n",
    "rgamma": "gamma(shape, scale), without n",
    "rexp": "exponential(rate), without n",
    "rweibull": "weibull(shape, scale), without n",
    "rbinom": "bernoulli(p) or binomial(size, p), without n",
    "rbern": "bernoulli(p), without n",
    "rpois": "poisson(mean), without n",
    "rnbinom": "negative_binomial(mean, size), without n",
    "sample": "categorical(p0, p1, ...)",
    "mvrnorm": "X[1..p]: mvnormal(mean, cov)",
    "rmvnorm": "X[1..p]: mvnormal(mean, cov)",
    "mvnormal": "it as the whole definition of a range: X[1..p]: mvnormal(mean, cov)",
    "n": "normal(mean, sd)",
    "pmin": "min(a, b)",
    "pmax": "max(a, b)",
    "ceiling": "ceil(x)",
    "where": "ifelse(condition, yes, no)",
    "ln": "log(x)",
    "sigmoid": "expit(x)",
    "c": "a list in square brackets, such as [1, 2, 3]",
    "i": "the expression without I(), which belongs in formulas",
    "bs": "ns(x, df)",
    "s": "ns(x, df), or use the learner gam",
}


def unknown_function(name: str, choices: Sequence[str]) -> str:
    if name == ":":
        return "':' belongs in a formula; write * to multiply, or 1..p for a range"
    if name.lower() in ELSEWHERE:
        return f"{name}() cannot be used here; write {ELSEWHERE[name.lower()]}"
    return unknown("function", name, choices)


def bind(node: Call, arguments: Sequence[str], defaults: Sequence[float] = ()) -> list[Node]:
    """The arguments of a call in the order of their names."""
    signature = f"{node.function}({', '.join(arguments)})"
    positional = node.args[: len(node.args) - len(node.keywords)]
    if len(node.args) > len(arguments):
        raise InputError(f"{signature} was given {len(node.args)} arguments; write decimals with a point, as in 0.5")
    given: dict[str, Node] = dict(zip(arguments, positional, strict=False))
    by_lower = {argument.lower(): argument for argument in arguments}
    for keyword, value in zip(node.keywords, node.args[len(positional) :], strict=True):
        if keyword.lower() not in by_lower:
            raise InputError(f"in {signature}: {unknown('argument', keyword, arguments)}")
        if by_lower[keyword.lower()] in given:
            raise InputError(f"in {signature}: '{keyword}' is given twice")
        given[by_lower[keyword.lower()]] = value
    for argument, default in zip(reversed(arguments), reversed(defaults), strict=False):
        given.setdefault(argument, Number(default))
    if missing := [argument for argument in arguments if argument not in given]:
        raise InputError(f"{signature} needs '{missing[0]}'")
    return [given[argument] for argument in arguments]
