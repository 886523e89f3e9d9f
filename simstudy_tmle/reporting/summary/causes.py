"""Where a cell's coverage went, and which term its bias comes from.

With c0 the coverage, c1 that once the bias is subtracted, and c2 that once every interval is also widened by the ratio
of the real to the estimated spread, the parts are c0 − c1, c1 − c2 and c2 − level.
"""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.groups import GroupedValues
from simstudy_tmle.reporting.summary.marks import tails_are_heavy
from simstudy_tmle.reporting.summary.performance import Columns, measure

PARTS = ("due_to_bias", "due_to_se", "due_to_shape")
SOURCES = ("remainder", "interaction", "plugin_bias")
FALSE_ALARMS = 0.05  # the chance that some cell of a study with exact coverage gets a cause
LEAST_BIAS = 0.2  # in SDs: a smaller one costs under half a point of coverage
SKEWED_ERRORS = 1.5  # the model SE over the median one, past which a few enormous ones make it

# The influence of a row on the median, and on the logarithm of the MAD, of a standard normal law.
ON_MEDIAN, ON_LOG_MAD = 1.2533, 1.1664


def causes(estimates: Estimates, known: Columns) -> Columns:
    """`known` holds the other measures."""
    parts, ratio = _parts(estimates, known)
    return parts | {
        "coverage_cause": _coverage_cause(estimates, known, parts, ratio),
        "bias_source": _bias_source(estimates, known),
    }


def _parts(estimates: Estimates, known: Columns) -> tuple[Columns, np.ndarray]:
    """The parts, and the factor on the widths. Their errors allow for the bias and that factor being estimates too."""
    groups, errors = estimates.groups, estimates.errors()
    below, above = (limit - estimates.values for limit in estimates.intervals())
    absent, count = np.isnan(below + above + errors), known["intervals"]
    bias, spread, ratio, on_bias, on_log_ratio = _corrections(estimates, known, errors, above - below)

    def covers(shift: np.ndarray, factor: np.ndarray) -> np.ndarray:
        miss = groups.spread(shift)
        miss -= errors
        if factor is not ones:
            miss /= groups.spread(factor)
        return (below <= miss) & (miss <= above)

    def coverage(shift: np.ndarray, factor: np.ndarray) -> np.ndarray:
        return groups.count(covers(shift, factor)) / count

    def by_bias(factor: np.ndarray) -> np.ndarray:
        slope = (coverage(bias + spread / 4, factor) - coverage(bias - spread / 4, factor)) / (spread / 2)
        return groups.spread(np.nan_to_num(slope)) * on_bias

    ones = np.ones(len(groups))
    by_ratio = (coverage(bias, ratio * np.exp(0.15)) - coverage(bias, ratio * np.exp(-0.15))) / 0.3
    shares = [known["coverage"], coverage(bias, ones), coverage(bias, ratio), estimates.level]
    influences = [
        covers(0 * ones, ones) * 1.0,
        covers(bias, ones) + by_bias(ones),
        covers(bias, ratio) + by_bias(ratio) + groups.spread(by_ratio) * on_log_ratio,
        np.zeros(len(errors)),
    ]
    columns: Columns = {}
    for index, name in enumerate(PARTS):
        influence = GroupedValues(groups, np.where(absent, np.nan, influences[index] - influences[index + 1]))
        part = np.where(np.isnan(known["coverage"] + known["sd"]), np.nan, shares[index] - shares[index + 1])
        columns |= measure(name, part, influence.mean_error)
    return columns, ratio


