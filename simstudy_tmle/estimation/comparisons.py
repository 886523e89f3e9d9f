"""What the methods share that compare treated with control rows of like propensity."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array, row_mean
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.estimation.nuisances import Nuisances
from simstudy_tmle.estimation.registry import Method
from simstudy_tmle.estimation.settings import RESAMPLING, SE
from simstudy_tmle.estimation.weighting.fitting import propensity_of
from simstudy_tmle.language.nodes import Name, Number, call
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand, part_name
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Need


class Comparison(Method):
    """It serves the difference between the two arms of one treatment, in everyone or in one arm."""

    uses = ("propensity",)
    errors = ()
    cross_fits_glms = False

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        if not layout.is_point_treatment or layout.steps[0].levels != 2:
            return "it needs one binary treatment, and no censoring"
        if not target_arms(analysis.estimand, layout):
            return "it serves the difference of treated and control in everyone, in the treated or in the controls"
        if design_of(analysis, layout).has_few_units and analysis[SE] not in RESAMPLING:
            return "its standard error takes the rows as independent; write se: jackknife, or design: ignore"
        return None

    def describes_weights(self, analysis: Analysis, diagnose: bool) -> bool:
        return False

    def propensity(self, nuisances: Nuisances, analysis: Analysis, issues: Issues) -> Array:
        """With the axes (replicate, row)."""
        law = propensity_of(nuisances, analysis, Need.of("propensity", nuisances.layout))
        issues.rest_on(law.issues)
        return np.broadcast_to(law.one(nuisances.rows), nuisances.rows.shape)[:, 0]


def target_arms(estimand: Estimand, layout: Layout) -> tuple[int, ...]:
    """The arms whose rows the effect is averaged over; none if the estimand is no such effect."""
    means, difference = estimand.means, call("+", Name(part_name(0)), call("neg", Name(part_name(1))))
    if estimand.combine != difference or [mean.regime.rules for mean in means] != [(Number(1.0),), (Number(0.0),)]:
        return ()
    if any(mean.response or mean.layout != layout or mean.among != means[0].among for mean in means):
        return ()
    if not means[0].among:
        return 0, 1
    return tuple(arm for arm in (0, 1) if means[0].among == call("==", Name(layout.treatments[0]), Number(float(arm))))


def observed(nuisances: Nuisances, issues: Issues) -> tuple[Array, Array]:
    """Whether each row is treated, and its centred outcome, with the axes (replicate, row)."""
    rows, step = nuisances.rows, nuisances.layout.steps[0]
    treated, outcome = rows[str(step.treatment)][:, 0] == 1, rows[str(step.outcome)][:, 0]
    issues.fail(
        treated.all(axis=1) | ~treated.any(axis=1), f"the data hold only one arm of the treatment '{step.treatment}'"
    )
    return treated, outcome - row_mean(outcome)
