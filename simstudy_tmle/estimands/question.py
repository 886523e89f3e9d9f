"""What the calls of one estimand are read against, and the functionals that they have asked for so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import AlreadyReported, InputError, Place, located, nearest, unknown
from simstudy_tmle.core.limits import LIMITS
from simstudy_tmle.estimands.descriptive import VariableMean
from simstudy_tmle.estimands.regime_mean import RegimeMean
from simstudy_tmle.estimands.support import check_overlap, check_shift
from simstudy_tmle.language.calls import bind
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.functions import COMPARISONS
from simstudy_tmle.language.nodes import Call, Draw, Name, Node, Number, call, draws, names, show
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.estimand import Functional, Requirement, part_name
from simstudy_tmle.model.layout import (
    BUILT_IN_REGIMES,
    CONTINUOUS,
    OBSERVED,
    PREDEFINED,
    Layout,
    Process,
    Regime,
    first_index,
)
from simstudy_tmle.process.designs.population_means import population_means
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.sampling import example_rows

OF_A_MEAN = ("time", "among", "of", "over")
OVER = ("population", "source", "sample", "covariates")


class Examples:
    """Rows that show what a column's values are like: a user's data, or a pilot sample of the process."""

    def __init__(self, source: Process | Rows) -> None:
        self.source = source
        self.process = source if isinstance(source, Process) else None

    @cached_property
    def rows(self) -> Rows:
        return self.source if isinstance(self.source, Rows) else example_rows(self.source, 4096)

    def values(self, tree: Node) -> Array:
        """Those that are not blank."""
        values = np.broadcast_to(evaluate(tree, self.rows), self.rows.shape)
        return values[~np.isnan(values)]

    def is_binary(self, tree: Node) -> bool:
        if isinstance(tree, Call) and tree.function in (*COMPARISONS, "and", "or", "not"):
            return True
        if self.process and any(_is_count(each.tree) for each in self.process.variables if each.name in names(tree)):
            return False  # a pilot may miss a rare value
        return bool(np.isin(self.values(tree), (0, 1)).all())

    def is_impossible(self, condition: Node) -> bool:
        """Of data this is never said: an empty subgroup is a failed estimate."""
        if not self.process or self.values(condition).any() or (self.process.scheme and self.process.scheme.no_limit):
            return False
        inside = call("!=", condition, Number(0.0))
        [chance] = population_means(self.process, lambda process: [Expectation(process.variables, inside)], 0)
        return not chance.mean() > 3 * error_of_sets(chance)


def _is_count(tree: Node) -> bool:
    if not isinstance(tree, Draw) or tree.distribution.support not in ("finite", "count"):
        return False
    return tree.distribution.levels(tree.args) != 2


@dataclass
class Question:
    layout: Layout
    scope: Scope
    regimes: Mapping[str, Regime]
    examples: Examples
    parts: list[Functional] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    overs: list[str] = field(default_factory=list)  # whose truth each part is
    over: str = OVER[0]  # and the parts that are asked for now

    def with_over(self, options: Mapping[str, Node]) -> Question:
        """The same question, whose next parts are over what the options say."""
        if "over" not in options:
            return self
        written = options["over"].name.lower() if isinstance(options["over"], Name) else ""
        if written not in OVER:
            raise InputError(f"over= is one of {', '.join(OVER)}")
        return replace(self, over=written)

    def part(self, functional: Functional) -> Node:
        """The name under which the estimand's expression holds a functional."""
        asked = list(zip(self.parts, self.overs, strict=True))
        if (functional, self.over) in asked:
            return Name(part_name(asked.index((functional, self.over))))
        self.parts.append(functional)
        self.overs.append(self.over)
        return Name(part_name(len(asked)))

    def require(self, tree: Node, must_be: str, who: str, subject: str, if_weak: str = "") -> None:
        self.requirements.append(Requirement(tree, must_be, who, subject, if_weak))

    def options(self, node: Call, allowed: Sequence[str] = OF_A_MEAN) -> tuple[Call, dict[str, Node]]:
        """The call without those of its named arguments that are `allowed`, and these by name."""
        first = len(node.args) - len(node.keywords)
        options: dict[str, Node] = {}
        kept: list[tuple[str, Node]] = []
        for keyword, value in zip(node.keywords, node.args[first:], strict=True):
            if keyword.lower() in options:
                raise InputError(f"in {node.function}(): '{keyword}' is given twice")
            if keyword.lower() in allowed:
                options[keyword.lower()] = value
            elif keyword.lower() in OF_A_MEAN or nearest(keyword, allowed):
                raise InputError(f"in {node.function}(): {unknown('argument', keyword, allowed)}")
            else:
                kept.append((keyword, value))
        args = (*node.args[:first], *(value for _, value in kept))
        return Call(node.function, args, tuple(keyword for keyword, _ in kept)), options

    def is_regime(self, node: Node) -> bool:
        """Whether a name means a regime. A user's variable comes before a regime that is built in."""
        if not isinstance(node, Name) or not self.layout.treatments:
            return False
        name, is_column = node.name, node.name in self.layout.columns
        if name not in self.regimes:
            return name.lower() in BUILT_IN_REGIMES and not is_column
        if is_column and name not in self.layout.treatments:
            if name == OBSERVED and self.regimes[name].place == Place():
                return False
            raise InputError(f"'{name}' is both a regime and a variable; rename one of them")
        return True

    def regime(self, node: Node) -> Regime:
        if not isinstance(node, Name):
            raise InputError("name a regime here: treated, control, or one defined under regimes")
        name = (
            node.name.lower() if node.name not in self.regimes and node.name.lower() in BUILT_IN_REGIMES else node.name
        )
        if name not in self.regimes:
            raise InputError(unknown("regime", node.name, self.regimes))
        if not self.regimes[name].rules:
            raise AlreadyReported
        regime = self.regimes[name]
        check_rules(regime, self.layout)
        if regime.shifts:
            with located(regime.place), np.errstate(all="ignore"):
                check_shift(regime, self.examples.rows, self.examples.process)
        return regime

    def needs_treatment(self, who: str) -> None:
        if not self.layout.treatments:
            raise InputError(f"{who} needs a treatment; give roles, or ask for other estimands, such as mean(x)")

    def contrasted(self, node: Call) -> tuple[list[Node], list[Regime], dict[str, Node]]:
        """The two means of a call such as `ate(r1, r0, among=...)`, with their regimes and the named arguments."""
        self.needs_treatment(node.function.lower())
        node, options = self.options(node)
        arguments = bind(node, ("r1", "r0")) if node.args else [Name(name) for name in PREDEFINED]
        regimes = [self.regime(argument) for argument in arguments]
        return [self.mean(regime, options) for regime in regimes], regimes, options

    def mean(self, regime: Regime, options: Mapping[str, Node]) -> Node:
        layout = self.layout
        among = self.subgroup(options["among"]) if "among" in options else None
        horizon, response, binary = self.horizon(options.get("time")), None, layout.binary_outcome
        if "of" in options:
            if "time" in options:
                raise InputError("time= chooses among the outcome's events, so it cannot go with of=")
            if (response := self.observed(options["of"])) == Name(str(layout.steps[-1].outcome)):
                response = None
            else:
                horizon, binary = last_step(response, layout) + 1, self.examples.is_binary(response)
        if layout.participation and self.examples.process:
            check_overlap(among, self.examples.rows, self.examples.process)
        mean = RegimeMean(layout, regime, horizon, binary, among, response)
        changes_nothing = all(
            rule == Name(str(step.treatment)) for rule, step in zip(regime.rules, layout.steps, strict=True)
        )
        if changes_nothing and not (layout.censoring or layout.events or layout.participation):
            return self.with_over(options).plain_mean(mean.final, among, stands_for_a_regime=True)
        if regime.shifts and among and set(layout.treatments) & names(among):
            raise InputError("a subgroup that the treatment defines cannot go with a regime that uses natural")
        return self.with_over(options).part(mean)

    def plain_mean(self, tree: Node, among: Node | None, stands_for_a_regime: bool = False) -> Node:
        """The mean of a fully observed expression."""
        if not among:
            return self.part(VariableMean(tree, stands_for_a_regime))
        inside = call("!=", among, Number(0.0))
        share = self.part(VariableMean(inside, stands_for_a_regime))
        self.require(share, "positive", "the mean in a subgroup", f"share of rows with {show(among)}")
        return call("/", self.part(VariableMean(call("*", inside, tree), stands_for_a_regime)), share)

    def horizon(self, time: Node | None) -> int:
        if time is None:
            return len(self.layout.steps)
        if not self.layout.survival:
            raise InputError("time= needs a survival outcome: a list of event indicators under roles.outcome")
        ends = [index + 1 for index, step in enumerate(self.layout.steps) if step.outcome]
        horizons = dict(enumerate(ends, first_index(self.layout.events)))
        if (number := self.scope.whole(time)) not in horizons:
            raise InputError(f"time must be from {min(horizons)} to {max(horizons)}, not {number}")
        return horizons[number]

    def observed(self, node: Node) -> Node:
        """An expression of observed columns."""
        tree = self.layout.in_free_columns(self.scope.resolve(node))
        if not names(tree):
            raise InputError("this needs an expression of observed variables, but it is a constant")
        return tree

    def subgroup(self, node: Node) -> Node:
        """A condition on the columns up to the first treatment."""
        condition, step = self.condition(node), self.layout.steps[0]
        if late := sorted(names(condition) - {*step.known, step.participation}):
            if step.censoring and not step.treatment:
                raise InputError(f"among= cannot use '{late[0]}': a subgroup must be known before '{step.censoring}'")
            first = step.treatment or step.outcome
            raise InputError(f"among= cannot use '{late[0]}', which is the future: it comes after '{first}'")
        if step.treatment in names(condition):
            if not step.levels:
                raise InputError(f"among= cannot use the treatment '{step.treatment}', which has no fixed levels")
            if step.participation in names(condition):
                raise InputError("among= may use the treatment or participation, but not both")
            if step.participation:  # only those in the trial have a treatment
                return call("and", call("==", Name(step.participation), Number(1.0)), condition)
        return condition

    def condition(self, node: Node) -> Node:
        condition = self.observed(node)
        if not self.examples.is_binary(condition):
            raise InputError(f"among= takes a condition, such as x == 1, but {show(condition)} is not always 0 or 1")
        if self.examples.is_impossible(condition):
            raise InputError(f"the subgroup {show(condition)} has probability 0")
        return condition

    def variable(self, node: Node) -> Node:
        resolved = self.scope.resolve(node)
        if not isinstance(resolved, Name):
            raise InputError("name one variable here; define it under dgp.variables if it is an expression")
        self.check_complete(resolved)
        return resolved

    def check_complete(self, tree: Node) -> None:
        layout = self.layout
        for name in sorted(names(tree)):
            before = set(layout.columns[: layout.columns.index(name)])
            if before & {*layout.censoring, *layout.events}:
                raise InputError(f"'{name}' is missing after censoring or an event, so it has no plain summary")
            if layout.participation and layout.treatments[0] in {*before, name}:
                raise InputError(f"'{name}' is missing outside the trial, so it has no plain summary")


