"""The n at which each estimator reaches a power, by simulation.

The probit of the power, plus the critical value, grows as √n. Each trial therefore points to the next n, and the last
one, with many replicates, is so near the answer that this law need only hold over a few percent.
More rows in the same clusters add less, so with clusters the power of n is measured.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from simstudy_tmle.core.arrays import normal_quantile
from simstudy_tmle.core.columns import free_name
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.selection import Where
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.reading.loading import load
from simstudy_tmle.reporting.planning.sizes import Sizes, sizes_of
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.contents import truth_is_null
from simstudy_tmle.runner.progress import Progress
from simstudy_tmle.runner.run import execute
from simstudy_tmle.runner.single import select

LARGEST_N = 100_000
ROUGH_REPLICATES = 200
FEWEST_REPLICATES, MOST_REPLICATES, ROWS_IN_LAST_TRIAL = 1000, 6000, 20_000_000
ROUGHLY_NEAR, NEAR, LONGEST_STEP = 1.4, 1.12, 10.0  # ratios of the next n to this one
MOST_TRIALS = 14
USUAL_GROWTH, LEAST_GROWTH = 0.5, 0.05  # powers of n, by which intervals shorten
FURTHER = 1.5  # times n, where a second trial measures that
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

    @cached_property
    def sizes(self) -> Sizes:
        return sizes_of(self.study, self.max_n)

    def table(self, where: Where) -> pd.DataFrame:
        self._check(where)
        searches: dict[tuple[Any, ...], SizeSearch] = {}
        for cell in select(self.study, where):
            for keys in (_keys(cell, analysis) for analysis in cell.analyses):
                searches.setdefault(tuple(keys.values()), SizeSearch(keys, self.sizes.nearest(cell.n)))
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
        if "n" in where:
            raise InputError("n is what is sought, so it cannot be chosen")

    def _try(self, group: list[SizeSearch], is_last: bool) -> None:
        n = group[0].n
        count = self.replicates or min(max(ROWS_IN_LAST_TRIAL // n, FEWEST_REPLICATES), MOST_REPLICATES)
        count = min(count, ROUGH_REPLICATES) if group[0].is_rough else count
        with self.progress.showing(f"trying n = {n:,} with {count:,} replicates"):
            rows = self._run(group, n, count)
            growths = self._growths(group, rows)
        for search, row, growth in zip(group, rows, growths, strict=True):
            if row["truth is null"]:
                search.end("no n reaches the target: the truth is the null value, so rejections are type I errors")
            elif row["replicates"] and not row["intervals"]:
                search.end("no n reaches the target: the estimator has no interval")
            elif self.target <= 1 - row["level"]:
                search.end("the target is no more than the type I error")
            else:
                self._advance(search, row, count, growth, is_last)

    def _growths(self, group: list[SizeSearch], rows: list[dict[str, Any]]) -> list[float]:
        """The power of n by which each one's intervals shorten."""
        if not any(cell.process.scheme and cell.process.scheme.has_clusters for cell in self.study.cells):
            return [USUAL_GROWTH] * len(group)
        n = group[0].n
        more = self.sizes.above(FURTHER * n)
        further = self._run(group, more, ROUGH_REPLICATES)
        here, there = (np.array([row["ci_width"] for row in each]) for each in (rows, further))
        with np.errstate(all="ignore"):
            growths = np.log(here / there) / np.log(more / n)
        return np.clip(np.nan_to_num(growths, nan=USUAL_GROWTH), LEAST_GROWTH, USUAL_GROWTH).tolist()

    def _run(self, group: list[SizeSearch], n: int, count: int) -> list[dict[str, Any]]:
        wanted = [search.keys for search in group]
        changes = {"grid.n": n, "replicates": count, "decomposition": False, "empirical_influence": False}
        study, cells = load(self.study, changes), []
        for cell in study.cells:
            if analyses := tuple(each for each in cell.analyses if _keys(cell, each) in wanted):
                cells.append(replace(cell, analyses=analyses))
        results = Summarised(**vars(execute(replace(study, cells=tuple(cells)), jobs=self.jobs)))
        return _in_order(results, group)

    def _advance(self, search: SizeSearch, row: dict[str, Any], count: int, growth: float, is_last: bool) -> None:
        """A replicate with no interval counts as one that does not reject."""
        n, critical, probit = search.n, normal_quantile(row["level"]), NormalDist().inv_cdf
        power = row["power"] * row["intervals"] / count if row["intervals"] else 0.0

        def size_for(share: float) -> float:
            signal = probit(min(max(share, 0.01 / count), 1 - 0.5 / count)) + critical
            return n * ((probit(self.target) + critical) / max(signal, 1e-3)) ** (1 / growth)

        margin = 1.96 * math.sqrt(max(power * (1 - power), 1 / count) / count)
        size, lower, upper = size_for(power), size_for(power + margin), size_for(power - margin)
        sizes = self.sizes
        distance = 1.0 if lower <= n <= upper or sizes.nearest(size) == n else max(size / n, n / size)
        if n == sizes.most and lower > n:
            search.end(f"no n up to {n:,} reaches the target: the power there is {power:.2f}")
        elif n == sizes.least and upper < n:
            search.end(f"n = {n}, the smallest that is tried, has a power of {power:.2f}", n, math.nan, n)
        elif not search.is_rough and distance < NEAR:
            search.end(_caveat(row), sizes.above(size), sizes.below(lower), sizes.above(upper))
        elif is_last:
            search.end(f"no n was found: the power, {power:.2f} at n = {n:,}, does not grow steadily with n")
        else:
            search.is_rough &= distance > ROUGHLY_NEAR
            size = min(max(size, n / LONGEST_STEP), n * LONGEST_STEP)
            search.n = sizes.nearest(float(f"{size:.2g}"))  # rounded, so that like estimators share a trial


def _in_order(results: Summarised, group: list[SizeSearch]) -> list[dict[str, Any]]:
    """The summary's row for each search."""
    rows = zip(results.summary().to_dict("records"), truth_is_null(results), strict=True)
    by_keys = {tuple(str(row[key]) for key in group[0].keys): row | {"truth is null": is_null} for row, is_null in rows}
    return [by_keys[tuple(map(str, search.keys.values()))] for search in group]


def _caveat(row: dict[str, Any]) -> str:
    if row["coverage"] < row["level"] - max(0.02, 3 * row["coverage_mcse"]):
        return f"its intervals cover only {row['coverage']:.2f} there, so this power is not that of a valid test"
    return ""
