"""Scenarios and estimators to analyses: each method with the models and settings that it uses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import AlreadyReported, InputError, Place, Problems, located
from simstudy_tmle.language.formula import UNKNOWN, Factor
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Step
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.study import Analysis, Bounds, Estimand, Reduction, Reductions
from simstudy_tmle.reading.file.document import Document, KeyPath
from simstudy_tmle.reading.file.schema import EstimatorSpec, Question, Settings
from simstudy_tmle.reading.question import methods
from simstudy_tmle.reading.question.estimands import per_time, scope_at
from simstudy_tmle.reading.question.layers import Layer, Written, merge, read_layer, report_clashes
from simstudy_tmle.reading.question.nuisance_models import Slot, param_value
from simstudy_tmle.reading.question.roles import first_number


@dataclass
class AnalysisReader:
    document: Document
    layout: Layout
    scope: Scope
    estimands: list[Estimand]
    problems: Problems
    fold_columns: tuple[str, ...] = ()

    def read(self, spec: Question) -> list[Analysis]:
        columns = set(self.layout.columns)
        base = read_layer(spec.analysis, ("analysis",), self.document, columns)
        plain = bool(self.estimands) and all(estimand.variable for estimand in self.estimands)
        estimators = spec.estimators or {"plugin" if plain else "aipw": EstimatorSpec()}
        if not spec.estimators and self.document.lost("estimators"):
            self.estimands = []  # the default method stands in, and is not to be blamed
        self._check_params(spec)
        analyses = []
        for scenario, settings in (spec.scenarios or {"default": Settings()}).items():
            first = read_layer(settings, ("scenarios", scenario), self.document, columns)
            for index, (label, estimator) in enumerate(estimators.items()):
                second = read_layer(estimator, ("estimators", label), self.document, columns)
                report_clashes((scenario, first), (label, second), self.problems)
                listed = isinstance(self.document.data.get("estimators"), list)
                place = self.document.place("estimators", *((index,) if listed else (label, "method")))
                paths = (("analysis",), ("scenarios", scenario), ("estimators", label))
                reader = _Settings(self, merge(merge(base, first), second), place, paths)
                if analysis := reader.analysis(scenario, label, (estimator.method or label).lower()):
                    analyses.append(analysis)
        return analyses

    def _check_params(self, spec: Question) -> None:
        """`params` beside a model's key, and not inside it, would leave the learner at its defaults."""
        unused: dict[KeyPath, Settings] = {
            ("estimators", label): each
            for label, each in spec.estimators.items()
            if (each.method or label).lower() in methods.METHODS
        }
        if len(unused) == len(spec.estimators):
            unused["analysis",] = spec.analysis
            unused.update({("scenarios", label): each for label, each in spec.scenarios.items()})
        for path in (path for path, settings in unused.items() if settings.params):
            cause = "only a plugin estimator takes params here; a learner's go inside its model, beside 'learner'"
            self.problems.add(self.document.place(*path, "params"), cause)


