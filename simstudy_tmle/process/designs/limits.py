"""A process in the limit of many rows, where they are independent: statistics settle, and allocation is a coin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, located
from simstudy_tmle.language import forms
from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.evaluate import Variable, from_uniforms
from simstudy_tmle.language.nodes import Draw, Name, Node, Number, Tabled, call, names, rewrite
from simstudy_tmle.language.tables import Lookup
from simstudy_tmle.model.scheme import Scheme, is_clustered
from simstudy_tmle.process.designs import selection
from simstudy_tmle.process.designs.groups import RowGroups
from simstudy_tmle.process.integration.algebra import needed
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.integrate import integrate, is_rough, roughly
from simstudy_tmle.process.integration.values import weighted_values
from simstudy_tmle.process.pilot import PILOT_ROWS, pilot_uniforms

MOST_STRATA = 100
RANK_KNOTS = 4096

# For a variable's name, an expression that is 1 in the rows where it is not blank.
IsSeen = Callable[[str], Node]


def scheme_of(
    written: Sequence[Variable], is_seen: IsSeen, treatments: Sequence[str], seed: int
) -> tuple[list[Variable], Scheme]:
    """The variables in the limit, and how a data set is drawn."""
    variables, shared = _with_shared_apart(written)
    share = _kept_share(variables)

    def limit_at(seed: int) -> _Limit:
        limit = _Limit(variables, shared, is_seen, treatments, seed)
        for variable in variables:
            with located(variable.place), np.errstate(all="ignore"):
                limit.add(variable)
        return limit

    limit = limit_at(seed)
    scheme = Scheme(tuple(variables), shared, share, limit.no_limit, limit.is_unsettled)
    if scheme.has_statistics and not (limit.no_limit or is_rough()):
        other = limit_at(seed + 1)
        if other.variables != limit.variables and not other.no_limit:
            scheme = replace(scheme, other_limit=tuple(other.variables))
    return limit.variables, scheme


def _with_shared_apart(written: Sequence[Variable]) -> tuple[list[Variable], tuple[str, ...]]:
    """Each draw that a whole data set shares becomes a hidden variable, on which truths can be conditional."""
    variables: list[Variable] = []
    shared: dict[str, None] = {}
    for variable in written:

        def apart(node: Node, variable: Variable = variable) -> Node:
            if not isinstance(node, Draw) or node.distribution != forms.SHARED or forms.by_of(node):
                return node
            if (name := f"shared draw {node.key}") not in shared:
                shared[name] = None
                variables.append(Variable(name, node, variable.place))
            return Name(name)

        tree = rewrite(variable.tree, apart)
        variables.append(replace(variable, tree=tree))
    return variables, tuple(shared)


def _kept_share(variables: Sequence[Variable]) -> float:
    causes = selection.behind_keep(variables)
    if not causes:
        return 1.0
    with located(causes[-1].place):
        if whole := [cause for cause in causes if forms.forms(cause.tree)]:
            form = forms.forms(whole[0].tree)[0].distribution.name
            raise InputError(f"keep cannot depend on {form}(), which acts on the rows that are kept")
        values = selection.condition_at(causes, from_uniforms(pilot_uniforms), (PILOT_ROWS,))
        if not (np.isin(values, (0, 1)) | np.isnan(values)).all():
            raise InputError("keep takes a condition, such as x > 0; to keep rows with a chance p, write bernoulli(p)")
        with roughly():
            share = float(integrate([Expectation(causes, Name(causes[-1].name))], 0)[0].mean())
        if np.isnan(share):
            raise InputError("the condition of keep is not a valid number in some rows")
        if share < selection.LEAST_SHARE:
            raise InputError(f"almost no row meets the condition of keep: under 1 in {1 / selection.LEAST_SHARE:,.0f}")
    return share


def of_one_row(node: Node) -> Node:
    """A shared draw, a cluster number or an allocation, as it is for one row taken alone."""
    if not isinstance(node, Draw):
        return node
    if node.distribution == forms.SHARED:
        return node.args[0]
    if node.distribution == forms.ALLOCATE:
        return Draw(DISTRIBUTIONS["bernoulli"], node.args[:1], node.key)
    if node.distribution == forms.CLUSTERS:
        return call("+", Draw(forms.POSITION, node.args[:1], node.key), Number(1.0))
    return node


class _Limit:
    """A statistic that has no limit of a row's own stays in its tree."""

    def __init__(
        self, written: Sequence[Variable], shared: Sequence[str], is_seen: IsSeen, treatments: Sequence[str], seed: int
    ) -> None:
        self.shared, self.is_seen, self.treatments, self.seed = set(shared), is_seen, set(treatments), seed
        self.keeps = bool(selection.behind_keep(written))
        self.expectation = selection.among_kept(written) if self.keeps else Expectation
        self.clusters = {name for variable in written for name in _cluster_names(variable)}
        self.variables: list[Variable] = []
        self.no_limit: str | None = None
        self.is_unsettled = False
        self._means: dict[Node, float] = {}

    def add(self, variable: Variable) -> None:
        tree = rewrite(variable.tree, lambda node: self._node(node, variable.name))
        self.variables.append(replace(variable, tree=tree))

    def _node(self, node: Node, owner: str) -> Node:
        if not isinstance(node, Draw) or not forms.is_statistic(node):
            return of_one_row(node)
        where = f"{node.distribution.name}() in '{owner}'"
        if reason := self._obstacle(node):
            self.no_limit = self.no_limit or f"{where} {reason}"
            return node
        try:
            return self._statistic(node, self.is_seen(owner)) or self._too_fine(node, where)
        except _Unsettled:
            self.no_limit, self.is_unsettled = f"{where} has no finite limit in many rows", True
            return node

    def _too_fine(self, node: Draw, where: str) -> Node:
        self.no_limit = self.no_limit or f"{where} is taken within more than {MOST_STRATA} groups"
        return node

    def _causes(self, *trees: Node) -> list[Variable]:
        return needed([*self.variables, Variable("", call("+", Number(0.0), *trees))])

    def _obstacle(self, node: Draw) -> str | None:
        causes, by = self._causes(*node.args), {cause.name for cause in self._causes(*forms.by_of(node))}
        if any(cause.name in self.shared for cause in causes):
            self.is_unsettled = True
            return "depends on a draw that the data set shares"
        if any(forms.forms(cause.tree) for cause in causes[:-1]) or any(map(forms.forms, node.args)):
            return "depends on another statistic that has none"
        if any(names(tree) & self.clusters for tree in forms.by_of(node)):
            return "is taken within clusters"
        return "is taken within groups that the treatment changes" if by & self.treatments else None

    def _statistic(self, node: Draw, seen: Node) -> Node | None:
        x, by, form = node.args[0], forms.by_of(node), node.distribution
        if form in (forms.MEAN, forms.SD):
            mean = self._mean(x, seen)
            deviation = call("+", x, Number(-mean))
            value = mean if form == forms.MEAN else np.sqrt(self._mean(call("^", deviation, Number(2.0)), seen))
            if not by:
                return Number(float(value))
        weight = _added(self.expectation(self.variables, seen).written, self.variables)
        (values, *keys), weights, is_exact = weighted_values([*self.variables, *weight], [x, *by], self.seed)
        if not by:
            return _of_values(node, values, weights, is_exact)
        strata = RowGroups(keys, 1, len(values))
        if np.count_nonzero(strata.sizes) > MOST_STRATA:
            return None
        terms = []
        for first in np.unique(strata.leader):
            inside = strata.leader == first
            tests = [call("==", tree, Number(float(key[first]))) for tree, key in zip(by, keys, strict=True)]
            terms.append(call("*", *tests, _of_values(node, values[inside], weights[inside], is_exact)))
        return call("+", *terms)

    def _mean(self, x: Node, seen: Node) -> float:
        target = call("given", seen, x)
        if target not in self._means:
            pair = [self.expectation(self.variables, tree) for tree in (target, seen)]
            total, share = integrate(pair, self.seed)
            self._means[target] = float(np.mean(total / share))
        if not np.isfinite(self._means[target]):
            raise _Unsettled
        return self._means[target]


