"""A study's findings as a few paragraphs: like cells together, the worst first, and one line for all that is fine."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np

from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.labels import listed
from simstudy_tmle.reporting.tables.terminal import wrap
from simstudy_tmle.reporting.verdicts.evidence import Evidence, SummaryRow
from simstudy_tmle.reporting.verdicts.findings import Finding, findings_of

MOST_NAMED = 6
LONGEST_LIST = 220  # characters


class Explanation(str):
    """Text that prints as it reads. `findings` holds what its `paragraphs` were made from, the worst first."""

    paragraphs: Sequence[str]
    findings: Sequence[Finding]

    @classmethod
    def of(cls, paragraphs: Sequence[str], findings: Sequence[Finding]) -> Self:
        text = cls("\n\n".join("\n".join(wrap(paragraph)) for paragraph in paragraphs))
        text.paragraphs, text.findings = paragraphs, findings
        return text

    def __repr__(self) -> str:
        return str(self)


def explain(results: Summarised, most_lines: int | None = None) -> Explanation:
    """With `most_lines`, the last verdicts are left out until it fits, but the worst one always stays."""
    evidence = Evidence(results)
    with np.errstate(all="ignore"):
        findings = [finding for cells in evidence.series() for finding in findings_of(evidence, cells)]
    findings.sort(key=lambda finding: -finding.severity)
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.kind].append(finding)
    varying = [key for key in evidence.keys if len({cell.setting[key] for cell in evidence.cells}) > 1]
    verdicts = [_verdict(group, varying, evidence) for group in alike.values()]
    warnings, rest = results.warnings(), _the_rest(evidence.cells, findings, varying, evidence)

    def with_first(count: int) -> Explanation:
        more = f"`simstudy-tmle explain` has {len(verdicts) - count} more." if count < len(verdicts) else ""
        return Explanation.of(list(filter(None, [*warnings, *verdicts[:count], more, rest])), findings)

    count = len(verdicts)
    while most_lines and count > 1 and len(with_first(count).splitlines()) > most_lines:
        count -= 1
    return with_first(count)


def _verdict(group: list[Finding], varying: list[str], evidence: Evidence) -> str:
    (worst, *others), labels = group, evidence.results.labels
    setting = worst.cell.setting
    keys = sorted((key for key in varying if key not in ("estimator", "estimand")), key=lambda key: key != "scenario")
    place = listed([labels.heading(key, setting[key]) for key in keys])
    subject = labels(setting["estimator"]) + (f" for {labels(setting['estimand'])}" if "estimand" in varying else "")
    text = f"With {place}, {subject} {worst.text}" if place else f"The estimator {subject} {worst.text}"
    if not others:
        return text
    shares = [other.cell.coverage for other in others if other.cell.fails and other.cause == other.cell.coverage_cause]
    span = f" (covering {_span(shares)} at worst)" if shares else ""
    return f"{text} The same goes for {_named([other.cell for other in others], varying, evidence)}{span}."


def _span(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares))))


def _named(cells: list[SummaryRow], varying: list[str], evidence: Evidence) -> str:
    """Where the settings follow no short pattern, each estimator's are counted."""
    labels, keys = evidence.results.labels, ["estimator", *(key for key in varying if key != "estimator")]
    settings, everyone = ([cell.setting for cell in each] for each in (cells, evidence.cells))
    phrases = labels.phrases(settings, keys, everyone)
    if len(named := listed(phrases, separator="; ")) <= LONGEST_LIST:
        return named
    own, totals = (
        Counter(key[0] for key in {tuple(map(each.get, keys)) for each in rows}) for rows in (settings, everyone)
    )
    names = [name for name in dict.fromkeys(each["estimator"] for each in everyone) if name in own]
    counts = [f"{labels(name)} in {own[name]:,} of its {totals[name]:,} settings" for name in names]
    return listed(counts, MOST_NAMED)


def _the_rest(cells: list[SummaryRow], findings: list[Finding], varying: list[str], evidence: Evidence) -> str:
    blamed = {tuple(each.cell.setting.values()) for each in findings if each.cause not in ("cancelling", "failures")}
    rest = [cell for cell in cells if tuple(cell.setting.values()) not in blamed and cell.replicates]
    fine = [cell for cell in rest if cell.coverage_cause == "none"]
    sentences = []
    if fine:
        margin = max(2 * math.sqrt(cell.level * (1 - cell.level) / cell.intervals) for cell in fine)
        who = "every cell" if len(fine) == len(cells) else _named(fine, varying, evidence)
        shares = _span([cell.coverage for cell in fine])
        sentences.append(f"Coverage is nominal within Monte Carlo error (±{margin:.2g}) for {who}: {shares}.")
        if margin > 0.05:
            sentences.append("So few replicates can show only a gross failure.")
    if lacking := [cell for cell in rest if not isinstance(cell.coverage_cause, str)]:
        sentences.append(f"There are too few intervals to judge for {_named(lacking, varying, evidence)}.")
    return " ".join(sentences)
