"""Augmented inverse probability weighting: g-computation plus the mean weighted residuals."""

from __future__ import annotations

from simstudy_tmle.estimation.mean_fit import MeanFit, one_step
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.estimation.sequential import Recursion
from simstudy_tmle.estimation.settings import INFERENCE, NORMALIZE, REGRESSING, SPLITTING, WEIGHTED, WEIGHTING
from simstudy_tmle.estimation.weighting.fitting import checked_weights
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Mean
from simstudy_tmle.model.nuisance import ROLES


class Augmented(Method):
    name = "aipw"
    title = "augmented inverse probability weighting (one-step)"
    other_names = {"aiptw": "", "onestep": "", "dml": "folds: 5"}
    settings = (*INFERENCE, *SPLITTING, *REGRESSING, *WEIGHTING, NORMALIZE, WEIGHTED)
    uses = ROLES
    strategy = "one-step"
    is_default = True

    def fit_mean(self, nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
        fit = Recursion(nuisances, analysis, mean).substitution()
        return one_step(fit, checked_weights(nuisances, analysis, mean, fit.issues), analysis[NORMALIZE])


register(Augmented(), reserved=True)
