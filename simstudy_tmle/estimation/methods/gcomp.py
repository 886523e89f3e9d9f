"""G-computation: the mean of the outcome regressions under a regime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from simstudy_tmle.estimation.mean_fit import MeanFit
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import (
    INFERENCE,
    REGRESSING,
    SPLITTING,
    WEIGHTED,
    WEIGHTING,
)
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.nuisance import WEIGHT_ROLES, Model


class GComputation(Method):
    name = "gcomp"
    title = "regression adjustment (g-computation)"
    other_names = {"gformula": ""}
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, *WEIGHTING, WEIGHTED)
    uses = ("outcome",)
    watches = WEIGHT_ROLES
    strategy = "substitution"

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "sandwich" if fitted and all(map(is_parametric, fitted)) else None

    def notices(self, analysis: Analysis) -> Iterator[str]:
        if analysis.se is None:
            yield "gcomp has no valid standard error without GLMs, so no coverage either; se: bootstrap gives one"
        if analysis.se == "influence":
            yield "the influence-function standard error is not valid for gcomp"

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        return Recursion(nuisances, analysis, mean).substitution()


register(GComputation(), reserved=True)
