"""A study's findings as a few paragraphs: like cells together, the worst first, and one line for all that is fine."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np

from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.labels import Labels
from simstudy_tmle.reporting.tables.terminal import wrap
from simstudy_tmle.reporting.verdicts.evidence import Cell, Evidence
from simstudy_tmle.reporting.verdicts.findings import Finding, findings_of

MOST_NAMED = 5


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
    evidence, labels = Evidence(results), results.labels
    with np.errstate(all="ignore"):
        findings = [finding for cells in evidence.series() for finding in findings_of(evidence, cells)]
    findings.sort(key=lambda finding: -finding.severity)
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.kind].append(finding)
    varying = [key for key in evidence.keys if len({cell.setting[key] for cell in evidence.cells}) > 1]
    verdicts = [_verdict(group, varying, labels) for group in alike.values()]
    warnings, rest = results.warnings(), _the_rest(evidence.cells, findings, varying, labels)

    def with_first(count: int) -> Explanation:
        more = f"`simstudy-tmle explain` has {len(verdicts) - count} more." if count < len(verdicts) else ""
        return Explanation.of(list(filter(None, [*warnings, *verdicts[:count], more, rest])), findings)

    count = len(verdicts)
    while most_lines and count > 1 and len(with_first(count).splitlines()) > most_lines:
        count -= 1
    return with_first(count)


def _verdict(group: list[Finding], varying: list[str], labels: Labels) -> str:
    worst, *others = group
    setting = worst.cell.setting
    place = ", ".join(labels.heading(key, setting[key]) for key in varying if key not in ("estimator", "estimand"))
    subject = labels(setting["estimator"]) + (f" for {labels(setting['estimand'])}" if "estimand" in varying else "")
    text = f"With {place}, {subject} {worst.text}" if place else f"The estimator {subject} {worst.text}"
    if not others:
        return text
    shares = [other.cell.coverage for other in others if other.cell.fails and other.cause == other.cell.coverage_cause]
    span = f" (covering {_span(shares)} at worst)" if shares else ""
    return f"{text} The same goes for {_named([other.cell for other in others], varying, labels)}{span}."


def _span(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares))))


def _named(cells: list[Cell], varying: list[str], labels: Labels) -> str:
    keys = ["estimator", *(key for key in reversed(varying) if key != "estimator")]
    return labels.named([cell.setting for cell in sorted(cells, key=lambda cell: cell.group)], keys, MOST_NAMED)


def _the_rest(cells: list[Cell], findings: list[Finding], varying: list[str], labels: Labels) -> str:
    blamed = {tuple(each.cell.setting.values()) for each in findings if each.cause not in ("cancelling", "failures")}
    rest = [cell for cell in cells if tuple(cell.setting.values()) not in blamed and cell.replicates]
    fine = [cell for cell in rest if cell.coverage_cause == "none"]
    sentences = []
    if fine:
        margin = max(2 * math.sqrt(cell.level * (1 - cell.level) / cell.intervals) for cell in fine)
        who = "every cell" if len(fine) == len(cells) else _named(fine, varying, labels)
        shares = _span([cell.coverage for cell in fine])
        sentences.append(f"Coverage is nominal within Monte Carlo error (±{margin:.2g}) for {who}: {shares}.")
        if margin > 0.05:
            sentences.append("So few replicates can show only a gross failure.")
    if lacking := [cell for cell in rest if not isinstance(cell.coverage_cause, str)]:
        sentences.append(f"There are too few intervals to judge for {_named(lacking, varying, labels)}.")
    return " ".join(sentences)
