"""The n at which each estimator reaches a power, by simulation.

The probit of the power, plus the critical value, grows as √n. Each trial therefore points to the next n, and the last
one, with many replicates, is so near the answer that this law need only hold over a few percent.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import pandas as pd

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.core.columns import free_name
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.reading.loading import load
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import truth_is_null
from simstudy_tmle.runner.progress import Progress
from simstudy_tmle.runner.run import execute
from simstudy_tmle.runner.single import select

SMALLEST_N, LARGEST_N = 10, 100_000
ROUGH_REPLICATES = 200
FEWEST_REPLICATES, MOST_REPLICATES, ROWS_IN_LAST_TRIAL = 1000, 6000, 20_000_000
ROUGHLY_NEAR, NEAR, LONGEST_STEP = 1.4, 1.12, 10.0  # ratios of the next n to this one
MOST_TRIALS = 14
SIZES = ("n", "n_lower", "n_upper")


@dataclass
class SizeSearch:
    """For one estimator in one setting. `answer` holds the three sizes and a note, once it has ended."""

    keys: dict[str, Any]
    n: int
    is_rough: bool = True
    answer: tuple[float | str, ...] = ()

    def end(self, note: str, *sizes: float) -> None:
        self.answer = *(sizes or [math.nan] * 3), note


def _keys(cell: Cell, analysis: Analysis) -> dict[str, Any]:
    labels = {"scenario": analysis.scenario, "estimator": analysis.estimator, "estimand": analysis.estimand.label}
    return {key: value for key, value in cell.keys.items() if key != "n"} | labels


@dataclass
class Planner:
    study: Study
    target: float
    replicates: int | None
    max_n: int
    jobs: int | None
    progress: Progress

    def table(self, where: Where) -> pd.DataFrame:
        self._check(where)
        searches: dict[tuple[Any, ...], SizeSearch] = {}
        for cell in select(self.study, where):
            for keys in (_keys(cell, analysis) for analysis in cell.analyses):
                searches.setdefault(tuple(keys.values()), SizeSearch(keys, min(max(cell.n, SMALLEST_N), self.max_n)))
        for trial in range(MOST_TRIALS):
            together = defaultdict(list)
            for search in searches.values():
                if not search.answer:
                    together[search.n, search.is_rough].append(search)
            for group in together.values():
                self._try(group, is_last=trial == MOST_TRIALS - 1)
        names = [*keys, *(free_name(name, keys) for name in (*SIZES, "note"))]
        return pd.DataFrame([(*setting, *search.answer) for setting, search in searches.items()], columns=names)

    def _check(self, where: Where) -> None:
        if not isinstance(self.target, int | float) or not 0 < self.target < 1:
            raise InputError(f"the target is a power between 0 and 1, such as 0.9, not {self.target}")
        if self.replicates is not None and self.replicates < 20:
            raise InputError(f"a power needs 20 replicates or more, not {self.replicates}")
        if self.max_n < SMALLEST_N:
            raise InputError(f"the largest n must be {SMALLEST_N} or more, not {self.max_n}")
        if "n" in where:
            raise InputError("n is what is sought, so it cannot be chosen")

    def _try(self, group: list[SizeSearch], is_last: bool) -> None:
        n = group[0].n
        count = self.replicates or min(max(ROWS_IN_LAST_TRIAL // n, FEWEST_REPLICATES), MOST_REPLICATES)
        count = min(count, ROUGH_REPLICATES) if group[0].is_rough else count
        with self.progress.showing(f"trying n = {n:,} with {count:,} replicates"):
            results = self._run([search.keys for search in group], n, count)
        rows = zip(results.summary().to_dict("records"), truth_is_null(results), strict=True)
        by_keys = {tuple(str(row[key]) for key in group[0].keys): (row, is_null) for row, is_null in rows}
        for search in group:
            row, is_null = by_keys[tuple(map(str, search.keys.values()))]
            if is_null:
                search.end("no n reaches the target: the truth is the null value, so rejections are type I errors")
            elif row["replicates"] and not row["intervals"]:
                search.end("no n reaches the target: the estimator has no interval")
            elif self.target <= 1 - row["level"]:
                search.end("the target is no more than the type I error")
            else:
                self._advance(search, row, count, is_last)

    def _run(self, wanted: list[dict[str, Any]], n: int, count: int) -> Summarised:
        changes = {"grid.n": n, "replicates": count, "decomposition": False, "empirical_influence": False}
        study, cells = load(self.study, changes), []
        for cell in study.cells:
            if analyses := tuple(each for each in cell.analyses if _keys(cell, each) in wanted):
                cells.append(replace(cell, analyses=analyses))
        return Summarised(**vars(execute(replace(study, cells=tuple(cells)), jobs=self.jobs)))

    def _advance(self, search: SizeSearch, row: dict[str, Any], count: int, is_last: bool) -> None:
        """A replicate with no interval counts as one that does not reject."""
        n, critical, probit = search.n, normal_quantile(row["level"]), NormalDist().inv_cdf
        power = row["power"] * row["intervals"] / count if row["intervals"] else 0.0

        def size_for(share: float) -> float:
            signal = probit(min(max(share, 0.01 / count), 1 - 0.5 / count)) + critical
            return n * ((probit(self.target) + critical) / max(signal, 1e-3)) ** 2

        margin = 1.96 * math.sqrt(max(power * (1 - power), 1 / count) / count)
        size, lower, upper = size_for(power), size_for(power + margin), size_for(power - margin)
        distance = 1.0 if lower <= n <= upper else max(size / n, n / size)
        if n == self.max_n and lower > n:
            search.end(f"no n up to {n:,} reaches the target: the power there is {power:.2f}")
        elif n == SMALLEST_N and upper < n:
            search.end(f"n = {n}, the smallest that is tried, has a power of {power:.2f}", n, math.nan, n)
        elif not search.is_rough and distance < NEAR:
            search.end(_caveat(row), math.ceil(size), math.floor(lower), math.ceil(upper))
        elif is_last:
            search.end(f"no n was found: the power, {power:.2f} at n = {n:,}, does not grow steadily with n")
        else:
            search.is_rough &= distance > ROUGHLY_NEAR
            size = min(max(size, n / LONGEST_STEP, SMALLEST_N), n * LONGEST_STEP)
            search.n = min(round(float(f"{size:.2g}")), self.max_n)  # rounded, so that like estimators share a trial


def _caveat(row: dict[str, Any]) -> str:
    if row["coverage"] < row["level"] - max(0.02, 3 * row["coverage_mcse"]):
        return f"its intervals cover only {row['coverage']:.2f} there, so this power is not that of a valid test"
    return ""
