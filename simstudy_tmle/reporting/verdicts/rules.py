"""From the evidence on a failing cell to its reason. The first rule that applies speaks.

A rule states as fact only what a stored number shows, and offers the rest as likely.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from simstudy_tmle.reporting.verdicts import assumptions
from simstudy_tmle.reporting.verdicts.case import Case, Reason, Rule
from simstudy_tmle.reporting.verdicts.evidence import SummaryRow

MUCH_CLIPPING = 0.01
MANY_WARNINGS = 0.25
SMALL_N = 250
MEND_OVERLAP = "Try an estimand with better overlap, such as a subgroup's effect, or a larger n."


def _identification(case: Case) -> Reason | None:
    if case.cell.bias_source != "identification":
        return None
    return Reason(
        "identification",
        ". A hidden variable confounds the effect, so the observed data identify another value than the truth",
        "No model or sample size mends that: measure the confounder, or read the study as a sensitivity analysis.",
    )


def _skewed(case: Case) -> Reason | None:
    """Under heavy tails the bias is the median's, which skewness alone can move by up to about an SD."""
    cell = case.cell
    if abs(cell.bias) > 3 * cell.bias_mcse or not cell.bias_in_sds < 1 or not cell.heavy_tails:
        return None
    reason = _poor_overlap(case) or _common_warning(case) or _heavy_tails(case)
    return reason and replace(reason, text=f" in the median, while the mean shows none that is clear{reason.text}")


def _source(cell: SummaryRow) -> str | None:
    """The term with most of the bias, also where heavy tails leave its mean unclear."""
    means = {name: getattr(cell, f"{name}_mean") for name in ("remainder", "interaction", "plugin_bias")}
    if any(map(math.isnan, means.values())):
        return None
    return max(means, key=lambda name: means[name] * math.copysign(1, cell.best_bias))


def _uncorrected(case: Case) -> Reason | None:
    cell = case.cell
    if _source(cell) != "plugin_bias":
        return None
    left = abs(cell.remainder_mean + cell.interaction_mean)
    if left < 0.4 * abs(cell.best_bias):
        verb = "remove" if left < 0.15 * abs(cell.best_bias) else "mostly remove"
        return Reason("plugin_bias", case.because(f", which the doubly robust correction would {verb}"), "Try aipw.")
    text = ", which the doubly robust correction would only reduce"
    return Reason("plugin_bias_and_remainder", case.because(text), "Mend the outcome model.")


def _overfitting_bias(case: Case) -> Reason | None:
    if _source(case.cell) != "interaction":
        return None
    if not case.evidence.may_overfit(case.cell):
        if overlap := _poor_overlap(case):
            return overlap
        text = ", from the interaction term: the fits follow the rows on which they are used"
        return Reason("interaction", text, "Try cross-fitting, models with fewer terms, or a larger n.")
    text = ", from the interaction term: the learners overfit, since they predict the rows that they were fitted on"
    return Reason("overfitting", text, "Try cross-fitting, with folds: 5.")


def _clipping(case: Case) -> Reason | None:
    cell = case.cell
    if _source(cell) != "remainder" or not cell.clipped_share > MUCH_CLIPPING or "propensity" in case.roles("stalls"):
        return None
    text = f", from the remainder. Clipping changes the weights of {cell.clipped_share:.0%} of the rows"
    if "propensity" not in case.roles("converges", "exact"):
        return Reason("clipping", f"{text}, which is the likely cause", "Try a smaller clip.")
    return Reason(
        "clipping", case.because(f"{text}, so they are wrong although their model is not"), "Try a smaller clip."
    )


