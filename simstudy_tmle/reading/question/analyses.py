"""Scenarios and estimators to analyses: each method with the models and settings that it uses, for each estimand."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import AlreadyReported, InputError, Place, Problems, located, shorten, unknown
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.estimation.functional import parts_of
from simstudy_tmle.estimation.registry import METHODS, Method, default_method
from simstudy_tmle.estimation.settings import BALANCE, FOLDS, OUTCOME_FIT, TRIM, TRUNCATE
from simstudy_tmle.language.formula import UNKNOWN, Factor, Formula, compile_formula
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.analysis import Analysis
from simstudy_tmle.model.estimand import Estimand
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.model.settings import FormulaTerm, SideModel
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.file.document import Document, KeyPath
from simstudy_tmle.reading.question.layers import Layer, Written, merge, read_layer, report_clashes
from simstudy_tmle.reading.question.needs import NeedReader
from simstudy_tmle.reading.question.nuisance_models import Slot, param_value
from simstudy_tmle.reading.question.settlement import Settlement
from simstudy_tmle.reading.question.times import scope_at


@dataclass
class AnalysisReader:
    """`fold_columns` are the columns of a data frame that `folds` may name. `notices` collects what a user is told."""

    document: Document
    layout: Layout
    scope: Scope
    estimands: list[Estimand]
    problems: Problems
    fold_columns: tuple[str, ...] = ()
    notices: list[str] = field(default_factory=list)

    def read(self, spec: schema.QuestionSpec) -> list[Analysis]:
        columns, before = set(self.layout.columns), self.problems.count
        base = read_layer(spec.analysis, ("analysis",), self.document, columns)
        estimators = spec.estimators or {default_method(self.estimands): schema.EstimatorSpec()}
        if not spec.estimators and self.document.lost("estimators"):
            self.estimands = []  # the default method stands in, and is not to be blamed
        self._check_params(spec)
        analyses: list[Analysis] = []
        skipped: dict[str, Place] = {}
        for scenario, settings in (spec.scenarios or {"default": schema.Settings()}).items():
            first = read_layer(settings, ("scenarios", scenario), self.document, columns)
            for index, (label, estimator) in enumerate(estimators.items()):
                second = read_layer(estimator, ("estimators", label), self.document, columns)
                report_clashes((scenario, first), (label, second), self.problems)
                listed = isinstance(self.document.data.get("estimators"), list)
                place = self.document.place("estimators", *((index,) if listed else (label, "method")))
                entry = _Entry(self, scenario, label, merge(merge(base, first), second), second, place)
                analyses += entry.analyses((estimator.method or label).lower(), skipped)
        for reason, place in skipped.items():
            if analyses or self.problems.count > before:
                self.notices.append(f"skipped: {reason}")
            else:
                self.problems.add(place, reason)
        return analyses

    def _check_params(self, spec: schema.QuestionSpec) -> None:
        """`params` beside a model's key, and not inside it, would leave the learner at its defaults."""
        own = plugins.registered("estimator")
        methods = {label: (each.method or label).lower() for label, each in spec.estimators.items()}
        if any(name not in METHODS for name in methods.values()):
            return
        takers: dict[KeyPath, tuple[schema.Settings, Collection[str]]] = {
            ("analysis",): (spec.analysis, methods.values())
        }
        takers |= {("scenarios", label): (each, methods.values()) for label, each in spec.scenarios.items()}
        takers |= {("estimators", label): (each, [methods[label]]) for label, each in spec.estimators.items()}
        for path, (settings, names) in takers.items():
            functions, place = (
                [own[name].function for name in names if name in own],
                self.document.place(*path, "params"),
            )
            for key in settings.params:
                if not functions:
                    cause = (
                        "only a plugin estimator takes params here; a learner's go inside its model, beside 'learner'"
                    )
                    self.problems.add(place, cause)
                elif not any(_takes(function, key) for function in functions):
                    self.problems.add(place, f"no plugin estimator here has an argument called '{shorten(key)}'")


