"""What a method declares, and the table of methods."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from simstudy_tmle.core.columns import Column
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.core.registry import Registry
from simstudy_tmle.estimation.estimate import Estimate, combined
from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.mean_fit import MeanFit
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.settings import INFERENCE, TRIM, WEIGHTED
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand, Mean
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import ROLES, Model, Need
from simstudy_tmle.model.settings import Setting


class Method:
    """A way to estimate. Most give `fit_mean`, and every estimand made of means follows. Others replace `estimate`."""

    name: str
    title: str  # for reports
    other_names: ClassVar[dict[str, str]] = {}  # what people may type, and the settings that it stands for
    settings: tuple[Setting[Any], ...] = INFERENCE
    uses: tuple[str, ...] = ()  # the roles of the models that go into its estimate
    watches: tuple[str, ...] = ()  # those that only its diagnostics need
    columns: tuple[Column, ...] = ()  # the result columns that only it fills
    strategy = ""
    fits_means = True
    is_default = False
    is_batched = True  # a whole block takes a fraction of a second
    is_decomposed = True
    refits = True  # it has no closed form for leaving a row out
    errors: tuple[str, ...] = ("influence", "sandwich")  # its kinds of `se`, apart from resampling
    cross_fits_glms = True  # else `folds` must be in the estimator's own entry to count for GLMs

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        """Why it cannot estimate the analysis's estimand. It is asked before the models are read, and again after."""
        parts = parts_of(analysis.estimand)
        if not parts:
            return "a constant has no estimate but a coefficient's or a plugin's"
        if all(part.is_descriptive for part in parts):
            return f"a variable's mean, variance or quantile needs the method {default_method([analysis.estimand])}"
        return next((reason for part in parts if (reason := part.refuses(analysis, self))), None)

    def roles_used(self, analysis: Analysis) -> Collection[str]:
        return ROLES if analysis[WEIGHTED] or analysis[TRIM] else self.uses

    def needs(self, analysis: Analysis, layout: Layout, roles: Collection[str]) -> list[Need]:
        """The models of these roles that it would fit."""
        parts = parts_of(analysis.estimand)
        return [need for part in parts for role, need in part.needs.items() if role in part.roles_used(roles, analysis)]

    def check(self, analysis: Analysis, layout: Layout) -> None:
        """Raise `InputError` for settings that cannot go together."""

    def wants_folds(self, model: Model) -> bool:
        """Whether `folds: auto` cross-fits on account of a flexible model."""
        return True

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        """The kind of standard error under `se: auto`. `fitted` holds the models of its estimate that are not fixed."""
        return "influence"

    def default_interval(self, analysis: Analysis) -> str:
        return "wald"

    def notices(self, analysis: Analysis) -> Iterator[str]:
        """What a user should know of the analysis before reading its results."""
        yield from ()

    def ignores(self, analysis: Analysis) -> Collection[Setting[Any]]:
        """Those of its settings that the others leave with no effect, so that a report does not state them."""
        return ()

    def describes_weights(self, analysis: Analysis, diagnose: bool) -> bool:
        """Whether its rows show the largest weight and the like. Weights are fitted for this only if they must be."""
        if "propensity" in self.roles_used(analysis):
            return True
        return bool(self.watches) and (diagnose or analysis.estimand.is_lone)

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        raise NotImplementedError

    def estimate(self, nuisances: Nuisances, analysis: Analysis) -> Estimate:
        fits = [
            nuisances.once(analysis.fitting(part), partial(part.fit, nuisances, analysis, self))
            for part in parts_of(analysis.estimand)
        ]
        return combined(analysis, fits)


# How a user's function becomes a method. The file that does so fills this in.
ADAPTER: list[Callable[[Plugin], Method]] = []
METHODS: Registry[Method] = Registry("estimator", "simstudy_tmle.estimation.methods", lambda own: ADAPTER[0](own))


def register(method: Method, reserved: bool = False) -> None:
    METHODS.register(method.name, method, reserved)


def method_of(analysis: Analysis) -> Method:
    """It needs no registered plugin, which a worker does not have."""
    built_in = METHODS.built_in
    return ADAPTER[0](analysis.plugin) if analysis.plugin else built_in[analysis.method]


def default_method(estimands: Sequence[Estimand]) -> str:
    """The method of a study that names none."""
    parts = [part for estimand in estimands for part in parts_of(estimand)]
    is_causal = not parts or not all(part.is_descriptive for part in parts)
    defaults = (method for method in METHODS.built_in.values() if method.is_default)
    return next(method.name for method in defaults if method.fits_means == is_causal)


def method_columns() -> list[Column]:
    return [column for method in METHODS.built_in.values() for column in method.columns]
