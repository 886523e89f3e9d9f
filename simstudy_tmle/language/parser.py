"""Text to trees. One grammar serves expressions, formulas, ranges and estimands; nothing is ever `eval`ed."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from itertools import accumulate
from typing import cast
from unicodedata import normalize

from lark import Lark, Token, Transformer, UnexpectedInput

from simstudy_tmle.core.errors import InputError, shorten
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language import hints
from simstudy_tmle.language.nodes import Call, Dot, Each, Index, Name, Node, Number, Range, Text, call, children

GRAMMAR = r"""
?start: span
?span: either | either ".." either -> range
?either: every | either ("or" | "|" | "||") every -> either
?every: negated | every ("and" | "&" | "&&") negated -> every
?negated: compared | ("not" | "!") negated -> negated
?compared: total | total COMPARISON total -> compared
?total: product | total "+" product -> plus | total "-" product -> minus
?product: wrapped | product "*" wrapped -> times | product "/" wrapped -> over | product "%" wrapped -> modulo
?wrapped: crossed | wrapped "%%" crossed -> modulo  // as in R, it binds tighter than *
?crossed: signed | crossed ":" signed -> crossed
?signed: power | "-" signed -> negative | "+" signed
?power: atom | atom ("^" | "**") signed -> power
?atom: NUMBER -> number
     | NAME -> name
     | QUOTED -> quoted
     | TEXT -> text
     | "." -> dot
     | NAME ("[" span ("," span)* "]")+ -> index
     | NAME "(" (argument ("," argument)*)? ")" -> function
     | "(" either ")"
?argument: either | NAME "=" either -> keyword | either "for" NAME "in" either ".." either -> each
     | either "~" either -> sides | NAME "=" "[" either ("," either)* "]" -> keyword_list

COMPARISON: "<=" | ">=" | "==" | "!=" | "<" | ">"
NUMBER: /([0-9]+(_[0-9]+)*(\.(?!\.)[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /[^\W\d]\w*/
QUOTED: /`[^`]+`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""


def _number(token: Token) -> Node:
    if not math.isfinite(value := float(token)):
        raise InputError(f"the number {shorten(token, 20)} is too large")
    return Number(value)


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
    "number": _number,
    "name": lambda token: Name(str(token)),
    "quoted": lambda token: Name(token[1:-1]),
    "text": lambda token: Text(normalize("NFC", token[1:-1])),
    "sides": lambda left, right: call("~", left, right),
    "keyword_list": lambda name, *values: (str(name), call("list", *values)),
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
        tree = cast(Node, _parser().parse(text))
    except UnexpectedInput as error:
        raise InputError(_describe(text, error)) from None
    hints.refuse_decimal_commas(text)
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
    hint = hints.for_syntax(text)
    return f"cannot read '{shorten(text)}': {where}" + (f"; {hint}" if hint else "")