def _takes(function: Callable[..., Any], name: str) -> bool:
    arguments = list(inspect.signature(function).parameters.values())
    return any(each.kind == each.VAR_KEYWORD for each in arguments) or name in (each.name for each in arguments[2:])


@dataclass
class _Entry:
    """One scenario and estimator. `layer` holds their merged settings, and `own` those of the estimator alone."""

    context: AnalysisReader
    scenario: str
    label: str
    layer: Layer
    own: Layer
    place: Place

    def __post_init__(self) -> None:
        self.layout, self.scope, self.problems = self.context.layout, self.context.scope, self.context.problems
        self._models = Memo()

    def at(self, key: str) -> Place:
        return self.layer[key].place if key in self.layer else self.place

    def lost(self, key: str) -> bool:
        paths = (("analysis",), ("scenarios", self.scenario), ("estimators", self.label))
        return any(self.context.document.lost(*path, key) for path in paths)

    def analyses(self, name: str, skipped: dict[str, Place]) -> list[Analysis]:
        """Those of the estimands that the method serves. The reasons for the others are added to `skipped`."""
        before, method = self.problems.count, self._method(name)
        values = self._values(method)
        self._proofread_models()
        if not method or self.problems.count > before:
            return []
        analyses = []
        for estimand in self.context.estimands:
            with self.problems.at(self.place):
                draft = self._draft(method, estimand, values)
                if not (reason := method.refuses(draft, self.layout)):
                    needs = method.needs(draft, self.layout, (*method.roles_used(draft), *method.watches))
                    per_arm = draft[OUTCOME_FIT] == "per_arm"
                    draft = replace(draft, by_need={need: self.models(need, per_arm) for need in needs})
                    reason = method.refuses(draft, self.layout)
                if reason:
                    who = f"in scenario '{self.scenario}', {self.label}" if draft.by_need else self.label
                    skipped.setdefault(f"{who} cannot estimate '{estimand.label}': {reason}", self.place)
                    continue
                n, notices = self.scope.constants["n"], self.context.notices
                analyses.append(Settlement(draft, method, self.layout, self.own, self.at, n, notices).analysis())
        self._note_ignored(method)
        return analyses

    def _note_ignored(self, method: Method) -> None:
        """A setting that was meant for this estimator, and does nothing, would leave its label untrue."""
        parts = [part for estimand in self.context.estimands for part in parts_of(estimand)]
        read = {setting.name for setting in method.settings} | {each.name for part in parts for each in part.settings}
        meant = set(self.own)
        if "propensity" in method.uses:
            meant |= self.layer.keys() & {TRIM.name, TRUNCATE.name, BALANCE.name}
        if ignored := sorted(meant & schema.SETTINGS.keys() - read):
            self.context.notices.append(f"estimator '{self.label}': {method.name} ignores {' and '.join(ignored)}")

    def _method(self, name: str) -> Method | None:
        with self.problems.at(self.place):
            if name in METHODS:
                return METHODS[name]
            if self.lost("method"):
                raise AlreadyReported
            raise InputError(_unknown_method(name))
        return None

    def _values(self, method: Method | None) -> dict[str, Any]:
        """Every setting that was written is checked, whether or not the method reads it."""
        of_method = method.settings if method else ()
        settings = schema.SETTINGS | {setting.name: setting for setting in of_method}
        values = {}
        for key in sorted(self.layer.keys() & settings.keys()):
            with self.problems.at(self.at(key)):
                if key == FOLDS.name and self.layer[key].value in self.context.fold_columns:
                    values[key] = self.layer[key].value
                elif not isinstance(settings[key], SideModel):
                    values[key] = settings[key].read(self.layer[key].value, self.scope)
        for setting in of_method:
            if isinstance(setting, SideModel):
                values[setting.name] = self._side_model(setting, setting.inputs(values))
        return values

    def _draft(self, method: Method, estimand: Estimand, values: Mapping[str, Any]) -> Analysis:
        """With the settings that the method and the estimand read, and no models."""
        read = [*method.settings, *(setting for part in parts_of(estimand) for setting in part.settings)]
        defaults = {setting.name: setting.default for setting in read}
        settings = {key: values[key] for key in sorted(defaults) if values.get(key, defaults[key]) != defaults[key]}
        for setting in read:
            if isinstance(setting, FormulaTerm) and setting.name in settings:
                with located(self.at(setting.name)):
                    settings[setting.name] = self._term(settings[setting.name])
        draft = Analysis(self.scenario, self.label, method.name, estimand, settings, {})
        if not (plugin := plugins.registered("estimator").get(method.name)):
            return draft
        written = self.layer["params"].value if "params" in self.layer else {}
        with located(self.at("params")):
            params = {
                key: param_value(each, self.scope) for key, each in written.items() if _takes(plugin.function, key)
            }
        constants = {name: np.asarray(value).tolist() for name, value in self.scope.constants.items()}
        parameters = {name: value for name, value in constants.items() if name != "n" and name not in self.scope.starts}
        context = {"scenario": self.scenario, "parameters": parameters}
        return replace(draft, plugin=plugins.pinned(plugin), params=params, context=context)

    def _term(self, text: str) -> Formula:
        last = self.layout.steps[-1]
        return compile_formula(parse(text), scope_at(last, last.known, self.layout, self.scope), [])

    def models(self, need: Need, per_arm: bool) -> tuple[Model | None, ...]:
        def read() -> tuple[Model | None, ...]:
            with located(self.at(need.key)):
                if self.lost(need.key):
                    raise AlreadyReported
                written = self.layer[need.key].value if need.key in self.layer else []
                return NeedReader(need, written, self.at(need.key), self.scope, per_arm).models()

        return self._models(need, read)

    def _proofread_models(self) -> None:
        """A model that no method fits is still checked, for its spelling and for having a response."""
        layout = self.layout
        columns = {"propensity": "treatment", "outcome": "outcome"}
        for key in (key for key in schema.MODEL_DESCRIPTIONS if key in self.layer):
            with self.problems.at(self.at(key)):
                written = self.layer[key].value
                has_response = bool(layout.by_instrument if key == "instrument" else Need.of(key, layout).steps)
                if has_response and not written:
                    raise InputError("this cannot be empty; write 1 for an intercept alone")
                if written and layout.steps and not has_response:
                    is_missing = key == "propensity" and layout.censoring
                    hint = "; the model of a missing outcome goes under censoring" if is_missing else ""
                    raise InputError(f"there is a {key} model, but roles names no {columns.get(key, key)}{hint}")
                anywhere = replace(self.scope, broken=self.scope.broken | {"t"})
                for layer in written:
                    Slot(anywhere, [UNKNOWN], "outcome", None).model(layer, self.at(key))

    def _side_model(self, setting: SideModel, inputs: tuple[str, ...]) -> Model | None:
        key = setting.name if setting.name in self.layer else setting.otherwise
        if not inputs or key not in self.layer or not self.layer[key].value:
            return None
        with self.problems.at(self.at(key)):
            [layer, *others] = self.layer[key].value
            if others:
                raise InputError(f"{key} is one model")
            if not layer.keys() & {"formula", "features", "learner", "known"}:
                layer = layer | {"features": Written(setting.default_features(inputs), self.at(key))}
            why = f"cannot be used here: {key} is a model in {' and '.join(inputs)}"
            scope = replace(self.scope, columns=inputs, refused=dict.fromkeys(("gn", "Qn", *self.layout.columns), why))
            response = "treatment" if setting.is_probability else "signed"
            slot = Slot(
                scope, [Factor(Name(name)) for name in inputs], response, setting.is_probability, can_be_fixed=False
            )
            return slot.model(layer, self.at(key))
        return None


def _unknown_method(name: str) -> str:
    if "," in name:
        return f"unknown method '{shorten(name)}'; write several as a list, such as [{', '.join(list(METHODS)[:2])}]"
    for method in METHODS.built_in.values():
        if name in method.other_names:
            entry = ", ".join(filter(None, (f"method: {method.name}", method.other_names[name])))
            return f"unknown method '{name}'; write it as a mapping, {name}: {{{entry}}}"
    return plugins.or_a_plugin(unknown("method", name, METHODS))
