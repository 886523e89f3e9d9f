"""A study's findings as a few paragraphs: like cells together, the worst first, and one line for all that is fine."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.layout import heading
from simstudy_tmle.reporting.tables.rounding import label
from simstudy_tmle.reporting.tables.terminal import wrap
from simstudy_tmle.reporting.verdicts.evidence import Cell, Evidence
from simstudy_tmle.reporting.verdicts.findings import Finding, findings_of

MOST_NAMED = 5

Setting = dict[str, Any]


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


def explain(results: Summarised, most: int | None = None) -> Explanation:
    """`most` limits the number of verdicts."""
    evidence = Evidence(results)
    with np.errstate(all="ignore"):
        findings = [finding for cells in evidence.series() for finding in findings_of(evidence, cells)]
    findings.sort(key=lambda finding: -finding.severity)
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.kind].append(finding)
    varying = [key for key in evidence.keys if len({cell.setting[key] for cell in evidence.cells}) > 1]
    verdicts = [_verdict(group, varying) for group in alike.values()]
    if most is not None and len(verdicts) > most:
        verdicts[most:] = [f"`simstudy-tmle explain` has {len(verdicts) - most} more."]
    paragraphs = [*results.warnings(), *verdicts, _the_rest(evidence.cells, findings, varying)]
    return Explanation.of([paragraph for paragraph in paragraphs if paragraph], findings)


def _verdict(group: list[Finding], varying: list[str]) -> str:
    worst, *others = group
    setting = worst.cell.setting
    place = ", ".join(heading(key, label(setting[key])) for key in varying if key not in ("estimator", "estimand"))
    subject = label(setting["estimator"]) + (f" for {label(setting['estimand'])}" if "estimand" in varying else "")
    text = f"With {place}, {subject} {worst.text}" if place else f"The estimator {subject} {worst.text}"
    if not others:
        return text
    shares = [other.cell.coverage for other in others if other.cell.fails and other.cause == other.cell.coverage_cause]
    span = f" (covering {_span(shares)} at worst)" if shares else ""
    return f"{text} The same goes for {_named([other.cell.setting for other in others], varying)}{span}."


def _span(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares))))


def _listed(names: Sequence[str], separator: str = ", ") -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1:,} more"]
    if len(names) == 1:
        return names[0]
    return f"{separator.join(names[:-1])}{'; ' if separator == '; ' else ' '}and {names[-1]}"


def _named(settings: list[Setting], varying: list[str]) -> str:
    """Settings in few words, as in `aipw and tmle with Q_wrong`. Those that differ in one key are merged."""
    keys = ["estimator", *(key for key in reversed(varying) if key != "estimator")]
    blocks: list[tuple[tuple[str, ...], ...]] = [tuple((label(setting[key]),) for key in keys) for setting in settings]
    for index in range(len(keys)):
        merged: dict[tuple[Any, Any], list[str]] = defaultdict(list)
        for block in dict.fromkeys(blocks):
            merged[block[:index], block[index + 1 :]] += block[index]
        blocks = [(*before, tuple(sorted(names)), *after) for (before, after), names in merged.items()]
    words = {"estimator": "", "estimand": "for ", "scenario": "with "}
    phrases = [
        " ".join(words.get(key, f"at {key} = ") + _listed(names) for key, names in zip(keys, block, strict=True))
        for block in blocks
    ]
    return _listed(phrases, "; ")


def _the_rest(cells: list[Cell], findings: list[Finding], varying: list[str]) -> str:
    blamed = {tuple(each.cell.setting.values()) for each in findings if each.cause not in ("cancelling", "failures")}
    rest = [cell for cell in cells if tuple(cell.setting.values()) not in blamed and cell.replicates]
    fine = [cell for cell in rest if cell.coverage_cause == "none"]
    sentences = []
    if fine:
        margin = max(2 * math.sqrt(cell.level * (1 - cell.level) / cell.intervals) for cell in fine)
        who = "every cell" if len(fine) == len(cells) else _named([cell.setting for cell in fine], varying)
        shares = _span([cell.coverage for cell in fine])
        sentences.append(f"Coverage is nominal within Monte Carlo error (±{margin:.2g}) for {who}: {shares}.")
        if margin > 0.05:
            sentences.append("So few replicates can show only a gross failure.")
    if lacking := [cell.setting for cell in rest if not isinstance(cell.coverage_cause, str)]:
        sentences.append(f"There are too few intervals to judge for {_named(lacking, varying)}.")
    return " ".join(sentences)
