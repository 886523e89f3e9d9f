"""Deciding an analysis's folds, standard error and interval, once its models are known."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from simstudy_tmle.core.errors import InputError, Place, located
from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.inference.designs import design_of
from simstudy_tmle.estimation.registry import Method
from simstudy_tmle.estimation.settings import (
    BALANCE,
    CLUSTERED,
    COEFFICIENT_ERRORS,
    CROSS_FIT,
    FLEXIBLE_FOLDS,
    FOLDS,
    INTERVAL,
    OUTCOME_FIT,
    REPEATS,
    RESAMPLES,
    RESAMPLING,
    SE,
    WEIGHTED,
)
from simstudy_tmle.language.nodes import names
from simstudy_tmle.learners.registry import is_parametric, takes_weights
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Step
from simstudy_tmle.model.nuisance import Model


@dataclass
class Settlement:
    """`own` holds the keys of the estimator's own entry, and `at` gives a key's place. Notices go to `notices`."""

    draft: Analysis
    method: Method
    layout: Layout
    own: Collection[str]
    at: Callable[[str], Place]
    n: int
    notices: list[str]

    def __post_init__(self) -> None:
        draft, method = self.draft, self.method
        self.needs = method.needs(draft, self.layout, method.roles_used(draft))
        models = (model for need in self.needs for model in draft.models_of(need))
        self.fitted = [model for model in models if model and not model.is_fixed]
        self.flexible = sorted({model.learner for model in self.fitted if not is_parametric(model)})

    def analysis(self) -> Analysis:
        folds = self._folds()
        with located(self.at(SE.name)):
            se = self._standard_error()
        if se in COEFFICIENT_ERRORS[1:] and design_of(self.draft, self.layout).has_few_units:
            se = CLUSTERED
        with located(self.at(INTERVAL.name)):
            interval = self._interval(se)
        unused = {FOLDS.name, SE.name, INTERVAL.name}
        if folds == 1:
            unused |= {REPEATS.name, CROSS_FIT.name}
        if se != "bootstrap":
            unused.add(RESAMPLES.name)
        settings = {key: value for key, value in self.draft.settings.items() if key not in unused}
        analysis = replace(self.draft, settings=settings, folds=folds, se=se, interval=interval)
        self._check_models()
        self.method.check(analysis, self.layout)
        for notice in self.method.notices(analysis):
            self._notice(notice)
        return analysis

    def _notice(self, text: str) -> None:
        self.notices.append(f"scenario '{self.draft.scenario}', estimator '{self.draft.estimator}': {text}")

    def _folds(self) -> int | str:
        asked, method = self.draft[FOLDS], self.method
        if FOLDS not in method.settings:
            return 1
        if asked == FOLDS.default:
            is_wanted = any(method.wants_folds(model) for model in self.fitted if not is_parametric(model))
            return min(FLEXIBLE_FOLDS, self.n) if is_wanted else 1
        if isinstance(asked, str) and self.draft[REPEATS] > 1:
            with located(self.at(REPEATS.name)):
                raise InputError("a column of folds is one split, so it cannot be repeated")
        if asked == 1 and self.flexible and "propensity" in method.roles_used(self.draft):
            self._notice(f"with folds: 1, {self.flexible[0]} may overfit, which makes intervals too narrow")
        is_meant = FOLDS.name in self.own or CROSS_FIT.name in self.draft.settings
        if asked != 1 and not (method.cross_fits_glms or self.flexible or is_meant):
            if self.fitted:
                self.notices.append(
                    f"estimator '{self.draft.estimator}' does not cross-fit GLMs, which would bias it; to do so all "
                    "the same, write folds in its own entry"
                )
            return 1
        return asked

    def _standard_error(self) -> str | None:
        asked, method, parts = self.draft[SE], self.method, parts_of(self.draft.estimand)
        if asked == "jackknife" and not all(part.is_smooth for part in parts):
            raise InputError("the jackknife is inconsistent for a quantile; use influence or bootstrap")
        if asked == "sandwich" and asked in method.errors and self.flexible:
            raise InputError(
                f"the sandwich needs GLMs, but {self.draft.estimator} uses {self.flexible[0]}; use bootstrap"
            )
        if asked in RESAMPLING or asked in method.errors:
            return asked
        if asked in COEFFICIENT_ERRORS and SE.name in self.own:
            raise InputError(f"{method.name} has no se: {asked}; it takes {', '.join((*method.errors, *RESAMPLING))}")
        if parts and not self.draft.by_need and "influence" in method.errors:
            return "influence"
        return method.default_error(self.draft, self.fitted)

    def _interval(self, se: str | None) -> str:
        asked = self.draft[INTERVAL]
        if asked == "percentile" and se != "bootstrap":
            raise InputError("a percentile interval needs se: bootstrap")
        if asked != INTERVAL.default:
            return asked
        if design_of(self.draft, self.layout).has_few_units:
            return "t"
        return self.method.default_interval(replace(self.draft, se=se))

    def _check_models(self) -> None:
        draft = self.draft
        per_arm = draft[OUTCOME_FIT] == "per_arm"
        for need in (need for need in self.needs if need.role == "outcome" and not need.before_treatment):
            pairs = [pair for pair in zip(draft.models_of(need), need.layout.steps, strict=True) if pair[1].treatment]
            if per_arm and any(step.levels == CONTINUOUS for _, step in pairs):
                raise InputError("outcome_fit: per_arm needs arms, and a continuous treatment has none")
            if not (per_arm or need.by_arm or need.only_last) and any(
                _omits_treatment(*pair, need.layout) for pair in pairs
            ):
                self.notices.append(f"scenario '{draft.scenario}': the pooled outcome model leaves out the treatment")
            if draft[WEIGHTED] and (unable := [model for model, _ in pairs if model and not takes_weights(model)]):
                raise InputError(
                    f"weighted: true needs an outcome model that takes weights, and {unable[0].learner} does not"
                )
        if BALANCE.name not in draft.settings:
            return
        for need in (need for need in self.needs if need.role == "propensity"):
            [model] = draft.models_of(need)
            if not (model and is_parametric(model) and need.layout.is_point_treatment):
                raise InputError("balance needs a formula as the propensity model, and no censoring")


def _omits_treatment(model: Model | None, step: Step, layout: Layout) -> bool:
    if not model or model.learner == "oracle":
        return False
    used = {name for member in model.members if member.formula for name in member.formula.columns}
    used |= names(model.known) if model.known else set()
    return not any(step.treatment in layout.inputs[name] for name in used)
