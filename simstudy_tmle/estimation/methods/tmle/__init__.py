"""Targeted maximum likelihood."""

from simstudy_tmle.estimation.methods.tmle import method

__all__ = ["method"]
