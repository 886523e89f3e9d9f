"""The marks that tell a reader when a row's figures need care."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Mark:
    letter: str
    meaning: str
    applies: Callable[[pd.DataFrame], pd.Series]
    details: tuple[str, ...] = ()


def coverage_tolerance(level: pd.Series | float, intervals: pd.Series | float) -> pd.Series | float:
    # The error is that at the nominal level, since the estimated one is zero when every interval covers.
    return 1.96 * np.sqrt(level * (1 - level) / intervals)


def _coverage_is_off(summary: pd.DataFrame) -> pd.Series:
    return abs(summary["coverage"] - summary["level"]) > coverage_tolerance(summary["level"], summary["intervals"])


def tails_are_heavy(summary: pd.DataFrame | Mapping[str, np.ndarray]) -> pd.Series:
    # At kurtosis 9 the SD's normal-theory error is half the real one. Few replicates cannot show such a kurtosis,
    # so the SD is also compared with the MAD, allowing two standard errors of their log ratio.
    allowed = 1.5 * np.exp(2 / np.sqrt(summary["replicates"]))
    return (summary["kurtosis"] > 9) | ((summary["sd"] > allowed * summary["mad"]) & (summary["replicates"] >= 10))


def weights_are_extreme(summary: pd.DataFrame) -> pd.Series:
    # R's tmle caps weights at sqrt(n) ln(n) / 5 by default.
    return summary["max_weight_median"] > np.maximum(20, np.sqrt(summary["n"]) * np.log(summary["n"]) / 5)


def _updates_are_large(summary: pd.DataFrame) -> pd.Series:
    # Predictions that hardly vary have no range, and an update within the estimate's own noise is still small.
    return summary["max_update_median"] > np.maximum(summary["prediction_range_median"] / 4, summary["sd"])


def _truth_is_imprecise(summary: pd.DataFrame) -> pd.Series:
    error = summary["truth_error"] / summary["truth"].where(summary["scale"] == "log", 1)
    return (error > summary["bias_mcse"] / 3) & (error > 1e-12)


def _population_is_small(summary: pd.DataFrame) -> pd.Series:
    # An interaction that is zero by construction has an SD and an error that are both rounding noise.
    error = summary["reference_error"]
    return (error > 0.05 * summary["interaction_sd"]) & (error > 1e-9 * summary["sd"])


def truth_is_suspect(summary: pd.DataFrame) -> pd.Series:
    """The linear term has mean zero if the derived truth and true functions are right.

    A skewed term's SD is too small in just those runs in which its mean is off, so the bound's is used where it is
    larger. With no bound the tails may be of any weight, and twice the distance is asked for.
    """
    mean, sd = summary["linear_term_mean"], summary["linear_term_sd"]
    rows = summary["replicates"] + summary["failed"]
    count = ((sd / summary["linear_term_mean_mcse"]) ** 2).fillna(summary["replicates"])
    spread = np.fmax(sd, summary["efficient_sd"]).where(summary["efficient_sd"].notna(), 2 * sd)
    truth_error = summary["truth_error"].fillna(0) / summary["truth"].where(summary["scale"] == "log", 1)
    error = np.hypot(spread / np.sqrt(count), truth_error)
    by_selection = spread * np.sqrt(np.maximum(rows / count - 1, 0))  # the most that blank rows can move the mean
    return (count > 9.5) & (abs(mean) > 5 * error + by_selection + 1e-9 * abs(summary["truth"]))


SUSPECT = Mark(
    "X",
    "DO NOT TRUST THESE NUMBERS: the linear term's mean, which is zero by construction, is over five Monte Carlo "
    "errors from zero, so the derived truth or true functions are suspect",
    truth_is_suspect,
    ("linear_term_mean",),
)

MARKS = (
    SUSPECT,
    Mark("C", "coverage is more than 1.96 Monte Carlo errors from the nominal level", _coverage_is_off),
    Mark(
        "H",
        "heavy tails: a few replicates drive the bias, SD and RMSE, whose Monte Carlo errors are then unreliable; "
        "compare the median bias and the MAD",
        tails_are_heavy,
        ("median_bias", "mad"),
    ),
    Mark(
        "K",
        "much clipping: on average over 5% of the rows have a probability at the bound",
        lambda summary: summary["clipped_share"] > 0.05,
        ("clipped_share",),
    ),
    Mark(
        "W",
        "poor overlap, with extreme weights: the largest is typically above 20 and sqrt(n) ln(n) / 5",
        weights_are_extreme,
        ("max_weight_median", "max_weight_max"),
    ),
    Mark(
        "U",
        "large updates: targeting typically moves a prediction by over a quarter of the predictions' range",
        _updates_are_large,
        ("max_update_median", "prediction_range_median"),
    ),
    Mark(
        "S",
        "some estimates have no standard error, and are left out of the model SE, coverage and power",
        lambda summary: (summary["intervals"] > 0) & (summary["intervals"] < summary["replicates"]),
        ("intervals",),
    ),
    Mark(
        "T",
        "the error of the computed truth is over a third of the bias's Monte Carlo error, which does not include it",
        _truth_is_imprecise,
        ("truth_error",),
    ),
    Mark(
        "R",
        "the reference population's error is over 5% of the interaction's SD; raise decomposition.size",
        _population_is_small,
        ("reference_error",),
    ),
)


def marks(summary: pd.DataFrame) -> list[str]:
    """The letters of the marks that apply, for each row of a study's summary."""
    with np.errstate(all="ignore"):
        letters = [np.where(mark.applies(summary), mark.letter, "") for mark in MARKS]
    return ["".join(row) for row in zip(*letters, strict=True)]


def marks_among(letters: list[str]) -> list[Mark]:
    used = set("".join(letters))
    return [mark for mark in MARKS if mark.letter in used]
