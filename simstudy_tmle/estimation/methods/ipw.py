"""Inverse probability weighting."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.mean_fit import MeanFit, weighted_mean
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.settings import INFERENCE, NORMALIZE, SPLITTING, WEIGHTING
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.nuisance import WEIGHT_ROLES, Model


class InverseWeighting(Method):
    name = "ipw"
    title = "inverse probability weighting"
    other_names = {"iptw": "", "hajek": "normalize: true"}
    settings = (*INFERENCE, *SPLITTING, *WEIGHTING, NORMALIZE)
    uses = WEIGHT_ROLES
    strategy = "weighting"
    cross_fits_glms = False  # held-out weights are too large on average, and nothing here corrects that

    def roles_used(self, analysis: Analysis) -> Collection[str]:
        return self.uses

    def default_error(self, analysis: Analysis, fitted: Sequence[Model]) -> str | None:
        return "sandwich" if fitted and all(map(is_parametric, fitted)) else "influence"

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        issues = Issues(nuisances.support(mean))
        weights = checked_weights(nuisances, analysis, mean, issues)
        return weighted_mean(nuisances, mean, weights, issues, analysis[NORMALIZE])


register(InverseWeighting(), reserved=True)
