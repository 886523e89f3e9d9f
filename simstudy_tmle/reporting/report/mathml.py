"""Expression trees as MathML, which browsers show with no script and no network."""

from __future__ import annotations

import html
import unicodedata

import numpy as np

from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.nodes import Call, Dot, Each, Index, Name, Node, Number, Range, Text
from simstudy_tmle.reporting.tables.rounding import label

# Browsers do not break a formula across lines, so it is cut into several formulas at these marks.
BREAK = "\0"
RELATIONS = {"<": "<", ">": ">", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
CONDITIONS = (*RELATIONS, "and", "or", "not")
FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
SPELLINGS = {
    "plogis": "expit",
    "qlogis": "logit",
    "pnorm": "Φ",
    "qnorm": "Φ⁻¹",
    "student_t": "t",
    "mvnormal": "MVNormal",
}
GREEK = {unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda"): c for c in "αβγδεζηθκλμνξπρστφχψω"}
SUM, PRODUCT, POWER, ATOM = range(4)
BINDING = {"+": SUM, "neg": SUM, "%": SUM, "sum": SUM, "*": PRODUCT, "/": POWER, "^": POWER}


def formula(markup: str) -> str:
    return " ".join(f'<math displaystyle="true">{piece}</math>' for piece in markup.split(BREAK))


def operator(symbol: str) -> str:
    return f'<mo form="infix">{html.escape(symbol)}</mo>'


def is_distribution(node: Node) -> bool:
    return isinstance(node, Call) and node.function.lower() in (*DISTRIBUTIONS, "mvnormal")


def value(node: Node, binding: int = SUM) -> str:
    """In parentheses if it binds less tightly than `binding`."""
    if isinstance(node, Number):
        return _number(node.value)
    if isinstance(node, Name):
        return name(node.name)
    if isinstance(node, Text):
        return f"<mtext>“{html.escape(node.text)}”</mtext>"
    if isinstance(node, Dot):
        return "<mo>.</mo>"
    if isinstance(node, Index):
        return _element("msub", name(node.name), listed([value(index) for index in node.args]))
    if isinstance(node, Range):
        return f"{value(node.low)}<mo>,</mo><mo>…</mo><mo>,</mo>{value(node.high)}"
    if isinstance(node, Each):
        return f"{value(node.body)}{_words('for')}{name(node.name)}{operator('=')}{value(node.over)}"
    assert isinstance(node, Call)
    markup = _call(node)
    return fenced(markup) if BINDING.get(node.function.lower(), ATOM) < binding else markup


def name(text: str) -> str:
    text = GREEK.get(text, text)
    return f"<mi>{html.escape(text)}</mi>" if len(text) == 1 else f'<mi class="word">{html.escape(text)}</mi>'


def listed(items: list[str]) -> str:
    return f"<mo>,</mo>{BREAK}".join(items)


def fenced(markup: str, fences: str = "()") -> str:
    left, right = (f'<mo stretchy="false" lspace="0" rspace="0">{fence}</mo>' for fence in fences)
    return left + markup + right


def _number(number: float) -> str:
    positional = 1e-9 <= number < 1e15
    return f"<mn>{np.format_float_positional(number, trim='-') if positional else label(number)}</mn>"


def _call(node: Call) -> str:
    function, args = node.function.lower(), node.args
    if function == "~":
        return operator("∼").join(map(value, args))
    if function == "list":
        return fenced(listed([value(arg) for arg in args]), "[]")
    if function == "solve" and len(args) == 1:
        return _words("the value at which") + _condition(args[0])
    if function in CONDITIONS:
        return '<mn class="indicator">1</mn>' + fenced(_condition(node), "{}")
    if not function.isidentifier() or (function == "neg" and len(args) == 1):
        return _arithmetic(function, args)
    if function == "sum" and len(args) == 1 and isinstance(each := args[0], Each):
        start = name(each.name) + operator("=") + value(each.over.low)
        return _element("munderover", "<mo>∑</mo>", start, value(each.over.high)) + value(each.body, PRODUCT)
    if function == "ifelse" and len(args) == 3 and not node.keywords:
        return _cases(node)
    if function == "sqrt" and len(args) == 1:
        return _element("msqrt", value(args[0]))
    if function in FENCES and len(args) == 1:
        return fenced(value(args[0]), FENCES[function])
    spelling = SPELLINGS.get(function, function.title().replace("_", "") if is_distribution(node) else node.function)
    return f'<mi mathvariant="normal">{html.escape(spelling)}</mi>' + fenced(listed(_arguments(node)))


def _arithmetic(function: str, args: tuple[Node, ...]) -> str:
    if function == "neg":
        return '<mo form="prefix">−</mo>' + value(args[0], PRODUCT)
    if function == "+":
        return value(args[0]) + "".join(BREAK + _added(term) for term in args[1:])
    if function == "/":
        return _element("mfrac", *map(value, args))
    if function == "^":
        return _element("msup", value(args[0], ATOM), value(args[1]))
    if function == "*":
        first = value(args[0], SUM if _leading(args[0]) == "neg" else PRODUCT)
        return operator("·").join([first, *(value(factor, PRODUCT) for factor in args[1:])])
    return (_words("mod") if function == "%" else operator(function)).join(value(arg, POWER) for arg in args)


def _added(term: Node) -> str:
    if isinstance(term, Call) and term.function == "neg":
        subtracted = term.args[0]
        return operator("−") + value(subtracted, SUM if _leading(subtracted) == "sum" else PRODUCT)
    return operator("+") + value(term, SUM if _leading(term) == "sum" else PRODUCT)


def _leading(node: Node) -> str:
    return node.function.lower() if isinstance(node, Call) else ""


def _arguments(node: Call) -> list[str]:
    """A distribution's arguments are named, since books differ on what the second one means."""
    distribution = DISTRIBUTIONS.get(node.function.lower())
    parameters = distribution.arguments or () if distribution else ()
    unnamed = len(node.args) - len(node.keywords)
    names = [*(parameters[:unnamed] if len(parameters) >= max(unnamed, 2) else [""] * unnamed), *node.keywords]
    prefixes = [f'<mtext class="argument">{html.escape(text)}:\u2009</mtext>' if text else "" for text in names]
    return [prefix + value(argument) for prefix, argument in zip(prefixes, node.args, strict=True)]


def _condition(node: Node) -> str:
    if not isinstance(node, Call) or node.function not in CONDITIONS:
        return value(node) + operator("≠") + "<mn>0</mn>"
    if node.function in RELATIONS:
        return operator(RELATIONS[node.function]).join(map(value, node.args))
    parts = [fenced(_condition(arg)) if _leading(arg) in ("and", "or", "not") else _condition(arg) for arg in node.args]
    return _words("not") + parts[0] if node.function == "not" else (BREAK + _words(node.function)).join(parts)


def _cases(node: Node) -> str:
    rows: list[tuple[str, str]] = []
    while isinstance(node, Call) and _leading(node) == "ifelse" and len(node.args) == 3 and not node.keywords:
        rows.append((value(node.args[1]), _words("else if" if rows else "if") + _condition(node.args[0])))
        node = node.args[2]
    rows.append((value(node), _words("otherwise")))
    table = "".join(f"<mtr><mtd>{result}</mtd><mtd>{condition}</mtd></mtr>" for result, condition in rows)
    return f'<mtable class="cases">{table}</mtable>'.replace(BREAK, "")


def _words(text: str) -> str:
    return f"<mtext>\u00a0{text}\u00a0</mtext>"


def _element(tag: str, *parts: str) -> str:
    return f"<{tag}>{''.join(f'<mrow>{part}</mrow>' for part in parts)}</{tag}>".replace(BREAK, "")