class _Settings:
    """The merged settings of one scenario and estimator."""

    def __init__(self, context: AnalysisReader, layer: Layer, place: Place, paths: tuple[KeyPath, ...]) -> None:
        self.layout, self.scope, self.problems = context.layout, context.scope, context.problems
        self.context, self.layer, self.place, self.paths = context, layer, place, paths

    def lost(self, key: str) -> bool:
        return any(self.context.document.lost(*path, key) for path in self.paths)

    def __getitem__(self, key: str) -> Any:
        return self.layer[key].value if key in self.layer else Settings.model_fields[key].default

    def at(self, key: str) -> Place:
        return self.layer[key].place if key in self.layer else self.place

    def analysis(self, scenario: str, label: str, method: str) -> Analysis | None:
        before = self.problems.count
        own = plugins.registered("estimator", methods.METHODS)
        if method not in (*methods.METHODS, *own):
            with self.problems.at(self.place):
                if self.lost("method"):
                    raise AlreadyReported
                raise InputError(methods.unknown_method(method, own))
        analysis = Analysis(
            scenario,
            label,
            method,
            outcome=self.models("outcome"),
            propensity=self.models("propensity"),
            censoring=self.models("censoring"),
            per_arm=self["outcome_fit"] == "per_arm",
            folds=self.folds(),
            repeats=int(self.number("repeats", 1, 1000, whole=True)),
            bounds=self.bounds(),
            level=self.number("level", 1e-6, 1 - 1e-12),
            se=self["se"],
            resamples=int(self.number("resamples", 2, 1e6, whole=True)),
            normalize=self["normalize"],
            fluctuation=self["fluctuation"],
            outcome_range=self.outcome_range(),
            outcome_bound=self.number("outcome_bound", 0, 0.49),
        )
        if method == "drtmle":
            bound = analysis.outcome_bound if "outcome_bound" in self.layer else methods.DRTMLE_BOUND
            analysis = replace(analysis, reductions=self.reductions(), outcome_bound=bound)
        if method in own:
            with self.problems.at(self.at("params")):
                params = {name: param_value(value, self.scope) for name, value in self["params"].items()}
                analysis = replace(analysis, plugin=plugins.pinned(own[method]), params=params)
        if self.problems.count > before:
            return None
        with self.problems.at(self.place):
            methods.check_serves(analysis, self.context.estimands, self.layout)
            with located(self.at("se")):
                return methods.settled(analysis, self.context.estimands)
        return None

    def number(self, key: str, low: float, high: float, whole: bool = False) -> float:
        with self.problems.at(self.at(key)):
            return self.bounded(key, self[key], low, high, whole)
        return low

    def bounded(self, key: str, text: str, low: float, high: float, whole: bool = False) -> float:
        value = self.scope.whole(parse(text)) if whole else self.scope.number(parse(text))
        if not low <= value <= high:
            raise InputError(f"{key} must be between {round(low, 3):g} and {high:g}, not {value:g}")
        return value

    def folds(self) -> int | str:
        if self["folds"] in self.context.fold_columns:
            if self["repeats"] != "1":
                self.problems.add(self.at("repeats"), "a column of folds is one split, so it cannot be repeated")
            return str(self["folds"])
        return int(self.number("folds", 1, self.scope.constants["n"], whole=True))

    def bounds(self) -> Bounds:
        floor = self.number("floor", 0, 1)
        with self.problems.at(self.at("clip")):
            clip = [self.bounded("clip", text, 0, 1) for text in self["clip"]]
            if not (len(clip) == 1 and clip[0] <= 0.5) and not (len(clip) == 2 and clip[0] < clip[1]):
                raise InputError("clip is one lower bound up to 0.5, or a pair such as [0.01, 0.99]")
            return Bounds(clip[0], clip[1] if clip[1:] else None, floor, "clip" in self.layer)
        return Bounds()

    def outcome_range(self) -> str | tuple[float, float]:
        texts = self["outcome_range"]
        if len(texts) == 1 and texts[0].lower() in ("auto", "sample"):
            return str(texts[0].lower())
        with self.problems.at(self.at("outcome_range")):
            ends = [self.bounded("outcome_range", text, -1e300, 1e300) for text in texts] if len(texts) == 2 else []
            if not ends or ends[0] >= ends[1]:
                raise InputError("outcome_range is auto, sample or [low, high]")
            return ends[0], ends[1]
        return "auto"

    def models(self, role: str) -> tuple[Model | None, ...]:
        """The model of each step that has this role's response."""
        column = {"propensity": "treatment", "censoring": "censoring"}.get(role)
        steps = [step for step in self.layout.steps if column is None or getattr(step, column)]
        models: dict[int, Model] = {}
        with self.problems.at(self.at(role)):
            if self.lost(role):
                raise AlreadyReported
            if steps:
                if role in self.layer and not self[role]:
                    raise InputError("this cannot be empty; write 1 for an intercept alone")
                for step, layer in zip(steps, per_time(self[role] or [{}], steps, self.layout), strict=True):
                    models[step.time] = self.slot(role, step).model(layer, self.at(role))
                    if role == "propensity":
                        methods.check_propensity(models[step.time], step)
            elif self[role] and self.layout.steps:
                hint = "; the model of a missing outcome goes under censoring" if self.layout.censoring else ""
                raise InputError(f"there is a {role} model, but roles names no {column}{hint}")
            else:  # with no times there is nothing to fit, but the spelling can be checked
                for layer in self[role]:
                    Slot(self.scope, [UNKNOWN], "outcome", None).model(layer, self.at(role))
        return tuple(models.get(step.time) for step in self.layout.steps)

    def slot(self, role: str, step: Step) -> Slot:
        steps = self.layout.steps
        by_arm = role == "outcome" and self["outcome_fit"] == "per_arm" and len(steps) == 1
        columns = [*step.past, step.treatment] if step.treatment and role != "propensity" and not by_arm else step.past
        categorical = {other.treatment for other in steps if other.levels > 2}
        default = [Factor(Name(name), "factor" if name in categorical else "value") for name in columns]
        scope = scope_at(step, step.history if role == "propensity" else step.known, self.layout, self.scope)
        if role == "propensity":
            return Slot(scope, default, "treatment", step.levels != CONTINUOUS, [str(step.treatment)])
        if role == "censoring":
            return Slot(
                scope, default, "censoring", True, [str(step.censoring)], numbered=_ahead(step.censoring, step, scope)
            )
        left_sides = [name for name in (steps[-1].outcome, step.outcome, "Q") if name]
        event = _ahead(step.outcome, step, scope) if self.layout.survival else None
        return Slot(scope, default, "outcome", self.layout.binary_outcome, left_sides, numbered=event)

    def reductions(self) -> Reductions | None:
        univariate = self["reduction"] == "univariate"
        inputs = ("Qn",) if univariate else ("Qn", "gn")
        residual_key = "reduced_residual" if "reduced_residual" in self.layer else "reduced_propensity"
        outcome = self.reduced("reduced_outcome", ("gn",), "signed")
        propensity = self.reduced("reduced_propensity", inputs, "treatment")
        residual = self.reduced(residual_key, inputs, "signed") if univariate else None
        max_iter = int(self.number("max_iter", 1, 10_000, whole=True))
        tol = self.number("tol", 0, 1e300) if self["tol"] else None
        return Reductions(outcome, propensity, residual, max_iter, tol) if outcome and propensity else None

    def reduced(self, key: str, inputs: tuple[str, ...], response: str) -> Reduction | None:
        with self.problems.at(self.at(key)):
            if len(self[key]) > 1:
                raise InputError(f"{key} is one model")
            layer = self[key][0] if self[key] else {}
            if not layer.keys() & {"formula", "features", "learner", "known"}:
                spline = " + ".join(f"ns({name}, {methods.REDUCTION_DF})" for name in inputs)
                layer = layer | {"features": Written(spline, self.at(key))}
            why = f"cannot be used here: {key} is a model in {' and '.join(inputs)}"
            scope = replace(self.scope, columns=inputs, refused=dict.fromkeys(("gn", "Qn", *self.layout.columns), why))
            default = [Factor(Name(name)) for name in inputs]
            slot = Slot(scope, default, response, response != "signed", can_be_fixed=False)
            return Reduction(slot.model(layer, self.at(key)), is_default=not self[key])
        return None


def _ahead(column: str | None, step: Step, scope: Scope) -> tuple[str, int] | None:
    """A response with its number, if that is later than the `t` of its time."""
    number = first_number([column or ""])
    return (column, number) if column and number and "t" in scope.indices and number > step.time else None
