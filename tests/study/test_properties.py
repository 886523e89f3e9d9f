"""Generated expressions against NumPy, and generated formulas against formulaic."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
from formulaic import model_matrix
from helpers import study
from hypothesis import assume, given, settings
from hypothesis import strategies as some
from scipy.interpolate import CubicSpline

import simstudy_tmle as st
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.formula import Factor, compile_formula
from simstudy_tmle.language.nodes import Name, show
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.learners.design import Encoder
from simstudy_tmle.process.sampling import draw

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)

COLUMNS = {"x": np.array([-1.5, -0.25, 0, 0.5, 1, 2.75]), "z": np.array([2, 0.5, -3, 0.5, 0, 1.25])}

# Each operator has its strength of binding, so that text is written with no more brackets than it needs.
OR, AND, NOT, COMPARE, SUM, PRODUCT, SIGN, POWER, ATOM = range(9)
BINARY = {
    "or": (OR, np.logical_or),
    "and": (AND, np.logical_and),
    "<": (COMPARE, np.less),
    "<=": (COMPARE, np.less_equal),
    ">": (COMPARE, np.greater),
    ">=": (COMPARE, np.greater_equal),
    "==": (COMPARE, np.equal),
    "!=": (COMPARE, np.not_equal),
    "+": (SUM, np.add),
    "-": (SUM, np.subtract),
    "*": (PRODUCT, np.multiply),
    "/": (PRODUCT, np.divide),
    "%": (PRODUCT, np.mod),
    "^": (POWER, np.power),
    "**": (POWER, np.power),
}
UNARY = {
    **{
        name: getattr(np, name)
        for name in ["exp", "log", "sqrt", "abs", "sin", "cos", "tan", "tanh", "floor", "ceil", "round"]
    },
    "expit": scipy.special.expit,
    "logit": scipy.special.logit,
    "pnorm": scipy.special.ndtr,
    "qnorm": scipy.special.ndtri,
}
TERNARY = {
    "ifelse": np.where,
    "min": lambda *values: np.min(values, axis=0),
    "max": lambda *values: np.max(values, axis=0),
    "clip": lambda x, low, high: np.where(low <= high, np.minimum(np.maximum(x, low), high), np.nan),
}


def node(text, strength, function, *parts):
    """Text, strength and value. A row in which any step is not finite is left out of the comparison."""
    values = [value for _, _, value in parts]
    with np.errstate(all="ignore"):
        result = function(*values) * 1.0
    return text, strength, np.where(np.isfinite([result, *values]).all(axis=0), result, np.nan)


def bracketed(part, least):
    return part[0] if part[1] >= least else f"({part[0]})"


def binary(symbol, left, right, space):
    strength, function = BINARY[symbol]
    least = {POWER: (ATOM, SIGN), COMPARE: (SUM, SUM)}.get(strength, (strength, strength + 1))
    joint = f" {symbol} " if space or symbol.isalpha() else symbol
    return node(bracketed(left, least[0]) + joint + bracketed(right, least[1]), strength, function, left, right)


def called(name, *parts):
    return node(f"{name}({', '.join(part[0] for part in parts)})", ATOM, (UNARY | TERNARY)[name], *parts)


def grow(parts):
    return some.one_of(
        some.builds(binary, some.sampled_from(list(BINARY)), parts, parts, some.booleans()),
        some.builds(binary, some.sampled_from(list("+-*/^")), parts, parts, some.booleans()),
        parts.map(lambda part: node("-" + bracketed(part, SIGN), SIGN, np.negative, part)),
        parts.map(lambda part: node("not " + bracketed(part, NOT), NOT, np.logical_not, part)),
        some.builds(called, some.sampled_from(list(UNARY)), parts),
        some.builds(called, some.sampled_from(list(TERNARY)), parts, parts, parts),
    )


LEAVES = [(name, ATOM, values) for name, values in COLUMNS.items()] * 3
LEAVES += [(text, ATOM, np.full(6, float(text))) for text in ("0", "1", "2", "3.", ".5", "25e-2", "1_0")]


@seeded
@given(grow(some.recursive(some.sampled_from(LEAVES), grow, max_leaves=6)))
def test_expressions_agree_with_numpy(generated):
    text, _, expected = generated
    assume((valid := np.isfinite(expected)).any())
    scope = Scope(columns=COLUMNS)
    tree = scope.resolve(parse(text))
    for each in (tree, scope.resolve(parse(show(tree)))):
        values = np.broadcast_to(evaluate(each, COLUMNS), expected.shape)
        np.testing.assert_allclose(values[valid], expected[valid], rtol=1e-9, atol=1e-12)


VARIABLES = dict.fromkeys("uvw", "uniform(0.5, 2)") | {"g": "categorical(1, 1, 1)", "b": "bernoulli(0.5)"}
TERMS = {
    **{name: name for name in "uvwb"},
    "log(u)": "np.log(u)",
    "I(v^2)": "I(v**2)",
    "I(u - w)": "I(u - w)",
    "factor(g)": "C(g)",
    "poly(w, 2)": "poly(w, 2)",
}


@pytest.fixture(scope="module")
def sample():
    [cell] = st.load(study(VARIABLES, roles={}, estimands="mean(u)")).cells
    return draw(cell.process, 1, 300, [1])


def design(text, sample):
    formula = compile_formula(parse(text), Scope(columns=VARIABLES), [Factor(Name(name)) for name in VARIABLES])
    features = Encoder(formula, 0, sample).design(sample).features[0, 0]
    return np.column_stack([np.ones((len(features), int(formula.intercept))), features])


def basis(matrix):
    vectors, sizes, _ = np.linalg.svd(np.asarray(matrix, dtype=float), full_matrices=False)
    return vectors[:, sizes > 1e-11 * sizes[0]]


def assert_same_span(first, second):
    first, second = basis(first), basis(second)
    assert first.shape == second.shape
    np.testing.assert_allclose(first @ (first.T @ second), second, atol=1e-6)


def combine(parts):
    def written(template, left, right):
        return tuple(template.format(*pair) for pair in zip(left, right, strict=True))

    templates = ["{} + {}", "{} + {}", "{} * {}", "{}:{}", "({}) * ({})", "({}):({})", "({} + {})^2", "{} - ({})"]
    return some.builds(written, some.sampled_from(templates), parts, parts)


@seeded
@given(combine(some.recursive(some.sampled_from(list(TERMS.items())), combine, max_leaves=3)), some.booleans())
def test_formulas_span_what_formulaic_s_do(sample, generated, intercept):
    ours, theirs = (f"u + {text}" + ("" if intercept else " - 1") for text in generated)
    frame = pd.DataFrame({name: sample[name][0, 0] for name in VARIABLES})
    expected = model_matrix(theirs, frame)
    assume(expected.shape[1])
    assert_same_span(design(ours, sample), expected)


@pytest.mark.parametrize("df", [1, 2, 3, 4, 7])
def test_ns_spans_the_natural_splines_with_knots_at_quantiles(sample, df):
    u, b = sample["u"][0, 0], sample["b"][0, 0]
    cardinal = CubicSpline(np.quantile(u, np.linspace(0, 1, df + 1)), np.eye(df + 1), bc_type="natural")(u)
    assert_same_span(design(f"ns(u, df={df})", sample), cardinal)
    assert_same_span(design(f"b * ns(u, {df})", sample), np.hstack([cardinal, b[:, None] * cardinal]))
    # As in R, the basis is 0 at the lowest knot, which matters where the margin is left out.
    assert_same_span(design(f"b:ns(u, {df}) - 1", sample), b[:, None] * cardinal[:, 1:])
