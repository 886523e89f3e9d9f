"""An estimand as a function of its means. A ratio is on the log scale."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import logit, total


def combine(kind: str, means: Sequence[Any]) -> Any:
    if kind == "mean":
        return means[0]
    first, second = (np.log(mean) if kind == "rr" else logit(mean) if kind == "or" else mean for mean in means)
    return first - second


def gradient(kind: str, means: Sequence[Any]) -> list[Any]:
    slopes = [1 / mean if kind == "rr" else 1 / (mean * (1 - mean)) if kind == "or" else 1.0 for mean in means]
    return [sign * slope for sign, slope in zip((1, -1), slopes, strict=False)]


def linear(slopes: Sequence[Any], values: Sequence[Any]) -> Any:
    return total(slope * value for slope, value in zip(slopes, values, strict=True))


def is_defined(kind: str, mean: Any, margin: float = 0.0) -> Any:
    return (mean > margin) & (mean < 1 - margin) if kind == "or" else mean > margin if kind == "rr" else True
