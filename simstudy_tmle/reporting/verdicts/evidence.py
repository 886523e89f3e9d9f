"""What the stored numbers show about one estimator in one setting, over its sample sizes."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from simstudy_tmle.core.errors import InputError, Problems
from simstudy_tmle.learners.registry import LEARNERS
from simstudy_tmle.reading.file.document import read_yaml
from simstudy_tmle.reading.world.words import STATISTICS
from simstudy_tmle.reporting.summary.estimates import Estimates
from simstudy_tmle.reporting.summary.marks import tails_are_heavy, weights_are_extreme
from simstudy_tmle.reporting.summary.summarised import Summarised

MEASURES = """replicates failed intervals level coverage coverage_mcse coverage_cause bias_source due_to_bias due_to_se
    due_to_shape bias bias_mcse bias_sharp median_bias sd mad kurtosis model_se clipped_share max_weight_median
    outcome_error propensity_error linear_term_sd interaction_sd interaction_mean remainder_mean plugin_bias_mean
    nonlinear_term_mean
""".split()  # noqa: SIM905

# Slopes of a fit's log error on log n. A right GLM has -1/2, and doubly robust intervals need about -1/4 of each fit.
GLM_CONVERGES, LEARNER_CONVERGES, LEARNER_IS_FAST = -0.3, -0.07, -0.3
AUTOMATIC_FOLDS = 3  # the numerical version from which flexible learners are cross-fitted unless `folds` is written

SummaryRow = SimpleNamespace  # one row of the summary: MEASURES, `n`, `group`, `setting` and a few derived facts


@dataclass(frozen=True)
class Rate:
    """How a fit's error falls with n. `verdict` is `exact`, `converges`, `slow`, `stalls`, `unknown` or `unused`."""

    verdict: str
    slope: float = math.nan


