"""Targeting with doubly robust inference."""

from simstudy_tmle.estimation.methods.drtmle import method

__all__ = ["method"]
