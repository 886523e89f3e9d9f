"""Reasons that follow from how a method, a standard error or a design is built. They need no error terms."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.estimation.settings import CLUSTERED, COEFFICIENT_ERRORS, RESAMPLING
from simstudy_tmle.reporting.verdicts.case import Case, Reason

OF_A_COEFFICIENT = (*COEFFICIENT_ERRORS, CLUSTERED)
FEW_CLUSTERS = 30


def _setting(case: Case, name: str) -> object:
    return case.evidence.setting(case.cell, name)


def _method_and_error(case: Case) -> tuple[str, str]:
    return case.evidence.method(case.cell), case.evidence.se_method(case.cell)


def another_population(case: Case) -> Reason | None:
    if "source" not in case.evidence.fact(case.cell, "over", ()):
        return None
    text = ". The truth is that of the population before dgp.keep, and the estimator sees only the rows that were kept"
    return Reason("selection", text, "To correct for selection, model it with the role participation or censoring.")


def altered_weights(case: Case) -> Reason | None:
    if _setting(case, "trim"):
        text = ". Trimming drops rows, so it estimates the effect in the others, which is the likely cause"
        return Reason("trimming", text, "Try a smaller trim, or an estimand for the rows with overlap, such as ato.")
    if _setting(case, "truncate") not in (None, 1) and "propensity" not in case.roles("stalls"):
        text = ". Truncated weights no longer balance the arms, which is the likely cause"
        return Reason("truncation", text, "Try a larger truncate.")
    return None


def method_bias(case: Case) -> Reason | None:
    method, _ = _method_and_error(case)
    if method == "regression":
        text = (
            ". A coefficient equals the estimand only under a right model in which the effect is the same in all "
            "rows, and an adjusted odds ratio is not the marginal one even then"
        )
        return Reason("coefficient", text, "Try gcomp, which averages the predictions, or aipw if the model is wrong.")
    if method == "stratification":
        text = ". Confounding is left within each subclass at any n, and more if the propensity model is wrong"
        return Reason("subclasses", text, "Try more subclasses, or aipw.")
    if method != "matching":
        return None
    if _setting(case, "caliper") not in (None, "none"):
        text = ". The caliper drops rows with no close match, and the effect in the others may differ"
        return Reason("caliper", text, "Check the propensity model too, or try aipw.")
    if _setting(case, "replace") is False:
        text = ". Without replacement the close controls run out, and the later pairs differ in their covariates"
        return Reason("poor_matches", text, "Try replace: true, or a caliper.")
    text = ". Matched rows still differ in their covariates, as under poor overlap or a wrong propensity model"
    if _setting(case, "distance") == "mahalanobis":
        text = ". Matched rows still differ in their covariates, and with several of those this falls slowly with n"
    return Reason("poor_matches", text, "Try aipw, which corrects for what is left with an outcome model.")


def dependent_rows(case: Case) -> Reason | None:
    text = ". They take the rows as independent, although those of a cluster have something in common"
    if case.evidence.fact(case.cell, "is_clustered") and _setting(case, "design") == "ignore":
        return Reason("clusters", text, "Leave out design: ignore.")
    if case.evidence.fact(case.cell, "is_clustered") and case.evidence.se_method(case.cell) == "model":
        return Reason("clusters_and_model_se", text, "Leave out se: model.")
    if case.evidence.has_unnamed_clusters():
        return Reason("clusters", text, "Name the clusters under roles.cluster.")
    return None


def few_clusters(case: Case) -> Reason | None:
    evidence, cell = case.evidence, case.cell
    if not evidence.fact(cell, "is_clustered") or _setting(case, "design") == "ignore":
        return None
    if not (count := np.nanmedian(evidence.values(cell, "interval_df")) + 1) < FEW_CLUSTERS:
        return None
    text = f". The variance rests on only {count:.0f} clusters, which is the likely cause"
    also = "" if evidence.se_method(cell) == "jackknife" else ", or se: jackknife"
    return Reason("few_clusters", text, f"More rows in each will not mend that. Try more clusters{also}.")


def balanced_rows(case: Case) -> Reason | None:
    text = ". They ignore that allocation within strata balances the arms, which lowers the variance"
    if case.evidence.fact(case.cell, "is_stratified") and _setting(case, "design") == "ignore":
        return Reason("strata", text, "Leave out design: ignore, or adjust for the strata.")
    if case.evidence.has_unnamed_strata():
        return Reason("strata", text, "Name the strata under roles.strata, or adjust for them.")
    return None


def fixed_statistics(case: Case) -> Reason | None:
    if not case.evidence.uses_sample_statistics():
        return None
    text = ". They take the rows as independent, but the process fixes sample statistics, which is the likely cause"
    return Reason("sample_statistics", text, "Try the population's means and SDs in the process.")


def sample_truth(case: Case) -> Reason | None:
    if not {"sample", "covariates"} & set(case.evidence.fact(case.cell, "over", ())):
        return None
    text = ". They include the variation of the effect between samples, but the truth here is each sample's own"
    return Reason("sample_truth", text, "Such an interval is conservative wherever the effect differs between rows.")


def formula_too_small(case: Case) -> Reason | None:
    method, error = _method_and_error(case)
    is_of_population = "population" in case.evidence.fact(case.cell, "over", ())
    if method == "gcomp" and error in OF_A_COEFFICIENT and is_of_population and case.cell.n > 100:
        text = ". They hold the covariates fixed, and so leave out how the effect varies between rows"
        return Reason("covariates_fixed", text, "Try se: sandwich, or over=covariates as the estimand.")
    return _wrong_either_way(case)


def formula_too_large(case: Case) -> Reason | None:
    method, error = _method_and_error(case)
    text = ". They take the weights as known, although fitting them lowers the variance"
    if case.evidence.fits_weights(case.cell):
        if (method, error) == ("ipw", "influence"):
            return Reason("weights_as_known", text, "With a GLM try se: sandwich, and else se: bootstrap.")
        if method == "regression" and _setting(case, "weighted") and error not in ("model", *RESAMPLING):
            return Reason("weights_as_known", text, "Try se: bootstrap.")
    return _wrong_either_way(case)


def _wrong_either_way(case: Case) -> Reason | None:
    method, error = _method_and_error(case)
    if error == "model":
        text = (
            ". They are model-based, and hold only if the model's mean and variance are right and no weights are used"
        )
        return Reason("model_based", text, "Try se: hc2.")
    if (method, error) == ("gcomp", "influence") and not _setting(case, "weighted"):
        return Reason("not_its_influence", ". They are aipw's, and not valid for gcomp", "Try se: sandwich.")
    if method == "matching" and error in RESAMPLING:
        return Reason("resampled_matches", ". Resampling is not valid for nearest neighbours", "Leave out se.")
    is_on_fit = case.evidence.fits_weights(case.cell) and _setting(case, "distance") != "mahalanobis"
    if method in ("matching", "stratification") and error not in RESAMPLING and is_on_fit:
        text = ". They take the propensity as known, although fitting it changes the variance"
        advice = "Try se: bootstrap." if method == "stratification" else "Try aipw, whose standard error allows for it."
        return Reason("propensity_as_known", text, advice)
    return None
