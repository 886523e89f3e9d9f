"""Natural cubic splines with knots at quantiles, spanning the same functions as R's `ns`."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, quantiles


def quantile_knots(values: Array, df: int) -> Array:
    """`df + 1` evenly spaced quantiles of the last axis, leaving out blanks, along a new first axis."""
    return np.moveaxis(np.nan_to_num(quantiles(values, np.linspace(0, 1, df + 1))), -1, 0)[..., None]


def natural_spline(values: Any, knots: Any) -> list[Any]:
    """The truncated power basis, on values scaled to the knots' range. Tied knots give aliased columns."""
    width = knots[-1] - knots[0]
    constant = width <= 1e-12 * np.abs(knots[-1])
    scale = np.where(constant, 0.0, 1 / np.where(constant, 1.0, width))
    x, inner = (values - knots[0]) * scale, (knots[:-1] - knots[0]) * scale
    beyond = _positive_cube(x - 1)
    gaps = 1 - inner
    cubics = [
        (_positive_cube(x - knot) - beyond) * np.where(gap > 1e-9, 1 / np.maximum(gap, 1e-9), 0.0)
        for knot, gap in zip(inner, gaps, strict=True)
    ]
    return [x, *(cubic - cubics[-1] for cubic in cubics[:-1])]


def _positive_cube(x: Any) -> Any:
    positive = np.maximum(x, 0.0)
    return positive * positive * positive
