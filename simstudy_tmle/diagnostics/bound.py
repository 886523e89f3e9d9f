"""The efficiency bound: the variance of the true influence function.

It is carried by rare rows: far covariates, and treatments that were unlikely. So the points reach into the tails, and
treatments are summed over, or where they are many, guided along the regimes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.memory import released
from simstudy_tmle.language.evaluate import Variable, simulate
from simstudy_tmle.language.nodes import draws
from simstudy_tmle.model.layout import CONTINUOUS, Process, Regime, constant_regime
from simstudy_tmle.process.bystanders import LateColumns, bystanders, without_bystanders
from simstudy_tmle.process.designs.selection import behind_keep, is_kept, kept_points
from simstudy_tmle.process.integration import algebra
from simstudy_tmle.process.integration.guided import GUIDE, Guided, with_guides
from simstudy_tmle.process.integration.points import Evaluation, dimensions, is_enumerable, product_points, with_levels
from simstudy_tmle.process.integration.tally import FAR, Tally
from simstudy_tmle.process.integration.wide import WideSets
from simstudy_tmle.process.intervention import intervened
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

Influence = Callable[[Rows], Array]

SETS = 16
MOST_ENUMERATED, MOST_SUMMED = 2**16, 16
# Rows are doubled until the relative error, and the share of the most rows that is spent, reach one of these pairs.
ENOUGH = ((5e-4, 0), (2e-3, 1 / 16), (1e-2, 1 / 4))
LARGEST_ERROR = 0.05
LEAST_GAP = 1e-11  # the probability of rows without overlap that is more than the rounding of a propensity to 0 or 1

NO_OVERLAP = "it is infinite, because some rows have no chance of the treatment, or the place in a trial, that it needs"
TOO_HEAVY = "it is infinite, or rests on rows too rare to find, because of extreme weights or heavy tails"


@dataclass(frozen=True)
class Bound:
    """`note` says why `variance` is NaN or infinite. `error` is its standard error, and 0 for an exact sum."""

    variance: float
    error: float = np.nan
    note: str | None = None


def efficiency_bound(
    process: Process, influence: Influence, closed: bool, seed: int, regimes: Sequence[Regime] = ()
) -> Bound:
    """`influence` may give two values along the fold axis. Their product is free of their integration error.

    `closed` says that it needs no integration, so that more rows can be afforded. `regimes` are the estimand's.
    """
    with np.errstate(all="ignore"):
        records = _Records(process, influence, seed, regimes)
        if any(records.leaves_the_data(regime) for regime in regimes):
            return Bound(np.inf, note=NO_OVERLAP)
        if is_enumerable(dimensions(process.variables), MOST_ENUMERATED):
            return records.exact()
        times = max(len(process.layout.steps), 1)
        return _Sampling(records, 2**20 // times if closed else min(2**16, 2**22 // times**2)).bound()


class _Records:
    def __init__(self, process: Process, influence: Influence, seed: int, regimes: Sequence[Regime]) -> None:
        self.process, self.layout, self.influence, self.seed = process, process.layout, influence, seed
        self.mechanisms = {name for step in self.layout.steps for name in (step.treatment, step.censoring)}
        self.regimes = list(regimes) or [constant_regime(self.layout, value) for value in (0.0, 1.0)]
        self.is_continuous = any(step.treatment and step.levels == CONTINUOUS for step in self.layout.steps)
        self.batches = 0

    def exact(self) -> Bound:
        points = kept_points(self.process, product_points(dimensions(self.process.variables)))
        source = Evaluation(points)
        squares = self.squares(self.process.variables, source, points.weights.shape)
        weights = source.weights()
        mechanisms = dimensions(each for each in self.process.variables if each.name in self.mechanisms)
        if (source.weights(without=mechanisms)[~np.isfinite(squares)] > 0).any():
            return Bound(np.inf, note=NO_OVERLAP)
        return Bound(float(weights @ np.where(weights > 0, squares, 0.0)), 0.0)

    def leaves_the_data(self, regime: Regime) -> bool:
        """Whether a regime gives a continuous treatment values that it never takes in the data."""
        if not self.is_continuous:
            return False
        variables = without_bystanders(self.process, intervened(self.process, regime))
        uniforms = WideSets(dimensions(variables), 1, Streams(self.seed, 0, 0).generator("bound")).plain.take(1024)
        is_infinite = np.isinf(self.squares(variables, Evaluation(uniforms), (1024,)))
        if behind_keep(variables):
            is_infinite &= is_kept(variables, Evaluation(uniforms), (1024,))
        return bool(is_infinite.any())

    def squares(self, variables: Sequence[Variable], source: Evaluation, shape: tuple[int, ...]) -> Array:
        """The squared influence function: NaN where the row is invalid, and infinite where a weight is."""
        layout, size = self.layout, int(np.prod(shape))
        made = simulate(variables, source, shape, layout.censoring, layout.events, counts=lambda: False)
        flat = {name: values.reshape(size) for name, values in made.items()}
        columns = {name: flat[name][None, None] for name in layout.columns if name in flat}
        self.batches += 1
        streams = Streams(self.seed, 0, self.batches)
        late = LateColumns(self.process, flat, lambda key: streams.generator(key).random(size), size)

        def influence(copy: int) -> Any:
            own = [Streams(self.seed, copy, self.batches)]
            reader = (lambda name: late(name)[None, None]) if bystanders(self.process) else None
            return np.broadcast_to(self.influence(Rows(layout, columns, (1, 1, size), own, late=reader)), (1, 2, size))

        first = influence(0)
        second = influence(1) if self.is_continuous else first  # an average over a continuous regime is random too
        squares = first[0, 0] * second[0, 1]
        return np.where(np.isinf(squares), np.inf, squares).reshape(shape)


class _Sampling:
    """Batches of Sobol points. A few treatments and censoring indicators are summed at each, and many are guided."""

    def __init__(self, records: _Records, most_rows: int) -> None:
        self.records, self.most_rows, self.streams = records, most_rows, Streams(records.seed, 0, 0)
        variables = [
            algebra.as_bernoulli(variable) if variable.name in records.mechanisms else variable
            for variable in without_bystanders(records.process, records.process.variables)
        ]
        mechanisms = dimensions(variable for variable in variables if variable.name in records.mechanisms)
        summed = mechanisms if is_enumerable(mechanisms, MOST_SUMMED) else {}
        guided = {} if summed else with_guides(variables, records.layout, records.regimes)
        self.guided_keys = [draws(variable.tree)[0].key for variable in guided.values()]
        self.variables = [guided.get(variable.name, variable) for variable in variables]
        self.levels = product_points(summed)
        loose = [key for key in dimensions(variables) if key not in summed]
        self.sobol = WideSets(loose, SETS, self.streams.generator("bound"))
        points = min(1024, most_rows // 64, 2**16 // len(variables)) // len(self.levels.weights)
        self.batch = 2 ** (max(points, 16).bit_length() - 1)
        self.tally, self.rows = Tally(0.0), 0
        self.without_overlap = 0.0  # the weight of such points

    def bound(self) -> Bound:
        while self.rows < self.most_rows:
            wanted = max(2 * self.rows, 1)
            while self.rows < wanted:
                with released():
                    self._add_batch()
            if self.without_overlap > LEAST_GAP * self.tally.count:
                return Bound(np.inf, note=NO_OVERLAP)
            if _is_enough(self.tally, self.rows / self.most_rows):
                break
        return _judged(self.tally)

    def _add_batch(self) -> None:
        at = self.sobol.take(self.batch)
        if behind_keep(self.variables):
            at = replace(at, weights=at.weights * is_kept(self.variables, Evaluation(at.points), at.weights.shape))
        points, shape = with_levels(at.points, self.levels), (len(self.levels.weights), *at.weights.shape)
        source = Evaluation(points)
        if self.guided_keys:
            guide = self.streams.generator(f"{GUIDE} {self.rows}").random(shape)
            source = Guided(points, self.guided_keys, len(self.records.regimes), guide)
        squares = self.records.squares(self.variables, source, shape)
        chances = np.broadcast_to(source.weights(), shape)
        self.without_overlap += at.weights.sum(where=(np.isinf(squares) & (chances == 0)).any(axis=0))
        self.tally.add(np.where(chances == 0, 0.0, chances * squares).sum(axis=0), at)
        self.rows += squares.size


def _is_enough(tally: Tally, spent: float) -> bool:
    error = tally.error / abs(tally.sets.mean()) if tally.error else 0.0
    if tally.share_beyond(FAR) > 0.3 and error < 0.2:  # plainly too heavy
        return True
    return not tally.has_pole and any(error <= share and spent >= least for share, least in ENOUGH)


def _judged(tally: Tally) -> Bound:
    variance = float(tally.sets.mean())
    if tally.invalid > 1e-5:
        return Bound(np.nan, note="the true influence function is not a finite number in some rows")
    if tally.share_beyond(FAR) > 0.15 or tally.has_pole:
        return Bound(np.nan, note=TOO_HEAVY)
    if not tally.error <= LARGEST_ERROR * abs(variance):
        return Bound(np.nan, note=f"it cannot be computed to within {LARGEST_ERROR:.0%}, since rare rows carry it")
    return Bound(variance, tally.error)
