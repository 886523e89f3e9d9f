"""Text to trees. One grammar serves expressions, formulas, ranges and estimands; nothing is ever `eval`ed."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from itertools import accumulate

from lark import Lark, Token, Transformer, UnexpectedInput

from simstudy_tmle.errors import InputError, shorten
from simstudy_tmle.language.nodes import Call, Dot, Each, Index, Name, Node, Number, Range, call, children
from simstudy_tmle.limits import enforce

GRAMMAR = r"""
?start: span
?span: either | either ".." either -> range
?either: every | either ("or" | "|" | "||") every -> either
?every: negated | every ("and" | "&" | "&&") negated -> every
?negated: compared | ("not" | "!") negated -> negated
?compared: total | total COMPARISON total -> compared
?total: product | total "+" product -> plus | total "-" product -> minus
?product: crossed | product "*" crossed -> times | product "/" crossed -> over | product ("%" | "%%") crossed -> modulo
?crossed: signed | crossed ":" signed -> crossed
?signed: power | "-" signed -> negative | "+" signed
?power: atom | atom ("^" | "**") signed -> power
?atom: NUMBER -> number
     | NAME -> name
     | QUOTED -> quoted
     | "." -> dot
     | NAME ("[" span ("," span)* "]")+ -> index
     | NAME "(" (argument ("," argument)*)? ")" -> function
     | "(" either ")"
?argument: either | NAME "=" either -> keyword | either "for" NAME "in" either ".." either -> each

COMPARISON: "<=" | ">=" | "==" | "!=" | "<" | ">"
NUMBER: /([0-9]+(_[0-9]+)*(\.(?!\.)[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /[^\W\d]\w*/
QUOTED: /`[^`]+`/
%ignore /\s+/
"""

# What people type, and what to tell them. The first pattern that matches the text wins.
HINTS = (
    (r"[−–—‐‑]", "write the plain minus sign, -"),
    (r"[×·∗⋅]", "write * to multiply"),
    (r"[≤≥≠]", "write <=, >= or !="),
    (r"\b(np|numpy|math|stats|scipy)\.\w", "write functions without a prefix, such as exp(x)"),
    (r"[\"'“”‘’]", "an expression holds no quoted text"),
    (r"[^\W\d]\.[^\W\d]", "a name cannot hold a dot; use _, or put a data frame's column between backticks"),
    (r"<-|~", "write only the right-hand side"),
    (r"\bif\b", "write ifelse(condition, yes, no)"),
    (r"^[^(]*\d,\d", "write decimals with a point, such as 0.5, and thousands without a comma"),
    (r"(?<![\w.])[\d.]+\s*(?![eE][+-]?\d|and\b|or\b|for\b)([^\W\d]|\()", "write * to multiply, as in 2*x"),
    (r"[<>]=?[\w\s.\[\]-]+[<>]", "join two comparisons with 'and'"),
    (r"[^=<>!]=[^=]", "write == to compare"),
)


def _chain(operator: str, left: Node, right: Node) -> Node:
    """Keep a long sum or product flat, so that its length is not nesting."""
    if isinstance(left, Call) and left.function == operator:
        return call(operator, *left.args, right)
    return call(operator, left, right)


def _function(name: Token, *arguments: Node | tuple[str, Node]) -> Node:
    keywords = tuple(argument[0] for argument in arguments if isinstance(argument, tuple))
    if not all(isinstance(argument, tuple) for argument in arguments[len(arguments) - len(keywords) :]):
        raise InputError(f"in {name}(), arguments given by name must come last")
    return Call(str(name), tuple(item[1] if isinstance(item, tuple) else item for item in arguments), keywords)


BUILDERS = {
    "range": Range,
    "either": lambda left, right: _chain("or", left, right),
    "every": lambda left, right: _chain("and", left, right),
    "negated": lambda value: call("not", value),
    "compared": lambda left, operator, right: call(str(operator), left, right),
    "plus": lambda left, right: _chain("+", left, right),
    "minus": lambda left, right: _chain("+", left, call("neg", right)),
    "times": lambda left, right: _chain("*", left, right),
    "over": lambda left, right: call("/", left, right),
    "modulo": lambda left, right: call("%", left, right),
    "crossed": lambda left, right: _chain(":", left, right),
    "negative": lambda value: call("neg", value),
    "power": lambda base, exponent: call("^", base, exponent),
    "number": lambda token: Number(float(token)),
    "name": lambda token: Name(str(token)),
    "quoted": lambda token: Name(token[1:-1]),
    "dot": Dot,
    "index": lambda name, *args: Index(str(name), args),
    "function": _function,
    "keyword": lambda name, value: (str(name), value),
    "each": lambda body, name, low, high: Each(body, str(name), Range(low, high)),
}


@cache
def _parser() -> Lark:
    methods = {rule: staticmethod(lambda items, build=build: build(*items)) for rule, build in BUILDERS.items()}
    return Lark(GRAMMAR, parser="lalr", transformer=type("Builder", (Transformer,), methods)())


@lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    enforce("characters in an expression", len(text))
    enforce("levels of nesting", max(accumulate((c in "([") - (c in ")]") for c in text), default=0))
    try:
        tree: Node = _parser().parse(text)  # type: ignore[assignment]
    except UnexpectedInput as error:
        raise InputError(_describe(text, error)) from None
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in children(node)]
    enforce("levels of nesting", depth)
    return tree


def _describe(text: str, error: UnexpectedInput) -> str:
    if not text.strip():
        return "the expression is empty"
    if getattr(getattr(error, "token", None), "type", "") == "$END":
        where = "it ends too soon"
    else:
        where = f"unexpected '{shorten(text[error.pos_in_stream :], 20)}'"
    hints = [hint for pattern, hint in HINTS if re.search(pattern, text[:1000])]
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        hints.insert(0, "the brackets do not match")
    return f"cannot read '{shorten(text)}': {where}" + (f"; {hints[0]}" if hints else "")
