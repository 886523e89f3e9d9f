"""The policy that a regime stands for."""

from __future__ import annotations

from functools import lru_cache

from simstudy_tmle.model.layout import Layout, Regime
from simstudy_tmle.process.operators.drawing import DrawingPolicy
from simstudy_tmle.process.operators.policy import Policy
from simstudy_tmle.process.operators.setting import SettingPolicy
from simstudy_tmle.process.operators.shifting import ShiftingPolicy


@lru_cache(maxsize=256)
def policy_of(regime: Regime, layout: Layout) -> Policy:
    """One policy for each regime, so that a population keeps what it has computed for it."""
    if regime.shifts:
        return ShiftingPolicy(regime, layout)
    return DrawingPolicy(regime, layout) if regime.stochastic else SettingPolicy(regime, layout)
