"""The settings that several methods read."""

from __future__ import annotations

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.settings import Choice, Quantity, Setting, Switch, number_between


class _Folds(Setting[int | str]):
    def read(self, written: str, scope: Scope) -> int | str:
        if written.lower() == self.default:
            return self.default
        return int(number_between(self.name, written, scope, 1, scope.constants["n"], whole=True))


class _Clip(Setting[tuple[float, ...] | str]):
    form = "texts"

    def read(self, written: list[str], scope: Scope) -> tuple[float, ...] | str:
        if [text.lower() for text in written] == [self.default]:
            return self.default
        ends = tuple(number_between(self.name, text, scope, 0, 1) for text in written)
        is_bound = len(ends) == 1 and ends[0] <= 0.5
        is_pair = len(ends) == 2 and ends[0] < ends[1]
        if not is_bound and not is_pair:
            raise InputError("clip is one lower bound up to 0.5, or a pair such as [0.01, 0.99]")
        return ends


class _Range(Setting[tuple[float, ...] | str]):
    form = "texts"

    def read(self, written: list[str], scope: Scope) -> tuple[float, ...] | str:
        if len(written) == 1 and written[0].lower() in ("auto", "sample"):
            return written[0].lower()
        if len(written) == 2:
            low, high = (number_between(self.name, text, scope, -1e300, 1e300) for text in written)
            if low < high:
                return low, high
        raise InputError("outcome_range is auto, sample or [low, high]")


COEFFICIENT_ERRORS = ("model", "hc0", "hc1", "hc2", "hc3")
CLUSTERED = "cr1"  # what each of those but the first becomes with clusters
RESAMPLING = ("bootstrap", "jackknife")

LEVEL = Quantity("level", 0.95, "The intervals' confidence level", 1e-6, 1 - 1e-12)
SE = Choice("se", "auto", "The standard error", ("auto", "influence", "sandwich", *RESAMPLING, *COEFFICIENT_ERRORS))
RESAMPLES = Quantity("resamples", 200, "Bootstrap resamples", 2, 1e6, whole=True)
INTERVAL = Choice("interval", "auto", "The kind of interval", ("auto", "wald", "t", "percentile"))
DESIGN = Choice("design", "use", "Whether the roles cluster and strata count", ("use", "ignore"))
INFERENCE = (LEVEL, SE, RESAMPLES, INTERVAL, DESIGN)

FOLDS = _Folds("folds", "auto", "Folds for cross-fitting; 1 means none, and auto is 1 with GLMs and else 5")
FLEXIBLE_FOLDS = 5
REPEATS = Quantity("repeats", 1, "Repeated splits, combined by the median", 1, 1000, whole=True)
CROSS_FIT = Choice("cross_fit", "all", "The models that are cross-fitted", ("all", "outcome", "propensity"))
SPLITTING = (FOLDS, REPEATS, CROSS_FIT)

OUTCOME_FIT = Choice("outcome_fit", "pooled", "One outcome model, or one in each arm", ("pooled", "per_arm"))
OUTCOME_RANGE = _Range("outcome_range", "auto", "What scales an outcome to [0, 1]: auto, sample or [low, high]")
REGRESSING = (OUTCOME_FIT, OUTCOME_RANGE)
WEIGHTED = Switch("weighted", False, "Whether the outcome model is fitted with the weights")

CLIP = _Clip("clip", "auto", "The least probability in a weight's denominator, or a pair of bounds for P(A = 1)")
FLOOR = Quantity("floor", 0, "The least running product of those probabilities", 0, 1)
TRUNCATE = Quantity("truncate", 1, "The quantile at which the weights are capped", 0.5, 1)
TRIM = Quantity("trim", 0, "Rows whose propensity is outside [trim, 1 - trim] are dropped", 0, 0.499)
BALANCE = Choice("balance", "none", "Balancing weights in place of inverse probabilities", ("none", "entropy", "cbps"))
WEIGHTING = (CLIP, FLOOR, OUTCOME_FIT, TRUNCATE, TRIM, BALANCE)
NORMALIZE = Switch("normalize", False, "Whether weights are divided by their mean, as Hájek's are")
