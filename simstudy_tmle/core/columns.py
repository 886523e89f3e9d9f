"""The columns of `replicates.parquet` and `summary.csv`."""

LABELS = ("scenario", "estimator", "estimand")
TERMS = ("linear_term", "interaction", "remainder", "plugin_bias")
BY_TIME = tuple(
    f"{name}_by_time" for name in ("score", "epsilon", "update", "max_weight", "prediction_min", "prediction_max")
)
TEXT = ("scale", "se_method", "status", "message", "method")

# What follows a row's key, in order.
VALUES = (
    *("truth", "truth_error", "scale", "estimate", "se", "se_method", "ci_lower", "ci_upper", "status", "message"),
    *TERMS,
    *("reference_error", "outcome_error", "propensity_error", "max_weight", "clipped_share"),
    *BY_TIME,
    *("influence_gap", "influence_rmse", "method", "level", "efficient_sd", "linear_term_error"),
    *("rounds", "score_eif", "score_propensity", "score_outcome", "remainder_left"),
)

NEEDS_TRUTH = (
    *("truth", "truth_error", *TERMS, "reference_error", "outcome_error", "propensity_error"),
    *("influence_gap", "influence_rmse", "efficient_sd", "linear_term_error", "remainder_left"),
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
    (*LABELS, "replicate", *VALUES, "replicates", "failed", "warned", "median_bias", "mad", *_MARKS, *_SUMMARIES)
) | {f"{name}_mcse" for name in _SUMMARIES}