def _remainder(case: Case) -> Reason | None:
    if _source(case.cell) != "remainder":
        return None
    if case.evidence.setting(case.cell, "balance") not in (None, "none") and "outcome" in case.roles("unused"):
        text = ", from the remainder: the weights balance only the formula's columns, and the outcome depends on others"
        return Reason("unbalanced", text, "Add terms to the propensity formula, or an outcome model with aipw.")
    if len(case.roles("unused")) == 2:
        return Reason("small_sample", ", from the remainder, which with no models falls as n grows", "Try a larger n.")
    if case.roles("unused") == ["outcome"] and not case.roles("converges", "exact"):
        text = case.because(", from the remainder, which here is the error of the weights")
        advice = f"Mend the {case.name('propensity')} model, or add an outcome model with aipw."
        return Reason("wrong_weights", text, advice)
    if case.roles("unused") == ["outcome"]:
        text = ", from the remainder, which here is the error of the weights"
        return Reason("small_sample", case.because(text), "Try a larger n, or normalize: true.")
    text = ", from the remainder, which is a product of the two fits' errors"
    if case.roles("slow"):
        return Reason("slow_learners", case.because(text), "Try learners that suit the functions better, or tune them.")
    if len(case.roles("stalls")) == 2:
        return Reason("both_wrong", case.because(text), "Mend either model; a more flexible learner may do.")
    if case.roles("converges", "exact"):
        text = f"{text}, and in small samples is not yet negligible"
        return Reason("small_sample", case.because(text), "Try a larger n, or mend a fit that does not converge.")
    return Reason(
        "remainder", f"{text}, so both are off", "Mend either model; a second, larger n shows which converges."
    )


def _bias_without_terms(case: Case) -> Reason:
    evidence, cell = case.evidence, case.cell
    if not evidence.method(cell):
        text = ". It has no fits to look into, so the stored terms cannot say why"
        return Reason("own_bias", text, "A plugin that returns its outcome and propensity fits is decomposed at them.")
    if evidence.method(cell) == "naive" and not evidence.hides_variables():
        return Reason("unadjusted", ". It adjusts for no confounder", "Adjust for them, as aipw does.")
    text = ". There are no error terms to say why"
    if evidence.selects_rows():
        advice = "Run it without dgp.keep, to see whether the bias stays."
        return Reason("no_terms", f"{text}; the selection of rows may be the cause", advice)
    if evidence.hides_variables():
        advice = "Run it with those variables observed, to see whether the bias stays."
        return Reason("no_terms", f"{text}; the hidden variables may be the cause", advice)
    if not evidence.fact(cell, "decomposition"):
        return Reason("no_terms", text, "Run it with decomposition: true.")
    return Reason("no_terms", text, "Run it with oracle models, to see whether the bias stays.")


def _overfitting_se(case: Case) -> Reason | None:
    if not case.evidence.may_overfit(case.cell) or case.evidence.se_method(case.cell) != "influence":
        return None
    if any(not case.evidence.is_flexible(case.cell, role) for role in case.roles("stalls")):
        return None  # a wrong GLM is shown by the numbers, where overfitting is only possible
    text = ". The learners predict the rows that they were fitted on, and overfitting makes residuals too small"
    return Reason("overfitting", text, "Try cross-fitting, with folds: 5.")


def _poor_overlap(case: Case) -> Reason | None:
    if not case.has_poor_overlap:
        return None
    return Reason("overlap", f". Here {case.overlap}, so a few rows drive the estimate and its variance", MEND_OVERLAP)


def _one_fit_wrong(case: Case) -> Reason | None:
    if case.evidence.se_method(case.cell) != "influence" or not case.roles("stalls") or case.roles("unused"):
        return None
    text = case.because(". The influence function gives the variance only if both fits converge")
    return Reason("one_fit_wrong", text, "With GLMs try se: sandwich, and else se: bootstrap.")


def _common_warning(case: Case) -> Reason | None:
    message, share = case.evidence.commonest_warning(case.cell)
    if share < MANY_WARNINGS:
        return None
    text = f'. The likely cause is the warning of {share:.0%} of the replicates, "{message}"'
    return Reason(f"warning: {message}", text, "Try a larger n; `replay` shows one of them.")


