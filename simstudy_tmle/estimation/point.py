"""An analysis's estimates under one split into folds, with the standard errors that need no resampling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation import methods
from simstudy_tmle.estimation.att_tmle import att_tmle
from simstudy_tmle.estimation.drtmle import drtmle
from simstudy_tmle.estimation.estimate import Estimate, standard_error
from simstudy_tmle.estimation.influence import MeanFit
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.own import own_estimate
from simstudy_tmle.estimation.plain import PlugIn
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.estimation.sandwich import sandwich_terms
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.model.layout import PREDEFINED, constant_regime
from simstudy_tmle.model.study import Analysis, Estimand, Mean
from simstudy_tmle.process import contrasts

# A separated fit stops within about 1e-10 of its limit, so a risk this close to 0 or 1 is that limit.
ZERO_RISK = 1e-8


def point_estimates(sample: Sample, analysis: Analysis, estimands: Sequence[Estimand], repeat: int) -> list[Estimate]:
    if analysis.method == "plugin":
        return [_plain(sample, analysis, estimand) for estimand in estimands]
    nuisances = sample.nuisances(analysis.folds, repeat)
    if analysis.plugin:
        return [own_estimate(nuisances, analysis, estimand) for estimand in estimands]
    return [_causal(sample, nuisances, analysis, estimand) for estimand in estimands]


def _plain(sample: Sample, analysis: Analysis, estimand: Estimand) -> Estimate:
    plug_in = PlugIn(sample.rows, estimand)
    estimate = Estimate(plug_in.estimate.ravel(), Issues(), plug_in=plug_in)
    if analysis.se == "influence" and estimand.kind == "quantile":
        estimate.se = plug_in.sparsity.ravel() * np.sqrt(plug_in.q * (1 - plug_in.q) / plug_in.n)
    elif analysis.se == "influence":
        estimate.se = standard_error(plug_in.influence)
    return estimate


def _causal(sample: Sample, nuisances: Nuisances, analysis: Analysis, estimand: Estimand) -> Estimate:
    fits, kind = mean_fits(nuisances, analysis, estimand.means), estimand.kind
    means, issues = [fit.estimate for fit in fits], Issues(*(fit.issues for fit in fits))
    if estimand.is_ratio:
        margin = ZERO_RISK if nuisances.layout.binary_outcome else 0.0
        for mean, value in zip(estimand.means, means, strict=True):
            needs = "is not between 0 and 1" if kind == "or" else "is not positive"
            message = f"{kind} is undefined: the fitted mean under '{mean.regime.name}' {needs}"
            issues.fail(~contrasts.is_defined(kind, value, margin), message)
    estimate = Estimate(contrasts.combine(kind, means).ravel(), issues, fits=fits)
    if analysis.se == "influence":
        terms = [fit.influence if fit.variance_terms is None else fit.variance_terms for fit in fits]
        for fit in fits if analysis.method == "gcomp" else ():
            issues.rest_on(fit.functions.weights.issues)
    elif analysis.se == "sandwich":
        whole = sample.nuisances(1)
        fits = mean_fits(whole, analysis, estimand.means)
        means = [fit.estimate for fit in fits]
        terms = [whole.once((fit, "sandwich"), partial(sandwich_terms, fit, analysis)) for fit in fits]
        for fit in fits:
            issues.rest_on(fit.issues)
    else:
        return estimate
    estimate.se = standard_error(contrasts.linear(contrasts.gradient(kind, means), terms))
    return estimate


def mean_fits(nuisances: Nuisances, analysis: Analysis, means: tuple[Mean, ...]) -> list[MeanFit]:
    """The fit of each mean. Estimands of one analysis share them."""
    if analysis.method == "tmle" and means[0].among_treated:
        return nuisances.once((analysis, means), lambda: att_tmle(nuisances, analysis, means))
    if analysis.method == "drtmle":
        return [_drtmle_arm(nuisances, analysis, mean) for mean in means]
    method = methods.BY_NAME[analysis.method]
    return [nuisances.once((analysis, mean), partial(method, nuisances, analysis, mean)) for mean in means]


def _drtmle_arm(nuisances: Nuisances, analysis: Analysis, mean: Mean) -> MeanFit:
    """The two arms of a binary treatment always run together, so that each mean is the same in every estimand."""
    rule = mean.regime.rules[0]
    if not isinstance(rule, Number) or nuisances.layout.steps[0].levels != 2:
        return nuisances.once((analysis, mean), lambda: drtmle(nuisances, analysis, [mean]))[0]
    arms = [replace(mean, regime=constant_regime(nuisances.layout, value, name)) for name, value in PREDEFINED.items()]
    return nuisances.once((analysis, *arms), lambda: drtmle(nuisances, analysis, arms))[1 - int(rule.value)]
