"""What a kind of functional must say of itself: its truth, its influence function, and how it is fitted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, cast

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand, Functional, Mean
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.model.nuisance import ROLES
from simstudy_tmle.model.settings import Setting
from simstudy_tmle.model.study import Decomposition
from simstudy_tmle.process.integration.expectation import Conditional, Expectation
from simstudy_tmle.process.oracle import Oracle
from simstudy_tmle.process.population import Piece
from simstudy_tmle.process.rows import Rows

# Integrals over a population, by name. Each has the axes (replicate, fold or none, set).
Totals = dict[str, Array]


class Approach(Protocol):
    """What a functional may ask of a method.

    `strategy` is `unadjusted`, `substitution`, `weighting` or `one-step`, or else empty. A functional that is no
    mean serves the strategies that it has a formula for.
    """

    strategy: str
    fits_means: bool

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> Any:
        """The `MeanFit` of a regime's mean."""


@dataclass(frozen=True)
class TruePart:
    """A functional's true value, with the other numbers that its influence function needs.

    `variance` is that of the influence function, if it needs no population.
    """

    value: float
    scale: float = 1.0  # what the influence function is divided by: a subgroup's share, or a density
    centre: float = 0.0
    variance: float | None = None


@dataclass(frozen=True)
class Survey:
    """Integrals to take over a population of `size` points: under a regime or, with none, of whole records.

    `may_be_dealt` says that the integrands also work on rows with a `fold`.
    """

    process: Process
    regime: Regime | None
    size: int
    integrands: Callable[[Piece], Totals]
    may_be_dealt: bool = False


@dataclass(eq=False)
class Fitted:
    """One method's estimate of a functional. `estimate` has the axes (replicate, 1, 1)."""

    nuisances: Nuisances
    estimate: Array
    issues: Issues

    @property
    def rows(self) -> Rows:
        return self.nuisances.rows

    @cached_property
    def influence(self) -> Array:
        """φ̂ on the sample: the efficient influence function at the final fits and the estimate."""
        raise NotImplementedError

    @cached_property
    def influence_mean(self) -> Array:
        return row_mean(self.influence)

    @property
    def variance_terms(self) -> Array:
        """What `se: influence` takes the variance of."""
        return self.influence

    @cached_property
    def sandwich_terms(self) -> Array:
        """The same for `se: sandwich`, with each row's effect through every fitted GLM."""
        return self.variance_terms

    @property
    def influence_issues(self) -> Issues:
        """What went wrong in the fits that the influence function needs, which the estimate may not."""
        return self.issues

    @property
    def has_terms(self) -> bool:
        """Whether its error splits into the four terms."""
        return True

    def closed_error(self) -> Array | None:
        """The standard error in independent rows, if it has a form of its own."""
        return None

    def leave_one_out(self) -> tuple[Array, Rows] | None:
        """The empirical influence, if it has a closed form, with the rows in the order of its values."""
        return None


class Estimable(Functional):
    """A functional with its theory. `settings` are the analysis settings that only it reads."""

    settings: ClassVar[tuple[Setting[Any], ...]] = ()
    ignores: ClassVar[tuple[Setting[Any], ...]] = ()  # the methods' settings that its own formulas pass over
    is_smooth: ClassVar[bool] = True  # the jackknife is consistent for it

    @property
    def is_descriptive(self) -> bool:
        """Whether it only summarises a variable, and so needs no causal method."""
        return False

    def refuses(self, analysis: Analysis, method: Approach) -> str | None:
        """Why a method cannot estimate it, with these settings."""
        return None

    def roles_used(self, roles: Collection[str], analysis: Analysis) -> Collection[str]:
        """The models that go into its estimate, under a method that uses these."""
        return roles

    def fit(self, nuisances: Nuisances, analysis: Analysis, method: Approach) -> Fitted:
        raise NotImplementedError

    def expectations(self, process: Process) -> list[Expectation]:
        """What its truth is made of. Those of one estimand are integrated on the same points."""
        return []

    def truth(self, process: Process, seed: int, integrals: Sequence[Array]) -> tuple[Array, TruePart]:
        """The true value on each set of points, and all that is kept of it. `integrals` holds the expectations."""
        raise NotImplementedError

    def of_integrals(self, integrals: Sequence[Array]) -> Array:
        """Its value in each replicate, from that replicate's own values of the expectations."""
        raise InputError("its truth would vary by replicate with the shared draws, and cannot be derived")

    def derive(self, oracle: Oracle, roles: Collection[str] = ROLES) -> list[Conditional]:
        """The true functions of these roles. Raises `Underivable` if there are none."""
        return []

    def true_influence(self, oracle: Oracle, truth: TruePart, rows: Rows) -> Array:
        """φ_0. Where it needs Sobol points, it has two independent values along the fold axis."""
        raise NotImplementedError

    def surveys(self, fit: Any, oracle: Oracle, truth: TruePart, decomposition: Decomposition) -> list[Survey]:
        """The integrals behind P_0 φ̂. Those named `outcome` and `propensity` are squared errors of the fits."""
        return []

    def population_mean(self, fit: Any, oracle: Oracle, truth: TruePart, totals: Totals, seed: int) -> Array:
        """P_0 φ̂ with the axes (replicate, 1, set), from the surveys' totals."""
        raise NotImplementedError


def parts_of(estimand: Estimand) -> tuple[Estimable, ...]:
    return cast(tuple[Estimable, ...], estimand.parts)