class Evidence:
    """The cells of a summary, with what only the rows or the study file can say about them."""

    def __init__(self, results: Summarised) -> None:
        self.results, summary = results, results.summary()
        self.keys = [key for key in results.keys if key != "n"]
        columns = {name: results.measure(name).tolist() for name in MEASURES}
        with np.errstate(all="ignore"):
            columns["heavy_tails"] = tails_are_heavy(summary).tolist()
            columns["extreme_weights"] = weights_are_extreme(summary).tolist()
        columns |= {"n": summary["n"].tolist(), "group": summary.index.tolist()}
        columns["analysis"] = results.analyses()
        columns["setting"] = summary[self.keys].to_dict("records")
        self.cells = [SummaryRow(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
        self._beside: dict[Any, list[SummaryRow]] = defaultdict(list)
        for cell in self.cells:
            self._beside[_place(cell)].append(cell)
            bias, cell.spread = cell.bias if math.isnan(cell.bias_sharp) else cell.bias_sharp, cell.sd
            if cell.heavy_tails and cell.mad > 0:
                bias, cell.spread = cell.median_bias, cell.mad
            cell.best_bias, cell.bias_in_sds = bias, abs(bias) / cell.spread if cell.spread > 0 else math.nan
            cell.fails = isinstance(cell.coverage_cause, str) and cell.coverage_cause != "none"
        self._columns: dict[str, np.ndarray] = {}

    def series(self) -> Iterator[list[SummaryRow]]:
        """The cells that differ only in n, from the smallest."""
        by_setting = defaultdict(list)
        for cell in self.cells:
            by_setting[tuple(cell.setting.values())].append(cell)
        return (sorted(cells, key=lambda cell: cell.n) for cells in by_setting.values())

    def rivals(self, cell: SummaryRow) -> list[SummaryRow]:
        """The other estimators on the same data and models."""
        return [other for other in self._beside[_place(cell)] if other is not cell]

    def rate(self, cells: list[SummaryRow], role: str) -> Rate:
        """From the largest n and the largest that is at most half of it, since small samples exaggerate the fall."""
        last = cells[-1]
        errors = {cell.n: getattr(cell, f"{role}_error") for cell in cells}
        if math.isnan(errors[last.n]):
            return Rate("unknown" if math.isnan(last.interaction_sd) else "unused")
        if errors[last.n] < 1e-9 * (last.sd if role == "outcome" else 1.0):
            return Rate("exact")
        if not (earlier := [n for n, error in errors.items() if n <= last.n / 2 and error > 0]):
            return Rate("unknown")
        slope = math.log(errors[last.n] / errors[earlier[-1]]) / math.log(last.n / earlier[-1])
        if not self.is_flexible(last, role):
            return Rate("converges" if slope < GLM_CONVERGES else "stalls", slope)
        if slope < LEARNER_IS_FAST:
            return Rate("converges", slope)
        return Rate("slow" if slope < LEARNER_CONVERGES else "stalls", slope)

    def is_flexible(self, cell: SummaryRow, role: str) -> bool:
        if cell.analysis:
            return any(model["is_flexible"] for model in cell.analysis["models"] if _role(model["key"]) == role)
        written = self._written(cell, role)
        words = set(re.findall(r"\w+", repr(written).lower()))
        learners = {name for name, learner in LEARNERS.built_in.items() if not learner.is_parametric}
        is_object = bool(re.search(r"\b[A-Z]\w+[a-z]\w*\(", repr(written)))
        return is_object or not words.isdisjoint({"sklearn", *learners, *self.results.manifest.get("plugins", ())})

    def may_overfit(self, cell: SummaryRow) -> bool:
        """Whether a flexible learner predicts the rows that it was fitted on."""
        default = "auto" if self.results.manifest.get("numerical_version", 0) >= AUTOMATIC_FOLDS else 1
        is_flexible = any(self.is_flexible(cell, role) for role in ("outcome", "propensity"))
        return is_flexible and str(self.setting(cell, "folds") or default) == "1"

    def fits_weights(self, cell: SummaryRow) -> bool:
        """Whether a model of the weights is fitted, and not known."""
        if cell.analysis:
            return any(model["is_fitted"] for model in cell.analysis["models"] if model["key"] != "outcome")
        return not re.search("oracle|known", repr(self._written(cell, "propensity")).lower())

    def setting(self, cell: SummaryRow, name: str) -> Any:
        """None if it is not in force, or in older results if it was not written."""
        return cell.analysis["settings"].get(name) if cell.analysis else self._written(cell, name)

    def fact(self, cell: SummaryRow, name: str, otherwise: Any = False) -> Any:
        """An entry of the analysis's record, which older results lack."""
        return cell.analysis[name] if cell.analysis else otherwise

    def has_unnamed_clusters(self) -> bool:
        """Whether the process draws something once for each cluster, and the estimators are not told of clusters."""
        is_shared = (
            re.search(r"\b(by|unit) *=", repr(self._study.get("dgp"))) and "clusters(" in self.results.study_text
        )
        return bool(is_shared) and not (self._study.get("roles") or {}).get("cluster")

    def has_unnamed_strata(self) -> bool:
        is_stratified = re.search(r"allocate\([^']*\bby *=", repr(self._study.get("dgp")).lower())
        return bool(is_stratified) and not (self._study.get("roles") or {}).get("strata")

    def uses_sample_statistics(self) -> bool:
        return bool(re.search(rf"\b({'|'.join(STATISTICS)})\(", repr(self._study.get("dgp")).lower()))

    def selects_rows(self) -> bool:
        return bool((self._study.get("dgp") or {}).get("keep"))

    def method(self, cell: SummaryRow) -> str:
        """The name of a built-in method, and empty for a plugin."""
        name = self._text(cell, "method")
        return "" if self.fact(cell, "is_plugin", name in self.results.manifest.get("plugins", ())) else name

    def hides_variables(self) -> bool:
        return bool((self._study.get("roles") or {}).get("hidden"))

    def se_method(self, cell: SummaryRow) -> str:
        return self._text(cell, "se_method")

    def _text(self, cell: SummaryRow, name: str) -> str:
        return str(self._texts(cell, name, most=1)[0])

    def _texts(self, cell: SummaryRow, name: str, most: int | None = None) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.results.rows.column(name).array
        return self._columns[name][self.results.groups.positions(cell.group)[:most]]

    def values(self, cell: SummaryRow, name: str) -> np.ndarray:
        """A column of the cell's rows. `error` is estimate − truth."""
        if name not in self._columns:
            groups = self.results.groups
            self._columns[name] = Estimates(groups).errors() if name == "error" else groups.numbers(name)
        return self._columns[name][self.results.groups.slice(cell.group)]

    def correlation(self, cell: SummaryRow, first: str, second: str, of_ranks: bool = False) -> float:
        """That of ranks is not made by one wild replicate."""
        pair = np.array([self.values(cell, first), self.values(cell, second)])
        pair = pair[:, np.isfinite(pair).all(axis=0)]
        if of_ranks:
            pair = pd.DataFrame(pair).rank(axis=1).to_numpy()
        return float(np.corrcoef(pair)[0, 1]) if pair.shape[1] > 9 and pair.std(axis=1).all() else math.nan

    def commonest_warning(self, cell: SummaryRow) -> tuple[str, float]:
        """With the share of the cell's usable replicates that have it."""
        warnings = self._texts(cell, "message")[self._texts(cell, "status") == "warning"]
        counts = Counter(each for message in warnings for each in message.split("; "))
        message, count = max(counts.items(), key=lambda pair: pair[1], default=("", 0))
        return message, count / max(cell.replicates, 1)

    @cached_property
    def _study(self) -> dict[str, Any]:
        try:
            data = read_yaml(self.results.study_text, "study.yaml", Problems()).data
        except InputError:
            return {}
        return data if isinstance(data, dict) else {}

    def _written(self, cell: SummaryRow, setting: str) -> list[Any] | Any:
        """A setting of the study file, from the estimator, the scenario or `analysis`."""
        for section, key in (("estimators", "estimator"), ("scenarios", "scenario")):
            entries = self._study.get(section)
            entry = entries.get(cell.setting[key]) if isinstance(entries, dict) else None
            if isinstance(entry, dict) and setting in entry:
                return entry[setting]
        return (self._study.get("analysis") or {}).get(setting)


def _role(key: str) -> str:
    """`propensity_error` covers every model of the weights."""
    return "outcome" if key == "outcome" else "propensity"


def _place(cell: SummaryRow) -> tuple[Any, ...]:
    return cell.n, *(value for key, value in cell.setting.items() if key != "estimator")