def _se_follows_estimate(case: Case) -> Reason | None:
    correlation = case.evidence.correlation(case.cell, "error", "se", of_ranks=True)
    if not abs(correlation) > 0.45:
        return None
    side = "low" if correlation > 0 else "high"
    text = (
        f". The standard error moves with the estimate (rank correlation {correlation:.2f}), so {side} estimates get "
        "short intervals, as with a rare outcome or a skewed one"
    )
    return Reason("skewness", text, "Try a larger n, a ratio on the log scale, or a bootstrap percentile interval.")


def _heavy_tails(case: Case) -> Reason | None:
    errors = case.evidence.values(case.cell, "se")
    if not (case.cell.heavy_tails or case.cell.model_se > 1.5 * np.nanmedian(errors)):
        return None
    text = f". A few replicates have enormous errors, as under heavy tails (kurtosis {case.cell.kurtosis:.0f})"
    return Reason(
        "heavy_tails", text, "Try a bounded or transformed outcome, and judge by the median bias and the MAD."
    )


def _own_se(case: Case) -> Reason | None:
    if case.evidence.se_method(case.cell) != "own":
        return None
    return Reason("own_se", ". They are the plugin's own", "Check its variance formula, or try se: bootstrap.")


def _own_se_far_off(case: Case) -> Reason | None:
    """Skewness does not make standard errors a quarter too small on average."""
    cell = case.cell
    return _own_se(case) if cell.model_se < 0.75 * cell.sd and not cell.heavy_tails else None


def _large_interaction(case: Case) -> Reason | None:
    """With one n, no rate shows a fit that does not converge, but the noise that it adds can still be seen."""
    cell = case.cell
    if case.evidence.se_method(cell) != "influence" or not cell.interaction_sd > cell.linear_term_sd / 3 > 0:
        return None
    text = (
        f". The interaction's SD is {cell.interaction_sd / cell.linear_term_sd:.1f} times the linear term's, and the "
        "influence function misses that; a wrong or slow fit is the likely cause"
    )
    return Reason("large_interaction", text, "Try se: bootstrap; a larger n shows which fit converges.")


def _small_sample(case: Case) -> Reason:
    """One large n is no evidence of a small sample."""
    if case.improves or (len(case.cells) == 1 and case.cell.n <= SMALL_N):
        text = ". The interval rests on a large-sample approximation, and this n may be too small for it"
        advice = (
            "Try a larger n."
            if case.evidence.se_method(case.cell) == "jackknife"
            else "Try a larger n, or se: jackknife."
        )
        return Reason("small_sample", text, advice)
    if reason := _large_interaction(case):
        return reason
    wishes = []
    if len(case.cells) == 1:
        wishes.append("a second, larger n")
    if not case.evidence.fact(case.cell, "decomposition", True):
        wishes.append("decomposition: true")
    advice = f"Run it with {' and '.join(wishes)} to learn more." if wishes else "Try another kind of se."
    return Reason("unexplained", ". The stored numbers show no single cause", advice)


RULES: dict[str, tuple[Rule, ...]] = {
    "bias": (
        *(_identification, assumptions.another_population, _skewed, _uncorrected, _overfitting_bias),
        *(assumptions.altered_weights, _clipping, _remainder, assumptions.method_bias, _bias_without_terms),
    ),
    "se_too_small": (
        *(assumptions.dependent_rows, _overfitting_se, assumptions.formula_too_small, _poor_overlap, _one_fit_wrong),
        *(_own_se_far_off, _common_warning, _se_follows_estimate, _heavy_tails, _own_se),
        *(assumptions.few_clusters, _small_sample),
    ),
    "se_too_large": (
        *(assumptions.formula_too_large, assumptions.sample_truth, assumptions.balanced_rows, _one_fit_wrong),
        *(assumptions.fixed_statistics, _poor_overlap, _common_warning, _heavy_tails, _own_se, _small_sample),
    ),
    "shape": (
        *(_poor_overlap, _common_warning, _se_follows_estimate, _heavy_tails),
        *(assumptions.few_clusters, _small_sample),
    ),
}


def reason_for(case: Case, cause: str) -> Reason:
    return next(reason for rule in RULES[cause] if (reason := rule(case)))
