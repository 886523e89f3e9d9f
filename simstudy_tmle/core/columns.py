"""The columns of `replicates.parquet` and `summary.csv`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

LABELS = ("scenario", "estimator", "estimand")
TERMS = ("linear_term", "interaction", "remainder", "plugin_bias")
BY_TIME = tuple(
    f"{name}_by_time" for name in ("score", "epsilon", "update", "max_weight", "prediction_min", "prediction_max")
)
EXTRA = "extra_"  # what starts the name of a number that a plugin returned


@dataclass(frozen=True)
class Column:
    """A column of the rows, after their key. One that `yields` lets a grid key have its name, and then ends in `_`."""

    name: str
    kind: Literal["number", "text", "by time"] = "number"
    needs_truth: bool = False
    yields: bool = False


def _of_truth(*names: str) -> Iterator[Column]:
    return (Column(name, needs_truth=True) for name in names)


# Those that any method may fill, in order. A method declares its own.
COMMON = (
    *_of_truth("truth", "truth_error"),
    *(Column("scale", "text"), Column("estimate"), Column("se"), Column("se_method", "text")),
    *(Column("ci_lower"), Column("ci_upper"), Column("status", "text"), Column("message", "text")),
    *_of_truth(*TERMS, "reference_error", "outcome_error", "propensity_error"),
    *(Column("max_weight"), Column("clipped_share")),
    *(Column(name, "by time") for name in BY_TIME),
    *_of_truth("influence_gap", "influence_rmse"),
    *(Column("method", "text"), Column("level")),
    *_of_truth("efficient_sd", "linear_term_error"),
    Column("interval_df", yields=True),
    Column("null", yields=True),
    Column("efficient_sd_error", needs_truth=True, yields=True),
    Column("nonlinear_term", needs_truth=True, yields=True),
    Column("held_out_term", needs_truth=True, yields=True),
    Column("confounded", needs_truth=True, yields=True),
    Column("terms_note", "text", needs_truth=True, yields=True),
)

MEASURES = (
    *("bias", "relative_bias", "sd", "model_se", "se_error_percent", "mse", "rmse", "coverage"),
    *("bias_eliminated_coverage", "power", "ci_width", "relative_precision"),
)
_MARKS = (
    "intervals",
    "kurtosis",
    "influence_rmse_mcse",
    "max_weight_median",
    "max_weight_max",
    "max_update_median",
    "prediction_range_median",
)
_STATISTICS = ("mean", "sd", "iqr", "root_n_sd")
_SUMMARIES = (
    *MEASURES,
    *(f"{term}_{kind}" for term in (*TERMS, "remainder_left", "influence_gap") for kind in _STATISTICS),
)

# Names that a grid key cannot take.
RESERVED = frozenset(
    (
        *LABELS,
        "replicate",
        *(column.name for column in COMMON if not column.yields),
        "replicates",
        "failed",
        "warned",
        "median_bias",
        "mad",
        *_MARKS,
        *_SUMMARIES,
    )
) | {f"{name}_mcse" for name in _SUMMARIES}


def free_name(name: str, keys: Collection[str]) -> str:
    """A study's own key keeps its name, and a newer column of that name gets a `_`."""
    while name in keys:
        name += "_"
    return name
