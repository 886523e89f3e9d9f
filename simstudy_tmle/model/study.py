"""What a study is once it has been read: frozen, validated, and with every index and parameter filled in."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.model.identity import Identified
from simstudy_tmle.model.layout import Process, Regime
from simstudy_tmle.model.nuisance import Model


@dataclass(frozen=True)
class Mean:
    """The mean outcome after `horizon` steps of a regime with no censoring, in everyone or in the treated."""

    regime: Regime
    horizon: int
    among_treated: bool = False


@dataclass(frozen=True)
class Estimand:
    """`mean`, `ate`, `att`, `rr` or `or` of `means`; or else `mean`, `variance` or `quantile` of a `variable`."""

    kind: str
    means: tuple[Mean, ...] = ()
    variable: str | None = None
    probability: float | None = None
    label: str = field(default="", compare=False, repr=False)
    place: Place = field(default=Place(), compare=False, repr=False)

    @property
    def is_ratio(self) -> bool:
        return self.kind in ("rr", "or")


@dataclass(frozen=True)
class Bounds:
    """Bounds on the probabilities in a weight. `on_fixed` extends them to `oracle` and `known` models."""

    low: float = 0.01
    high: float | None = None
    floor: float = 0.0
    on_fixed: bool = False


@dataclass(frozen=True)
class Reduction:
    """A model that was written is cross-fitted with the others. The default spline is not."""

    model: Model
    is_default: bool


@dataclass(frozen=True)
class Reductions:
    """The settings of `drtmle`. `residual` is the model of gr2, and None under the bivariate construction.

    With no `tol`, the scores are judged against their own standard errors.
    """

    outcome: Reduction
    propensity: Reduction
    residual: Reduction | None
    max_iter: int
    tol: float | None


@dataclass(frozen=True, eq=False)
class Analysis(Identified):
    """One scenario and estimator. The models have one entry per step, None where a step needs none."""

    scenario: str = field(repr=False)
    estimator: str = field(repr=False)
    method: str
    outcome: tuple[Model | None, ...] = ()
    propensity: tuple[Model | None, ...] = ()
    censoring: tuple[Model | None, ...] = ()
    per_arm: bool = False
    folds: int | str = 1
    repeats: int = 1
    bounds: Bounds = Bounds()
    level: float = 0.95
    se: str | None = "influence"
    resamples: int = 200
    normalize: bool = False
    fluctuation: str = "weight"
    outcome_range: str | tuple[float, float] = "auto"
    outcome_bound: float = 0.0005
    reductions: Reductions | None = None
    plugin: Plugin | None = None
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def nuisance_models(self) -> list[Model]:
        """The outcome, propensity and censoring models, with the members of super learners."""
        return [
            member for model in (*self.outcome, *self.propensity, *self.censoring) if model for member in model.members
        ]

    @property
    def reduced_models(self) -> list[Model]:
        reduced = self.reductions and (self.reductions.outcome, self.reductions.propensity, self.reductions.residual)
        return [member for each in reduced or () if each for member in each.model.members]

    @property
    def models(self) -> list[Model]:
        return self.nuisance_models + self.reduced_models

    @property
    def plugins(self) -> list[Plugin]:
        return [plugin for plugin in (self.plugin, *(model.plugin for model in self.models)) if plugin]


@dataclass(frozen=True)
class Decomposition:
    population: str
    size: int
    required: bool = field(default=False, repr=False)
    place: Place = field(default=Place(), compare=False, repr=False)


@dataclass(frozen=True)
class Cell:
    """One grid point. `keys` holds its value of every grid key; `empirical_influence` is where it was asked for."""

    keys: dict[str, Any]
    n: int
    seed: int
    process: Process
    estimands: tuple[Estimand, ...]
    analyses: tuple[Analysis, ...]
    decomposition: Decomposition | None
    empirical_influence: Place | None

    @property
    def label(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.keys.items())


@dataclass(frozen=True, repr=False)
class Study:
    """`text` is the study file with overrides applied, and `data` the same as plain values."""

    name: str
    title: str
    seed: int
    replicates: int
    cells: tuple[Cell, ...]
    notices: tuple[str, ...]
    text: str
    data: dict[str, Any]

    @property
    def grid_keys(self) -> list[str]:
        return list(self.cells[0].keys)

    @property
    def rows(self) -> int:
        return self.replicates * sum(len(cell.analyses) * len(cell.estimands) for cell in self.cells)

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.cells)} cells, {self.replicates:,} replicates, {self.rows:,} rows>"
