"""Quantiles: of a variable, and of the outcome under a regime."""

from simstudy_tmle.estimands.calls.quantile import reading

__all__ = ["reading"]
