"""Cubic splines with knots at quantiles, spanning the same functions as R's `ns` and `bs`."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array, quantiles


def quantile_knots(values: Array, df: int) -> Array:
    """`df + 1` evenly spaced quantiles of the last axis, leaving out blanks, along a new first axis."""
    return np.moveaxis(np.nan_to_num(quantiles(values, np.linspace(0, 1, df + 1))), -1, 0)[..., None]


def natural_spline(values: Any, knots: Any) -> list[Any]:
    """The truncated power basis, on values scaled to the knots' range. Tied knots give aliased columns."""
    x, inner = _scaled(values, knots), _scaled(knots[:-1], knots)
    beyond = _positive_cube(x - 1)
    gaps = 1 - inner
    cubics = [
        (_positive_cube(x - knot) - beyond) * np.where(gap > 1e-9, 1 / np.maximum(gap, 1e-9), 0.0)
        for knot, gap in zip(inner, gaps, strict=True)
    ]
    return [x, *(cubic - cubics[-1] for cubic in cubics[:-1])]


def cubic_spline(values: Any, knots: Any) -> list[Any]:
    """The same with no constraint at the ends, beyond which its outer pieces go on."""
    x = _scaled(values, knots)
    return [x, x * x, x * x * x, *(_positive_cube(x - knot) for knot in _scaled(knots[1:-1], knots))]


def _scaled(values: Any, knots: Any) -> Any:
    """From 0 at the first knot to 1 at the last, or 0 if they are the same."""
    width = knots[-1] - knots[0]
    constant = width <= 1e-12 * np.abs(knots[-1])
    return (values - knots[0]) * np.where(constant, 0.0, 1 / np.where(constant, 1.0, width))


def _positive_cube(x: Any) -> Any:
    positive = np.maximum(x, 0.0)
    return positive * positive * positive
