"""What is wrong with one estimator in one setting: by how much, why, and whether it improves with n."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from simstudy_tmle.reporting.verdicts.case import Case
from simstudy_tmle.reporting.verdicts.evidence import Evidence, SummaryRow
from simstudy_tmle.reporting.verdicts.rules import reason_for

TELLING_BIAS = 0.5  # in SDs: worth a verdict even where wide intervals, or none, hide it
MANY_FAILURES = 0.05
CLEAR_TREND = 2.5  # in Monte Carlo errors

AMOUNTS = ((0.9, "All"), (0.5, "Most"), (-math.inf, "The largest part"))
TRENDS = {
    "worse": ", and this gets worse with n",
    "better": ", and this improves with n",
    "flat": ", with no clear change as n grows",
    "": "",
}


@dataclass(frozen=True)
class Finding:
    """`text` goes on from the name of the estimator in its worst `cell`. Like findings have equal `kind`s."""

    cell: SummaryRow
    cause: str
    reason: str
    kind: tuple[object, ...]
    severity: float
    text: str


def findings_of(evidence: Evidence, cells: list[SummaryRow]) -> list[Finding]:
    found = (_failures(cells), _interval(evidence, cells), _cancelling(evidence, cells))
    return [finding for finding in found if finding]


def _failures(cells: list[SummaryRow]) -> Finding | None:
    def share(cell: SummaryRow) -> float:
        return cell.failed / (cell.failed + cell.replicates)

    if share(worst := max(cells, key=share)) <= MANY_FAILURES:
        return None
    text = (
        f"fails in {share(worst):.0%} of the replicates at n = {worst.n:,}, and every measure leaves those out. "
        "The summary lists the messages, and `replay` shows one."
    )
    return Finding(worst, "failures", "failures", ("failures",), share(worst) / 2, text)


def _interval(evidence: Evidence, cells: list[SummaryRow]) -> Finding | None:
    if failing := [cell for cell in cells if cell.fails]:
        cell = max(failing, key=lambda cell: (abs(cell.coverage - cell.level), cell.n))
        cause, gap = cell.coverage_cause, cell.coverage - cell.level
        severity = -gap if gap < 0 else gap / 10
    elif biased := [cell for cell in cells if isinstance(cell.bias_source, str) and cell.bias_in_sds > TELLING_BIAS]:
        cell, cause = max(biased, key=lambda cell: cell.bias_in_sds), "bias"
        severity = min(cell.bias_in_sds / 10, 0.9) if math.isnan(cell.coverage) else 0.01
    else:
        return None
    trend = _trend(cells, cause)
    case = Case(evidence, cell, cells, trend == "better")
    reason = reason_for(case, cause)
    text = f"{_what(cell)}{_trend_text(trend, cells)}. {_how_much(evidence, cell, cause)}{reason.text}."
    text += f"{_other_part(cell, cause)} {reason.advice}{_rival(evidence, cell)}"
    kind: tuple[object, ...] = cause, reason.name, cell.fails, cell.coverage > cell.level
    kind += tuple(rate.verdict for rate in case.rates.values())
    if reason.name in ("no_terms", "unexplained"):  # with no reason known, nothing says that two methods share one
        kind += (evidence.method(cell),)
    return Finding(cell, cause, reason.name, kind, severity, text)


def _share(value: float) -> str:
    return f"{value:.3f}" if value > 0.9 else f"{value:.2f}"


def _what(cell: SummaryRow) -> str:
    if math.isnan(cell.coverage):
        return f"has no interval, but is biased at n = {cell.n:,}"
    nominal = "" if cell.level == 0.95 else f" (nominal {cell.level:g})"
    covers = f"covers {_share(cell.coverage)}{nominal} at n = {cell.n:,}"
    if not cell.fails:
        return f"{covers}, but is biased"
    return f"{covers}, which is more than it should" if cell.coverage > cell.level else covers


def _trend(cells: list[SummaryRow], cause: str) -> str:
    """From the smallest n to the largest. A bias is judged in SDs, since coverage cannot fall below 0."""
    usable = [cell for cell in cells if cell.replicates > 1]
    if len(usable) < 2:
        return ""
    first, last = usable[0], usable[-1]
    if cause == "bias":
        change = last.bias_in_sds - first.bias_in_sds
        error = math.sqrt(sum((1 + cell.bias_in_sds**2 / 2) / cell.replicates for cell in (first, last)))
    else:
        change = abs(last.coverage - last.level) - abs(first.coverage - first.level)
        error = math.hypot(first.coverage_mcse, last.coverage_mcse)
    if not abs(change) > CLEAR_TREND * error:
        return "flat"
    return "worse" if change > 0 else "better"


def _trend_text(trend: str, cells: list[SummaryRow]) -> str:
    last = cells[-1]
    if trend in ("better", "flat") and last.coverage_cause == "none" and any(cell.fails for cell in cells):
        return f"{TRENDS[trend] if trend == 'better' else ''} ({_share(last.coverage)} at n = {last.n:,})"
    return TRENDS[trend]


def _how_much(evidence: Evidence, cell: SummaryRow, cause: str) -> str:
    if not cell.fails:
        return f"The bias is {cell.best_bias:.2g} ({cell.bias_in_sds:.1f} SDs)"
    gap = cell.coverage - cell.level
    share = {"bias": cell.due_to_bias, "shape": cell.due_to_shape}.get(cause, cell.due_to_se) / gap
    amount = next(word for least, word in AMOUNTS if share > least)
    start = f"{amount} of the {'loss' if gap < 0 else 'excess'}"
    if cause == "bias":
        size = f"{cell.best_bias:.2g}" + ("" if math.isnan(cell.bias_in_sds) else f", or {cell.bias_in_sds:.1f} SDs")
        return f"{start} is bias ({size})"
    if cause == "shape":
        return f"{start} stays once the bias and the size of the standard errors are put right"
    errors = evidence.values(cell, "se")
    if np.isnan(errors).all() or not cell.spread > 0:
        return f"{start} is from intervals that are too {'short' if cause == 'se_too_small' else 'wide'}"
    median = np.nanmedian(errors)
    ratio = (
        median / cell.mad
        if (cell.heavy_tails or cell.model_se > 1.5 * median) and cell.mad
        else cell.model_se / cell.sd
    )
    size = "small" if cause == "se_too_small" else "large"
    return f"{start} is from standard errors that are too {size} ({ratio:.2f} times the real spread)"


def _other_part(cell: SummaryRow, cause: str) -> str:
    """A second cause that costs over a quarter of the loss, and at least three points."""
    least = min(-0.03, (cell.coverage - cell.level) / 4)
    if cause != "bias" and cell.due_to_bias < least:
        return f" A bias of {cell.bias_in_sds:.1f} SDs costs another {-cell.due_to_bias:.2f}."
    if cause != "se_too_small" and cell.due_to_se < least:
        return f" Standard errors that are too small cost another {-cell.due_to_se:.2f}."
    return ""


def _rival(evidence: Evidence, cell: SummaryRow) -> str:
    sound = [
        other
        for other in evidence.rivals(cell)
        if other.coverage_cause == "none" and abs(other.coverage - other.level) < 0.03 and not other.bias_in_sds > 0.5
    ]
    if not sound:
        return ""
    best = min(sound, key=lambda other: other.sd)
    return f" On the same data {evidence.results.labels(best.setting['estimator'])} covers {_share(best.coverage)}."


def _cancelling(evidence: Evidence, cells: list[SummaryRow]) -> Finding | None:
    """Under poor overlap the true weights are more extreme than the fitted ones, and two terms offset each other."""
    large = [cell for cell in cells if cell.sd > 0 and min(cell.linear_term_sd / 1.3, cell.interaction_sd) > cell.sd]
    if not large:
        return None
    cell = max(large, key=lambda cell: cell.linear_term_sd / cell.sd)
    if not (correlation := evidence.correlation(cell, "linear_term", "interaction")) < -0.7:
        return None
    text = (
        f"has a linear term and an interaction at n = {cell.n:,} that are large and cancel (SDs "
        f"{cell.linear_term_sd:.2g} and {cell.interaction_sd:.2g}, correlation {correlation:.2f}), so their SDs alone "
        f"mislead: the estimate's is {cell.sd:.2g}. That happens where the true weights are more extreme than those "
        "in use, as under poor overlap."
    )
    return Finding(cell, "cancelling", "overlap", ("cancelling",), 0.0, text)
