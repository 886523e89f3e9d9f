"""The array type of the whole package, and the small steps that its inner loops live on."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import reduce
from statistics import NormalDist
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def expit(x: Any) -> Any:
    return expit_of_minus(np.negative(x)) if np.ndim(x) else 1.0 / (1.0 + np.exp(-x))


def expit_of_minus(x: Array, odds_against: Array | None = None) -> Array:
    """expit(offset - x), which may be written over `x`. The offset comes as exp(-offset), which needs no logarithm."""
    np.exp(x, out=x)
    if odds_against is not None:
        x = x * odds_against
    x += 1.0
    return np.divide(1.0, x, out=x)


def logit(p: Any) -> Any:
    return np.log(p / (1.0 - p))


def normal_quantile(level: float) -> float:
    """The multiple of a standard error that gives a two-sided interval of this level."""
    return NormalDist().inv_cdf((1 + level) / 2)


def normal_density(x: Any) -> Any:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def linear(slopes: Iterable[Any], values: Iterable[Any]) -> Any:
    return total(slope * value for slope, value in zip(slopes, values, strict=True))


def total(values: Iterable[Any]) -> Any:
    return reduce(operator.add, values)


def row_mean(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True) / values.shape[-1]


def quantiles(values: Array, probabilities: Array) -> Array:
    """R's type 7, along the last axis and leaving out blanks. They take that axis's place."""
    ordered = np.sort(values, axis=-1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=-1, keepdims=True) - 1, 0)
    position = last * probabilities
    below = np.floor(position).astype(int)
    low, high = (np.take_along_axis(ordered, np.minimum(below + step, last), axis=-1) for step in (0, 1))
    return low + (position - below) * (high - low)


def masked(values: Any, mask: Array | None) -> Any:
    """`values` with zeros outside `mask`, whatever stood there. No mask means every row."""
    return values if mask is None else np.where(mask, values, 0.0)


def extremes(values: Array, mask: Array | None) -> tuple[Array, Array]:
    """The least and the greatest value in the rows of `mask`, blanks aside."""
    if mask is not None:
        values = np.where(mask, values, np.nan)
    return np.fmin.reduce(values, axis=-1, keepdims=True), np.fmax.reduce(values, axis=-1, keepdims=True)


def both(first: Array | None, second: Array | None) -> Array | None:
    """The intersection of two masks, either of which may be absent."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def weighted(weights: Any, values: Any) -> Any:
    """The product, in which a weight of 0 also silences a blank or invalid value."""
    product = weights * values
    return product if np.isfinite(product.sum()) else np.where(weights == 0, 0.0, product)
