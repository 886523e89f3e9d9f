"""The mean outcome of a regime's followers, with no adjustment."""

from __future__ import annotations

from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.mean_fit import MeanFit, weighted_mean
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.weighting.laws import Bounds
from simstudy_tmle.estimation.weighting.subgroup import Subgroup
from simstudy_tmle.estimation.weighting.weights import Weights
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.layout import Layout


class Unadjusted(Method):
    name = "naive"
    title = "unadjusted contrast of group means"
    strategy = "unadjusted"
    is_decomposed = False
    errors = ("influence",)

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        if any(mean.regime.stochastic for mean in analysis.estimand.means):
            return "it needs a deterministic regime"
        return super().refuses(analysis, layout)

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        """A subgroup counts as far as it is defined by covariates: among the treated, the controls are all controls."""
        subgroup = None
        if mean.among:
            subgroup = Subgroup(None, nuisances.rows, kept=Subgroup(mean.among, nuisances.rows).within_reach)
        weights = Weights([[]] * mean.horizon, nuisances.policy(mean), Bounds(), subgroup)
        return weighted_mean(nuisances, mean, weights, Issues(nuisances.support(mean)), normalize=True)


register(Unadjusted(), reserved=True)