def _corrections(estimates: Estimates, known: Columns, errors: np.ndarray, widths: np.ndarray) -> list[np.ndarray]:
    """By group, the bias, the spread and its ratio to the estimated one; by row, the influence on the bias and on that
    ratio's logarithm. Under heavy tails, medians stand for means.
    """
    groups = estimates.groups
    se = estimates.kept("se")
    if (lacking := np.isnan(se) & ~np.isnan(widths)).any():  # an interval that comes with no standard error
        multiples = groups.spread(np.array([2 * normal_quantile(level) for level in estimates.level]))
        se[lacking] = (widths / multiples)[lacking]
    variances = GroupedValues(groups, se**2)
    model_se, median_se = np.sqrt(variances.mean), np.sqrt(variances.median)
    is_robust = np.asarray(tails_are_heavy(known)) | (model_se > SKEWED_ERRORS * median_se)
    is_robust &= (known["mad"] > 0) & (median_se > 0)
    bias = np.where(is_robust, known["median_bias"], known["bias"])
    spread = np.where(is_robust, known["mad"], known["sd"])
    claimed = np.where(is_robust, median_se, model_se)
    ratio = np.where((claimed > 0) & (spread > 0), spread / claimed, 1.0)

    on_bias = errors - groups.spread(bias)
    standard = on_bias / groups.spread(spread)
    on_log_ratio = (standard**2 - variances.values / groups.spread(variances.mean)) / 2
    if is_robust.any():
        rows = groups.spread(is_robust)
        log_se = GroupedValues(groups, np.log(se))
        on_log_se = ON_MEDIAN * groups.spread(log_se.iqr / 1.349) * np.sign(se - groups.spread(median_se))
        np.copyto(on_log_ratio, ON_LOG_MAD * np.sign(abs(standard) - normal_quantile(0.5)) - on_log_se, where=rows)
        np.copyto(on_bias, ON_MEDIAN * groups.spread(spread) * np.sign(on_bias), where=rows)
    return [bias, spread, ratio, on_bias, np.where(np.isfinite(on_log_ratio), on_log_ratio, 0.0)]


def _threshold(tested: np.ndarray) -> float:
    """In standard errors, with Bonferroni's allowance for the number of cells."""
    return normal_quantile(1 - FALSE_ALARMS / max(int(tested.sum()), 1))


def _distance(share: np.ndarray, level: np.ndarray, count: np.ndarray) -> np.ndarray:
    """From the nominal level, in standard errors: the root of the binomial deviance, which also suits few misses."""
    share = share - np.clip(share - level, -0.25 / count, 0.25 / count)  # counts are whole numbers
    half = share * np.log(share / level) + (1 - share) * np.log((1 - share) / (1 - level))
    return np.sqrt(2 * count * np.maximum(half, 0))


def _coverage_cause(estimates: Estimates, known: Columns, parts: Columns, ratio: np.ndarray) -> np.ndarray:
    gap, tested = known["coverage"] - estimates.level, ~np.isnan(parts[PARTS[0]])
    is_off = _distance(known["coverage"], estimates.level, known["intervals"]) > _threshold(tested)
    largest = np.nan_to_num([np.sign(gap) * parts[name] for name in PARTS]).argmax(axis=0)
    names = np.choose(largest, ["bias", np.where(ratio > 1, "se_too_small", "se_too_large"), "shape"])
    return np.where(tested, np.where(is_off, names, "none").astype(object), np.nan)


def _bias_source(estimates: Estimates, known: Columns) -> np.ndarray:
    bias, error = best_bias(known, estimates.scaled_truth_error)
    degrees, threshold = np.maximum(known["replicates"] - 1, 1), _threshold(~np.isnan(bias))
    student = np.sqrt(degrees * np.expm1(threshold**2 / (degrees - 0.5)))  # Student's quantile, nearly
    is_clear = (abs(bias) > student * error) & (abs(bias) > LEAST_BIAS * known["sd"])
    sources = np.full(len(bias), np.nan, dtype=object)
    if all(f"{name}_mean" in known for name in SOURCES):
        shares = np.array([np.sign(bias) * known[f"{name}_mean"] for name in SOURCES])
        has_terms = is_clear & ~np.isnan(shares).any(axis=0)
        sources[has_terms] = np.array(SOURCES, dtype=object)[shares[:, has_terms].argmax(axis=0)]
    sources[is_clear & (estimates.groups.largest(estimates.groups.numbers("confounded")) > 0)] = "identification"
    return sources


def best_bias(known: Columns, truth_error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sharp bias where there is one, with an error that includes the truth's."""
    bias, error = known["bias"], np.hypot(known["bias_mcse"], truth_error)
    if "bias_sharp" not in known:
        return bias, error
    is_sharp = ~np.isnan(known["bias_sharp"])
    return np.where(is_sharp, known["bias_sharp"], bias), np.where(is_sharp, known["bias_sharp_mcse"], error)
