"""The array type of the whole package, and the two link functions that its inner loops live on."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def expit(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


def logit(p: Any) -> Any:
    return np.log(p / (1.0 - p))


def row_mean(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True) / values.shape[-1]


def masked(values: Any, mask: Array | None) -> Any:
    """`values` with zeros outside `mask`, whatever stood there. No mask means every row."""
    return values if mask is None else np.where(mask, values, 0.0)


def both(first: Array | None, second: Array | None) -> Array | None:
    """The intersection of two masks, either of which may be absent."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def weighted(weights: Any, values: Any) -> Any:
    """The product, in which a weight of 0 also silences a blank or invalid value."""
    product = weights * values
    return product if np.isfinite(product.sum()) else np.where(weights == 0, 0.0, product)
