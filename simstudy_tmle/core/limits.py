"""Limits on a study, set well above real ones. `docs/study-file.md` lists them."""

from simstudy_tmle.core.errors import InputError

LIMITS = {
    "bytes in a study file": 1_000_000,
    "values in a study file, with aliases expanded": 50_000,
    "levels of nesting": 60,
    "characters in an expression": 50_000,
    "entries in a range": 10_000,
    "variables": 5_000,
    "operations in a cell's expanded expressions": 500_000,
    "variables in one mvnormal": 500,
    "times": 200,
    "terms in a formula": 2_000,
    "basis functions in poly or ns": 50,
    "values in the basis of hal, which max_degree and knots set": 100_000_000,
    "levels of a factor": 100,
    "levels of a treatment": 20,
    "bytes in a data file": 4_000_000_000,
    "rows in a data file": 10_000_000,
    "cells in the used columns of a data file": 200_000_000,
    "clusters": 1_000_000,
    "places in a block of allocate": 1_000,
    "solved parameters": 20,
    "grid cells": 5_000,
    "combinations of cell, scenario, estimator and estimand": 100_000,
    "replicates": 100_000_000,
    "rows in a data set": 100_000_000,
    "points in a reference population": 20_000_000,
    "bytes of memory for one replicate": 16_000_000_000,
}


class LimitError(InputError):
    """Input past a stated limit."""


def enforce(limit: str, count: float, final: bool = False) -> None:
    """`final` is for a running total, which all that follows would exceed too."""
    if count > LIMITS[limit]:
        amount = f"{count:,.0f}" if count < 1e18 else "over 1e18"
        error = LimitError(f"too many {limit}: {amount} is past the limit of {LIMITS[limit]:,}")
        error.final = final
        raise error
