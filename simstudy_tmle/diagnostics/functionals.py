"""Influence functions of any functional that is written as a function of data and weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError

Functional = Callable[[Any, Array], float]


def gateaux(functional: Functional, data: Any, points: Any = None, *, weights: Any = None, step: float = 1e-6) -> Array:
    """The efficient influence function of any smooth functional, as its derivative towards a point mass.

    Args:
        functional: a function of the data and of weights that add to 1.
        data: an array or a data frame.
        points: where to differentiate, in the form of `data`; by default at its rows.
        weights: a law on the rows; by default they are equal.
        step: the point is appended with this weight and with twice this, which cancels the first-order error and needs
            no negative weight.

    Example:
        >>> influence = st.gateaux(lambda x, weights: weights @ x, np.arange(5.0), points=[0.0, 10.0])
    """
    data = _table(data)
    points, law = data if points is None else _points(points, data), _law(weights, len(data))
    if not 0 < step < 0.5:
        raise InputError(f"step must be between 0 and 0.5, not {step}")
    start, slopes = functional(data, law.copy()), []
    for index in range(len(points)):
        point = _rows(points, [index])
        joined = (
            np.concatenate([data, point])
            if isinstance(data, np.ndarray)
            else pd.concat([data, point], ignore_index=True)
        )
        near, far = (functional(joined, np.append((1 - mass) * law, mass)) - start for mass in (step, 2 * step))
        slopes.append((4 * near - far) / (2 * step))
    return np.array(slopes)


def leave_one_out(functional: Functional, data: Any) -> Array:
    """The empirical influence of each row, which is n − 1 times the fall in a functional without that row.

    Args:
        functional: a function of the data and of weights that add to 1.
        data: an array or a data frame.

    Example:
        >>> influence = st.leave_one_out(lambda x, weights: weights @ x, np.arange(5.0))
    """
    data = _table(data)
    if (n := len(data)) < 2:
        raise InputError("leaving a row out needs at least two")
    whole, rows = functional(data, _law(None, n)), np.arange(n)
    return (n - 1) * (whole - np.array([functional(_rows(data, rows != row), _law(None, n - 1)) for row in rows]))


def _table(data: Any) -> Any:
    table = data if isinstance(data, pd.DataFrame | pd.Series) else np.atleast_1d(data)
    if not len(table):
        raise InputError("the data have no rows")
    return table


def _rows(table: Any, chosen: Any) -> Any:
    return table[chosen] if isinstance(table, np.ndarray) else table.iloc[chosen]


def _points(points: Any, data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        points = pd.DataFrame(
            [points] if isinstance(points, dict) and not np.ndim(next(iter(points.values()))) else points
        )
        if missing := [str(name) for name in data.columns if name not in points.columns]:
            raise InputError(f"the points lack the columns {', '.join(missing)}")
        return points[data.columns]
    points = np.asarray(points)
    if points.shape[max(points.ndim - data.ndim + 1, 0) :] != data.shape[1:]:
        raise InputError(f"each point must have the shape of a row, {data.shape[1:]}")
    points = points.reshape(-1, *data.shape[1:])
    return pd.Series(points, name=data.name) if isinstance(data, pd.Series) else points


def _law(weights: Any, n: int) -> Array:
    law = np.ones(n) if weights is None else np.asarray(weights, dtype=float)
    if law.shape != (n,) or not (law >= 0).all() or not 0 < law.sum() < np.inf:
        raise InputError("weights must hold one number for each row, none negative and not all 0")
    return law / law.sum()
