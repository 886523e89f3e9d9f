"""A model as written to a `Model` for one response at one time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from simstudy_tmle.core import plugins
from simstudy_tmle.core.digests import digest_of
from simstudy_tmle.core.errors import InputError, Place, located, nearest, shorten, unknown
from simstudy_tmle.language.formula import Factor, Formula, compile_formula, split_sides
from simstudy_tmle.language.nodes import Name, Node, names
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Budget, Scope
from simstudy_tmle.learners.registry import DEFAULT, LEARNERS, SIGNED, Response
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.reading.question import learner_params
from simstudy_tmle.reading.question.layers import ModelLayer, Written


def param_value(value: Any, scope: Scope) -> Any:
    """`=...` is an expression, and null, None and NULL mean no value."""
    if isinstance(value, list):
        return [param_value(item, scope) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith("="):
        node = parse(value[1:])
        number = scope.number(node)
        is_float = value[1:].strip() == repr(number) or (number == 1 and _is_share(node, scope))
        return int(number) if number.is_integer() and not is_float else number
    return None if value.lower() in ("null", "none") else value


def _is_share(node: Node, scope: Scope) -> bool:
    """To scikit-learn 1 is a count and 1.0 the whole. An expression is a share if elsewhere in the grid it is one."""
    values = []
    for constants in scope.other_cells():
        with suppress(InputError):
            values.append(replace(scope, constants={**scope.constants, **constants}, budget=Budget()).number(node))
    return any(0 < value < 1 for value in values) and max(values) <= 1


@dataclass(frozen=True)
class Slot:
    """Where a model goes. `left_sides` are the names that a formula may have before `~`; empty means any.

    `probability` says whether the response lies in [0, 1] by nature, and is None while that is unknown. `numbered`
    holds the response's column and number where that is ahead of `t`, as for C1 after A0.
    """

    scope: Scope
    default: Sequence[Factor]
    response: str
    probability: bool | None
    left_sides: Collection[str] = ()
    can_be_fixed: bool = True
    numbered: tuple[str, int] | None = None

    def model(self, layer: ModelLayer, place: Place) -> Model:
        place = next((layer[key].place for key in ("formula", "known", "learner") if key in layer), place)
        with located(place):
            model = replace(self._model(layer), place=place)
            if model.is_fixed and not self.can_be_fixed:
                raise InputError(f"{model.learner} cannot be used here: this model must be fitted")
        return model

    def _model(self, layer: ModelLayer) -> Model:
        if "known" in layer:
            if len(layer) > 1:
                raise InputError("a known model takes no other keys")
            return Model("known", known=self.scope.resolve(parse(layer["known"].value)))
        learner = layer["learner"].value if "learner" in layer else DEFAULT
        if learner is None:
            raise InputError("the learner cannot be empty")
        if "formula" in layer and layer["formula"].value.strip().lower() == "oracle":
            learner = "oracle"
        if isinstance(learner, str) and learner.lower() == "oracle":
            return Model("oracle")
        params = {}
        for key, written in layer.items():
            if key.startswith("params."):
                with located(written.place):
                    params[key.removeprefix("params.")] = param_value(written.value, self.scope)
        features = layer.get("formula") or layer.get("features")
        name = learner.lower() if isinstance(learner, str) else ""
        if name in LEARNERS and (plugin := plugins.registered("learner").get(name)):
            self._refuse_library(layer)
            return Model("plugin", self._formula(features), params, plugin=plugins.pinned(plugin))
        if name in LEARNERS:
            return self._built_in(name, layer, params, features)
        self._refuse_library(layer)
        formula = self._formula(features)
        if name.startswith("sklearn.") or hasattr(learner, "get_params"):
            return self._sklearn(learner, formula, params)
        cause = unknown("learner", str(learner), [*learner_params.learner_names(), "oracle"])
        raise InputError(
            f"{cause}; a dotted name must start with sklearn." if "." in name else plugins.or_a_plugin(cause)
        )

    def _formula(self, written: Written | None) -> Formula:
        if written is None:
            return Formula(tuple((factor,) for factor in self.default), takes_default=True)
        with located(written.place):
            left, right = split_sides(written.value)
            scope = self._scope_for(left, right)
            if left and self.left_sides and not set(scope.column_names(left)) <= set(self.left_sides):
                typed = shorten(written.value.partition("~")[0].strip())
                raise InputError(f"this model's left side is '{next(iter(self.left_sides))}', not '{typed}'")
            if left is None and isinstance(right, Name):
                self._refuse_misspelt_learner(right.name)
            return compile_formula(right, scope, self.default)

    def _scope_for(self, left: Node | None, right: Node) -> Scope:
        """A left side may make `t` the response's own number. Without one, a formula that suits both is ambiguous."""
        if not self.numbered:
            return self.scope
        column, number = self.numbered
        own = self.scope.at("t", number)
        if left and "t" in names(left):
            return own if own.column_names(left) == [column] else self.scope
        try:
            as_own = compile_formula(right, own, self.default)
        except InputError:
            return self.scope
        if as_own != (as_treatment := compile_formula(right, self.scope, self.default)):
            time, stem = int(self.scope.indices["t"]), column.rstrip("0123456789")
            raise InputError(
                f"t is ambiguous, since {column} belongs to the treatment of time {time}; start the formula with "
                f"'{stem}[t] ~' for {column} ~ {as_own.text}, or with '{stem}[t+{number - time}] ~' for "
                f"{column} ~ {as_treatment.text}"
            )
        return self.scope

    def _refuse_misspelt_learner(self, name: str) -> None:
        """A lone word may be a formula or a learner, so the nearest name is sought among both."""
        variables = [*self.scope.columns, *self.scope.refused, *self.scope.constants]
        learners = [*learner_params.learner_names(), "oracle"]
        if name not in variables and name.lower() not in learners and nearest(name, variables + learners) in learners:
            raise InputError(unknown("variable or learner", name, variables + learners))

    def _refuse_library(self, layer: ModelLayer) -> None:
        if "library" in layer:
            combining = [name for name, learner in LEARNERS.items() if learner.has_members]
            raise InputError(f"only {' or '.join(combining)} takes a library")

    def _built_in(self, name: str, layer: ModelLayer, params: dict[str, Any], features: Written | None) -> Model:
        learner = LEARNERS[name]
        learner_params.require_library(name)
        for key in params:
            with located(layer[f"params.{key}"].place):
                learner_params.checked_params(name, {key: params[key]})
        params = learner_params.checked_params(name, params)
        params = learner.complete(params, Response(self.response, bool(self.probability)))
        if learner.has_members:
            return Model(name, None, params, self._library(name, layer, features))
        self._refuse_library(layer)
        return Model(name, self._formula(features), params)

    def _sklearn(self, learner: Any, formula: Formula, params: dict[str, Any]) -> Model:
        from sklearn.base import is_classifier

        template = learner_params.sklearn_estimator(learner, params)
        if is_classifier(template) and self.probability is False:
            response = SIGNED if self.response == "signed" else f"continuous {self.response}"
            raise InputError(f"{type(template).__name__} is a classifier, which cannot fit a {response}")
        return Model("sklearn", formula, template=template, template_digest=digest_of(template))

    def _library(self, name: str, layer: ModelLayer, features: Written | None) -> tuple[Model, ...]:
        if not layer.get("library", Written([], Place())).value:
            raise InputError(f"{name} needs a library: a list of models")
        inherited = {"features": features} if features else {}
        fitted = replace(self, can_be_fixed=False)
        return tuple(fitted.model(inherited | member, layer["library"].place) for member in layer["library"].value)
