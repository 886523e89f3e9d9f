"""Users' own estimators."""

from simstudy_tmle.estimation.methods.own import method

__all__ = ["method"]
