"""What a study is once it has been read: frozen, validated, and with every index and parameter filled in."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from simstudy_tmle.core.errors import Place
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.formula import Formula
from simstudy_tmle.language.nodes import Node, Number, draws, names

CONTINUOUS = 0
PREDEFINED = {"treated": 1.0, "control": 0.0}


class _Identified:
    """Hashes by a digest of the contents, taken once: these are large trees, and keys of many caches."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identified) and self.digest == other.digest


@dataclass(frozen=True)
class Step:
    """One time: a treatment, then censoring, then an outcome, any of which may be absent.

    `history` is every observed column before it, and `past` the part of that which default models use.
    `levels` counts the treatment's values, or is CONTINUOUS.
    """

    time: int
    treatment: str | None
    levels: int
    censoring: str | None
    outcome: str | None
    history: tuple[str, ...]
    past: tuple[str, ...]

    @property
    def mechanisms(self) -> list[str]:
        """The models that this step's weight needs."""
        return [role for role, column in (("propensity", self.treatment), ("censoring", self.censoring)) if column]

    @property
    def known(self) -> tuple[str, ...]:
        """What an outcome regression or a censoring model may condition on."""
        return (*self.history, self.treatment) if self.treatment else self.history


@dataclass(frozen=True, eq=False)
class Layout(_Identified):
    """The observed data as estimators see them: columns in time order, and their roles."""

    columns: tuple[str, ...]
    derived: tuple[Variable, ...]
    steps: tuple[Step, ...]
    survival: bool
    binary_outcome: bool

    @cached_property
    def recipes(self) -> dict[str, Node]:
        return {variable.name: variable.tree for variable in self.derived}

    @cached_property
    def inputs(self) -> dict[str, frozenset[str]]:
        """For each column, the columns that are not derived and that it is computed from."""
        inputs = {name: frozenset([name]) for name in self.columns}
        for variable in self.derived:
            inputs[variable.name] = frozenset().union(*(inputs[name] for name in names(variable.tree)))
        return inputs

    @cached_property
    def censoring(self) -> tuple[str, ...]:
        return tuple(step.censoring for step in self.steps if step.censoring)

    @cached_property
    def events(self) -> tuple[str, ...]:
        return tuple(step.outcome for step in self.steps if step.outcome and self.survival)


@dataclass(frozen=True, eq=False)
class Process(_Identified):
    """Every variable, hidden and derived ones too, in order."""

    variables: tuple[Variable, ...]
    layout: Layout

    @cached_property
    def plugins(self) -> list[Plugin]:
        laws = {
            draw.distribution.name: draw.distribution for variable in self.variables for draw in draws(variable.tree)
        }
        return [law.plugin for law in laws.values() if law.plugin]


@dataclass(frozen=True, eq=False)
class Regime(_Identified):
    """The treatment at each step; None where a step has none."""

    rules: tuple[Node | None, ...]
    name: str = ""
    place: Place = field(default=Place(), repr=False)

    @cached_property
    def stochastic(self) -> bool:
        return any(draws(rule) for rule in self.rules if rule)


def constant_regime(layout: Layout, value: float, name: str = "") -> Regime:
    return Regime(tuple(Number(value) if step.treatment else None for step in layout.steps), name)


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


@dataclass(frozen=True, eq=False)
class Model(_Identified):
    """A nuisance model. `learner` is a built-in name, `sklearn`, `plugin`, `oracle` or `known`."""

    learner: str
    formula: Formula | None = None
    params: dict[str, Any] = field(default_factory=dict)
    library: tuple[Model, ...] = ()
    known: Node | None = None
    plugin: Plugin | None = None
    template: Any = field(default=None, repr=False)
    template_digest: str = ""
    place: Place = field(default=Place(), repr=False)

    @property
    def is_fixed(self) -> bool:
        return self.learner in ("oracle", "known")

    @property
    def members(self) -> tuple[Model, ...]:
        return (self, *(member for model in self.library for member in model.members))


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
class Analysis(_Identified):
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
