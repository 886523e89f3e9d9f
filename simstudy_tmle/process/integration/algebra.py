"""Symbolic steps that take draws out of an expectation, so that little or nothing is left to integrate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.evaluate import Variable, evaluate
from simstudy_tmle.language.nodes import (
    Call,
    Draw,
    Name,
    Node,
    Number,
    call,
    draws,
    names,
    replace_draw,
    rewrite,
    substitute,
    walk,
)
from simstudy_tmle.language.parser import parse

CONSTANT, AFFINE, CURVED = 0, 1, 2
INEQUALITIES = ("<", "<=", ">", ">=")
LARGEST_REWRITTEN = 400  # nodes; rewriting repeats subtrees, so chains of it must stop

# P(offset + slope * draw > 0), where `below` is the draw's distribution function at the root.
_ABOVE_ZERO = "ifelse(slope > 0, 1 - below, ifelse(slope < 0, below, level))"


def needed(variables: list[Variable]) -> list[Variable]:
    """The last variable and its ancestors."""
    wanted, kept = {variables[-1].name}, []
    for variable in reversed(variables):
        if variable.name in wanted:
            wanted |= variable.parents
            kept.append(variable)
    return kept[::-1]


def degree(node: Node, key: str, degrees: Mapping[str, int]) -> int:
    """How `node` depends on the draw `key`, given how the variables in `degrees` do."""
    if isinstance(node, Name):
        return degrees.get(node.name, CONSTANT)
    if isinstance(node, Draw) and node.key == key:
        return AFFINE
    if not isinstance(node, Call | Draw):
        return CONSTANT
    parts = [degree(arg, key, degrees) for arg in node.args]
    function = node.function if isinstance(node, Call) else ""
    if function in ("+", "neg") or (function == "/" and not parts[1]) or (function == "ifelse" and not parts[0]):
        return max(parts)
    if function in ("*", "given"):
        return min(sum(parts), CURVED)
    return CURVED if any(parts) else CONSTANT


def twinned(variables: list[Variable]) -> set[str]:
    """The draws whose noise several variables share, as a variable does with its twin in another world."""
    holders = Counter(key for variable in variables for key in {draw.key for draw in draws(variable.tree)})
    return {key for key, count in holders.items() if count > 1}


def as_bernoulli(variable: Variable, spared: Collection[str] = ()) -> Variable:
    """The same law, with each inequality in a continuous draw, other than the `spared`, written as a Bernoulli draw."""
    return _with_tree(variable, rewrite(variable.tree, lambda node: _threshold(node, spared)))


def average_out(variables: list[Variable], keep_signed: bool = False) -> list[Variable]:
    """Replace by its mean each draw in which the last variable is affine. Its expectation, if any, stays the same."""
    spared = twinned(variables := needed(variables))
    variables = [as_bernoulli(variable, spared) for variable in _inline(variables)]
    order = dict.fromkeys(
        (variable.name, draw.key)
        for variable in variables[::-1]
        for draw in draws(variable.tree)
        if draw.key not in spared and not (keep_signed and draw.distribution.signed)
    )
    for name, key in order:
        index = next((i for i, variable in enumerate(variables) if variable.name == name), None)
        if index is not None and _is_affine(variables[index:], key):
            tree = replace_draw(variables[index].tree, key, _mean)
            variables = needed([*variables[:index], _with_tree(variables[index], tree), *variables[index + 1 :]])
    return variables


def _mean(draw: Draw) -> Node:
    return draw.distribution.closed_form("mean", draw.args) or draw


def _with_tree(variable: Variable, tree: Node) -> Variable:
    return Variable(variable.name, tree, variable.place)


def _is_affine(variables: list[Variable], key: str) -> bool:
    degrees: dict[str, int] = {}
    for variable in variables:
        if variable is variables[0] or not variable.parents.isdisjoint(degrees):
            degrees[variable.name] = degree(variable.tree, key, degrees)
            if degrees[variable.name] == CURVED:
                return False
    return True


def _size(node: Node) -> int:
    return sum(1 for _ in walk(node))


def _inline(variables: list[Variable]) -> list[Variable]:
    """Move a latent variable whose only use is in an inequality into it, where `_threshold` can see its draw."""
    uses = Counter(part.name for variable in variables for part in walk(variable.tree) if isinstance(part, Name))
    latent: dict[str, Node] = {}

    def move(node: Node) -> Node:
        return substitute(node, latent) if isinstance(node, Call) and node.function in INEQUALITIES else node

    result = []
    for variable in variables:
        result.append(
            variable if variable.parents.isdisjoint(latent) else _with_tree(variable, rewrite(variable.tree, move))
        )
        if uses[variable.name] == 1 and result[-1].tree is variable.tree and draws(variable.tree):
            latent[variable.name] = variable.tree
    return needed(result)


def _location_scale(node: Node, which: str) -> tuple[Draw, Node, Node] | None:
    """A draw with the closed form `which`, and the offset and slope that make `node` of it."""
    for draw in reversed(draws(node)):
        if getattr(draw.distribution, which) and degree(node, draw.key, {}) == AFFINE:
            offset, at_one = _with_draw_at(node, draw, 0.0), _with_draw_at(node, draw, 1.0)
            return draw, offset, call("+", at_one, call("neg", offset))
    return None


def _with_draw_at(node: Node, draw: Draw, value: float) -> Node:
    return replace_draw(node, draw.key, lambda _: Number(value))


def _threshold(node: Node, spared: Collection[str]) -> Node:
    """An inequality in a continuous draw is a Bernoulli draw, which can be summed exactly."""
    if not isinstance(node, Call) or node.function not in INEQUALITIES or _size(node) > LARGEST_REWRITTEN:
        return node
    high, low = node.args if ">" in node.function else node.args[::-1]
    if not (found := _location_scale(call("+", high, call("neg", low)), "cdf")) or found[0].key in spared:
        return node
    draw, offset, slope = found
    below = draw.distribution.closed_form("cdf", draw.args, call("/", call("neg", offset), slope))
    assert below
    comparison = ">=" if "=" in node.function else ">"
    level = call(comparison, offset, Number(0.0))
    chance = substitute(parse(_ABOVE_ZERO), {"slope": slope, "below": below, "level": level})
    is_constant = draw.distribution.closed_form("constant", draw.args)
    if is_constant and (names(is_constant) or draws(is_constant) or evaluate(is_constant, {})):
        at_mean = replace_draw(node, draw.key, _mean)
        chance = call("ifelse", is_constant, at_mean, chance)
    return Draw(DISTRIBUTIONS["bernoulli"], (chance,), draw.key)


def density(node: Node, at: Node) -> Node | None:
    """The density of an expression given all its draws but one, if it is affine in one that has a density."""
    if isinstance(node, Call) and node.function == "ifelse":
        yes, no = (density(branch, at) for branch in node.args[1:])
        return call("ifelse", node.args[0], yes, no) if yes and no else None
    if isinstance(node, Draw):
        return node.distribution.closed_form("density", node.args, at)
    if not (found := _location_scale(node, "density")):
        return None
    draw, offset, slope = found
    standard = draw.distribution.closed_form("density", draw.args, call("/", call("+", at, call("neg", offset)), slope))
    return call("/", standard, call("abs", slope)) if standard else None
