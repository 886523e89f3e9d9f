"""Nearest-neighbour matching."""

from simstudy_tmle.estimation.methods.matching import method

__all__ = ["method"]
