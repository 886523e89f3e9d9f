"""The method that only computes the sample's own mean, variance or quantile."""

from __future__ import annotations

from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.registry import Method, register
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import Layout


class SampleStatistic(Method):
    name = "plugin"
    title = "the sample mean, variance or quantile"
    fits_means = False
    is_default = True
    refits = False
    errors = ("influence",)

    def refuses(self, analysis: Analysis, layout: Layout) -> str | None:
        parts = parts_of(analysis.estimand)
        if parts and all(part.is_descriptive for part in parts):
            return None
        return "it serves a fully observed variable's mean, variance or quantile"


register(SampleStatistic(), reserved=True)
