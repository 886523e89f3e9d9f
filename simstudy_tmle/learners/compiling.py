"""Compiling the loops that NumPy cannot batch. Importing this module imports Numba, so learners do it when they fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """Numba keeps the code beside its source, or else in the user's cache. With neither, each process compiles it."""
    try:
        return numba.njit(cache=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.njit(error_model="numpy")(function)