class _Unsettled(Exception):
    pass


def _added(variables: Sequence[Variable], present: Sequence[Variable]) -> list[Variable]:
    known = {variable.name for variable in present}
    return [variable for variable in variables if variable.name not in known]


def _cluster_names(variable: Variable) -> set[str]:
    found: set[str] = set()
    for form in filter(is_clustered, forms.forms(variable.tree)):
        if form.distribution == forms.CLUSTERS:
            found.add(variable.name)
        else:
            found = found.union(
                *map(names, form.args[2:3] if form.distribution == forms.ALLOCATE else forms.by_of(form))
            )
    return found


def _of_values(node: Draw, values: Array, weights: Array, is_exact: bool) -> Node:
    """The limit of a statistic in one stratum, from its law."""
    form, shares = node.distribution, weights / weights.sum()
    if form in (forms.MEAN, forms.SD):
        mean = shares @ values
        return Number(float(mean if form == forms.MEAN else np.sqrt(shares @ (values - mean) ** 2)))
    levels, codes = np.unique(values, return_inverse=True)
    masses = np.bincount(codes, shares)
    below = np.cumsum(masses)
    if form == forms.RANK:
        wanted = np.searchsorted(below, np.linspace(0, 1, RANK_KNOTS)[:-1])
        atoms = np.flatnonzero(masses > 1 / RANK_KNOTS)
        knots = np.unique(np.concatenate([wanted, atoms - 1, atoms + 1, [len(levels) - 1]]).clip(0, len(levels) - 1))
        knots = np.arange(len(levels)) if is_exact else knots
        return Tabled("table", node.args[:1], table=Lookup.of((below - masses / 2)[knots], levels[knots]))
    p = node.args[1].value  # type: ignore[union-attr]
    if p in (0, 1) and not is_exact:
        raise _Unsettled
    return Number(float(levels[min(np.searchsorted(below, p - 1e-12), len(levels) - 1)]))
