"""What the summaries of a fully observed variable share. They need no model, and P_0 φ̂ has a closed form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.functional import Approach, Estimable, Fitted, Totals, TruePart
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Node, Number, call, names, show
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs.population_means import population_means
from simstudy_tmle.process.integration.expectation import Expectation
from simstudy_tmle.process.integration.tally import error_of_sets
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.rows import Rows


@dataclass(frozen=True, eq=False)
class Summary(Estimable):
    """Of the values of `tree`. One that `stands_for_a_regime` is part of a causal question."""

    tree: Node
    stands_for_a_regime: bool = False

    @property
    def variable(self) -> str:
        return show(self.tree)

    @property
    def columns(self) -> set[str]:
        return names(self.tree)

    @property
    def is_descriptive(self) -> bool:
        return not self.stands_for_a_regime

    def values(self, rows: Rows) -> Array:
        return np.broadcast_to(evaluate(self.tree, rows), rows.shape)

    def central_moment(self, process: Process, power: float, centre: float, seed: int) -> Array:
        return _moment(process, call("^", call("+", self.tree, Number(-centre)), Number(power)), seed)


@lru_cache(maxsize=64)
def _moment(process: Process, target: Node, seed: int) -> Array:
    return population_means(process, lambda each: [Expectation(each.variables, target)], seed)[0]


def if_settled(sets: Array) -> float:
    return float(sets.mean()) if error_of_sets(sets) <= 0.01 * sets.mean() else np.nan


@dataclass(eq=False)
class SampleFit(Fitted):
    """`empirical` gives the leave-one-out influence, with the axes (replicate, 1, row)."""

    make_influence: Callable[[], Array]
    empirical: Callable[[], Array]

    @cached_property
    def influence(self) -> Array:
        return self.make_influence()

    def leave_one_out(self) -> tuple[Array, Rows]:
        return self.empirical()[:, 0], self.nuisances.across


class VariableMean(Summary):
    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        mean = row_mean(x := self.values(nuisances.rows))
        return SampleFit(nuisances, mean, Issues(), lambda: x - mean, lambda: x - mean)

    def expectations(self, process: Process) -> list[Expectation]:
        return [Expectation(process.variables, self.tree)]

    def of_integrals(self, integrals: Sequence[Array]) -> Array:
        return integrals[0]

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        if not np.isfinite(mean := float(integrals[0].mean())):
            raise InputError(f"'{self.variable}' has no finite mean")
        return integrals[0], TruePart(mean, variance=if_settled(self.central_moment(process, 2, mean, seed)))

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        return self.values(rows) - truth.value

    def population_mean(self, fit: Fitted, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        return truth.value - fit.estimate
