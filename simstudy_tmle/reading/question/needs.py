"""The models that an analysis needs, from what is written under their keys."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from simstudy_tmle.core.errors import InputError, Place
from simstudy_tmle.language.formula import Factor, Formula
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.learners.registry import is_parametric
from simstudy_tmle.model.layout import Layout, Step, first_number
from simstudy_tmle.model.nuisance import Model, Need
from simstudy_tmle.reading.question.layers import ModelLayer
from simstudy_tmle.reading.question.nuisance_models import Slot
from simstudy_tmle.reading.question.times import per_time, scope_at

OF_A_FAMILY = ("params.family", "params.link")


@dataclass(frozen=True)
class NeedReader:
    """`written` holds one model, or one for each time. `per_arm` is the setting `outcome_fit`."""

    need: Need
    written: list[ModelLayer]
    place: Place
    scope: Scope
    per_arm: bool

    def models(self) -> tuple[Model | None, ...]:
        """One for each step, and None where it has no such response."""
        need, layout = self.need, self.need.layout
        every = replace(need, only_last=False).steps
        written: list[ModelLayer] = self.written or [{}]
        layers = dict(zip(every, per_time(written, every, layout), strict=True))
        found = {index: self._model(index, layers[index]) for index in need.steps}
        return tuple(found.get(index) for index in range(len(layout.steps)))

    def _model(self, index: int, layer: ModelLayer) -> Model:
        need, step = self.need, self.need.layout.steps[index]
        if not need.keeps_family or index < need.unbounded_before:
            layer = _without_family(layer)
        if "known" in layer and not need.keeps_family:
            raise InputError("a known outcome model is the outcome's, so it cannot serve another response")
        known = self._known(step)
        slot = self._slot(index, known if "known" in layer else (*known, *self._tolerated(index)))
        model = _with_formulas(slot.model(layer, self.place), partial(_known_terms, need.layout, known))
        if need.role == "propensity" and self._is_classifier(step):
            return _with_formulas(model, partial(_with_treatment, need.layout, str(step.treatment)))
        if need.role == "propensity" and not need.is_mean:
            _check_propensity(model, step)
        return model

    def _is_classifier(self, step: Step) -> bool:
        return self.need.is_classifier and step.levels != 2

    def _known(self, step: Step) -> tuple[str, ...]:
        """The columns that the model may depend on."""
        if self.need.role == "propensity":
            return step.known if self._is_classifier(step) else step.history
        return step.history if self.need.role == "participation" or self.need.before_treatment else step.known

    def _tolerated(self, index: int) -> tuple[str, ...]:
        """Columns that a formula may name although they come later, since it also serves a later step of this time."""
        steps = self.need.layout.steps
        if self.need.role != "outcome" or len(self.written) == len(steps) > 1:
            return self.need.drops
        last = [step for step in steps if step.time == steps[index].time][-1]
        return (*self.need.drops, *last.known)

    def _slot(self, index: int, usable: Collection[str]) -> Slot:
        need, layout = self.need, self.need.layout
        steps, step = layout.steps, layout.steps[index]
        is_in_arm = need.role == "outcome" and (self.per_arm or need.by_arm) and len(steps) == 1
        has_treatment = need.role in ("outcome", "censoring") and not (is_in_arm or need.before_treatment)
        columns = [*step.past, step.treatment] if step.treatment and has_treatment else step.past
        categorical = {other.treatment for other in steps if other.levels > 2}
        default = [
            Factor(Name(name), "factor" if name in categorical or name in self.scope.levels else "value")
            for name in columns
        ]
        scope = scope_at(step, usable, layout, self.scope)
        if need.role == "propensity":
            is_probability = step.levels == 2 if need.is_mean else bool(step.levels) or need.is_classifier
            return Slot(scope, default, "treatment", is_probability, [str(step.treatment)])
        if need.role == "participation":
            return Slot(scope, default, need.role, True, [str(step.participation)])
        if need.role == "censoring":
            return Slot(
                scope, default, need.role, True, [str(step.censoring)], numbered=_ahead(step.censoring, step, scope)
            )

        is_probability = layout.binary_outcome if need.is_probability is None else need.is_probability
        left_sides = [name for name in (steps[-1].outcome, step.outcome, "Q") if name] if need.key == need.role else []
        event = _ahead(step.outcome, step, scope) if layout.survival else None
        return Slot(
            scope, default, need.role, is_probability and index >= need.unbounded_before, left_sides, numbered=event
        )


def _ahead(column: str | None, step: Step, scope: Scope) -> tuple[str, int] | None:
    """A response with its number, if that is later than the `t` of its time."""
    number = first_number([column or ""])
    return (column, number) if column and number and "t" in scope.indices and number > step.time else None


def _without_family(layer: ModelLayer) -> ModelLayer:
    kept = {key: written for key, written in layer.items() if key not in OF_A_FAMILY}
    if "library" in kept:
        kept["library"] = replace(kept["library"], value=list(map(_without_family, kept["library"].value)))
    return kept


def _with_formulas(model: Model, change: Callable[[Formula], Formula]) -> Model:
    library = tuple(_with_formulas(member, change) for member in model.library)
    return replace(model, formula=model.formula and change(model.formula), library=library)


def _reads(layout: Layout, columns: Iterable[str]) -> set[str]:
    return {name for column in columns for name in layout.inputs.get(column, ())}


def _known_terms(layout: Layout, known: Collection[str], formula: Formula) -> Formula:
    later = _reads(layout, formula.columns) - set(known)
    if not later:
        return formula
    terms = (term for term in formula.terms if not later & _reads(layout, Formula((term,)).columns))
    return replace(formula, terms=tuple(terms))


def _with_treatment(layout: Layout, treatment: str, formula: Formula) -> Formula:
    """A classifier that does not see the treatment could not tell shifted rows from observed ones."""
    if treatment in _reads(layout, formula.columns):
        return formula
    factor = Factor(Name(treatment))
    return replace(formula, terms=(*formula.terms, (factor,), *((*term, factor) for term in formula.terms)))


def _check_propensity(model: Model, step: Step) -> None:
    if step.levels != 2 and model.known:
        raise InputError(f"known gives P({step.treatment} = 1), so it needs a binary treatment; use oracle")
    if step.levels > 2 and is_parametric(model) and model.params["link"] != "logit":
        raise InputError("the GLM of a categorical treatment is the multinomial logit, and takes no other link")