def last_step(response: Node, layout: Layout) -> int:
    """The step after which all of a response has been seen."""
    place = {name: index for index, name in enumerate(layout.columns)}
    for name in sorted(names(response) - set(layout.events)):
        if layout.events and place[name] > place[layout.events[0]]:
            raise InputError(f"of= cannot use '{name}', which is missing after an event")
    last = max(place[name] for name in names(response))
    starts = [place[str(step.treatment or step.censoring or step.outcome)] for step in layout.steps]
    return max(sum(start <= last for start in starts) - 1, 0)


def check_rules(regime: Regime, layout: Layout) -> None:
    """Whether a regime suits the kind of each treatment."""
    for rule, step in zip(regime.rules, layout.steps, strict=True):
        if rule is None:
            continue
        if step.is_count and not regime.shifts:
            raise InputError(
                f"to be set by a regime, the treatment '{step.treatment}' must be binary (0 and 1), categorical (up to "
                f"{LIMITS['levels of a treatment']} levels) or continuous; a count can be shifted, as by natural + 1"
            )
        if step.levels == CONTINUOUS and not draws(rule) and not regime.shifts:
            raise InputError(
                f"the treatment '{step.treatment}' is continuous, so a regime must be a distribution, such as "
                "normal(1, 1), or a shift, such as natural + 1"
            )
        if step.levels and isinstance(rule, Number) and rule.value not in range(step.levels):
            raise InputError(
                f"the treatment '{step.treatment}' takes the values 0 to {step.levels - 1}, not {rule.value:g}"
            )
