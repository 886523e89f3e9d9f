"""What people type by habit, and what to tell them to write."""

from __future__ import annotations

import re
from collections.abc import Sequence

from simstudy_tmle.core.errors import InputError, shorten, unknown

DECIMAL_COMMA = "write decimals with a point, such as 0.5, and thousands without a comma"
AMBIGUOUS_COMMA = f"{DECIMAL_COMMA}; between two values, put a space after the comma"
LIST = "write several values as a list in square brackets, such as [100, 200]"

_PUNCTUATION = r"(?P<name>\b\w+)?(?P<open>\()|(?P<close>\))|(?P<tight>(?<![\w.])\d+,\d)|(?P<loose>,\s)"

# For text that does not parse. The first pattern that matches wins.
SYNTAX = (
    (r"[−–—‐‑]", "write the plain minus sign, -"),
    (r"[×·∗⋅]", "write * to multiply"),
    (r"[≤≥≠]", "write <=, >= or !="),
    (r"\b(np|numpy|math|stats|scipy)\.\w|\w::\w", "write functions without a prefix, such as exp(x)"),
    (r"\bas\.factor\(", "write factor(x)"),
    (r"\bas\.(numeric|integer)\(", "a comparison is already 0 or 1, so leave the conversion out"),
    (r"[“”‘’]", 'write plain quotes, as in region == "north"'),
    (r"[\"']", 'quoted text is only compared with a column of text, as in region == "north"'),
    (r"\b[^\W\d]\w*\.\w", "a name cannot hold a dot; use _, or put a column's name between backticks, as in `wt.71`"),
    (r"%\*%", "write sum(b[j] * X[j] for j in 1..p)"),
    (r"%in%", "write x == 1 or x == 2"),
    (r"\d\s*%\s*$", "write a share, such as 0.95, not a percentage"),
    (r"\bin\s+\w+\s*:", "write a range with two dots, such as 1..p"),
    (r"\b(AND|OR|NOT)\s", "write and, or and not in lower case"),
    (r"<-|~", "write only the right-hand side"),
    (r"\bif\b", "write ifelse(condition, yes, no)"),
    (r"mvnormal\(\s*\[", "name the list under dgp.parameters; add a mean that varies by row in later variables"),
    (r"\((.*,)?\s*\[", "a list cannot stand in an expression; name it under dgp.parameters"),
    (r"^[^(]*(?<![\w.])\d+,\d", DECIMAL_COMMA),
    (r"^[^(]*,", LIST),
    (r"^\d+L$", "write the number without L"),
    (r"^\d+(\s\d{3})+$", "write thousands without a space"),
    (r"(?<![\w.])[\d.]+\s*(?![eE][+-]?\d|and\b|or\b|for\b)([^\W\d]|\()", "write * to multiply, as in 2*x"),
    (r"[<>]=?[\w\s.\[\]-]+[<>]", "join two comparisons with 'and'"),
    (r"[^=<>!]=[^=]", "write == to compare"),
)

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
    "c": "factor(x) for a categorical term of a formula, or a list in square brackets, such as [1, 2, 3]",
    "i": "the expression without I(), which belongs in formulas",
    "seq": "the values as a list, such as [100, 200, 300]",
    "log10": "log(x) / log(10)",
    "log2": "log(x) / log(2)",
    "mean": "sample_mean(x) in a variable, since an expression sees one row at a time",
    "sd": "sample_sd(x) in a variable, since an expression sees one row at a time",
    "var": "sample_sd(x)^2 in a variable, since an expression sees one row at a time",
    "median": "sample_quantile(x, 0.5) in a variable",
    "scale": "standardize(x) in a variable",
    "list": "one value: only by= takes a list in square brackets",
    "solve": "it as the whole value of a parameter, as in b0: solve(mean(y) == 0.1)",
    **dict.fromkeys(
        (
            "sample_mean",
            "sample_sd",
            "sample_quantile",
            "standardize",
            "rank",
            "shared",
            "clusters",
            "allocate",
            "fitted",
        ),
        "it in a variable, under dgp.variables",
    ),
    "s": "ns(x, df), or use the learner gam",
}


def unknown_function(name: str, choices: Sequence[str]) -> str:
    if name == ":":
        return "':' belongs in a formula; write * to multiply, or 1..p for a range"
    if name == "~":
        return "a formula with ~ belongs in fitted()"
    if name.lower() in ELSEWHERE:
        return f"{name}() cannot be used here; write {ELSEWHERE[name.lower()]}"
    return unknown("function", name, choices)


def for_syntax(text: str) -> str | None:
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        return "the brackets do not match"
    return next((hint for pattern, hint in SYNTAX if re.search(pattern, text[:300])), None)


def unknown_name(name: str, choices: Sequence[str]) -> str:
    if re.search("[²³]", name):
        return f"unknown name '{shorten(name)}'; write a power with ^, such as x^2"
    if name.lower() in ("true", "false"):
        return f"unknown name '{name}'; write 1 or 0"
    return unknown("name", name, choices)


def refuse_decimal_commas(text: str) -> None:
    """Where any number of arguments is taken, nothing else would notice `max(x, 0,5)` or `categorical(0,2, 0,8)`."""
    calls: list[tuple[str, set[str]]] = []
    for match in re.finditer(_PUNCTUATION, text):
        if match["open"]:
            calls.append(((match["name"] or "").lower(), set()))
        elif calls and not match["close"]:
            calls[-1][1].add("tight" if match["tight"] else "loose")
        elif calls:
            name, commas = calls.pop()
            if len(commas) == 2 and name in ("min", "max", "sum", "categorical"):
                raise InputError(f"a comma in {name}() could be a decimal comma; {AMBIGUOUS_COMMA}")
