"""Roles and column order to a layout: which columns belong to which time."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError, Problems, located, unknown
from simstudy_tmle.core.limits import LIMITS, enforce
from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Step
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.file.document import Document, mentions
from simstudy_tmle.reading.question.times import times_of

TIMED = ("treatment", "censoring", "outcome")
BEFORE_TREATMENT = ("instrument", "participation")
OF_DESIGN = ("cluster", "strata")  # a column may have one of these beside another role


@dataclass(frozen=True)
class Roles:
    """The columns of each role that was written."""

    columns: Mapping[str, list[str]]
    document: Document

    @classmethod
    def read(cls, spec: schema.RolesSpec, scope: Scope, document: Document, problems: Problems) -> Roles:
        columns: dict[str, list[str]] = {}
        for role in (role for role in schema.RolesSpec.model_fields if role in spec.model_fields_set):
            columns[role] = []
            for index, text in enumerate(getattr(spec, role)):
                before = problems.count
                with problems.at(document.place("roles", role, index)):
                    columns[role] += [text] if text in scope.columns else scope.column_names(parse(text))
                    enforce("variables", len(columns[role]), final=True)
                if problems.count > before:
                    document.dropped.add(("roles", role))
        return cls(columns, document)

    def __getitem__(self, role: str) -> list[str]:
        return self.columns.get(role, [])

    @property
    def observed(self) -> set[str]:
        return {name for role in (*TIMED, *BEFORE_TREATMENT, "covariates") for name in self[role]}

    def check(self, variables: Collection[str], scope: Scope, problems: Problems) -> None:
        taken: dict[str, str] = {}
        for role, columns in self.columns.items():
            with problems.at(self.document.place("roles", role)):
                for name in columns:
                    excused = scope.is_broken(name) or (role == "hidden" and name in scope.starts)
                    if name not in variables and not excused:
                        raise InputError(unknown("variable", name, variables))
                    if role in OF_DESIGN:
                        continue
                    if name in taken:
                        raise InputError(f"'{name}' already has the role {taken[name]}")
                    taken[name] = role
        if not self.document.lost("roles"):
            self._check_further(taken, problems)
        if not self["outcome"] and (self["treatment"] or self["censoring"]) and not self.document.lost("roles"):
            problems.add(self.document.place("roles"), "the role 'outcome' is required with a treatment or censoring")

    def _check_further(self, taken: Mapping[str, str], problems: Problems) -> None:
        for role in (role for role in (*BEFORE_TREATMENT, *OF_DESIGN) if self[role]):
            with problems.at(self.document.place("roles", role)):
                if role != "strata" and len(self[role]) > 1:
                    raise InputError(f"the role {role} takes one variable")
                if role != "cluster" and not self["treatment"]:
                    raise InputError(f"the role {role} needs a treatment")
                if role in ("strata", "instrument") and len(self["treatment"]) > 1:
                    raise InputError(f"the role {role} needs one treatment, and there are {len(self['treatment'])}")
                for name in self[role]:
                    if role in OF_DESIGN and taken.get(name, "covariates") != "covariates":
                        raise InputError(f"'{name}' already has the role {taken[name]}")
        if self["instrument"] and self["participation"]:
            problems.add(self.document.place("roles"), "the roles instrument and participation cannot go together")

    def layout(self, columns: Sequence[str], derived: Sequence[Variable]) -> Layout:
        """The layout, with every treatment and the outcome taken as binary until `with_kinds` has seen values."""
        computed = {variable.name for variable in derived}
        free = [name for name in columns if name not in computed]
        with located(self.document.place("roles")):
            steps = self._steps(free)
            self._check_order(columns, steps)
        cluster = next(iter(self["cluster"]), None)
        layout = Layout(
            tuple(columns), tuple(derived), steps, len(self["outcome"]) > 1, True, cluster, tuple(self["strata"])
        )
        if not self["instrument"]:
            return layout
        covariates = [*self.columns.get("covariates", free), *self["treatment"]]
        changed = {"treatment": self["instrument"], "instrument": [], "covariates": covariates}
        by_instrument = Roles({**self.columns, **changed}, self.document).layout(columns, derived)
        return replace(layout, by_instrument=by_instrument)

    def _steps(self, free: list[str]) -> tuple[Step, ...]:
        if not (self["treatment"] or self["censoring"] or self["outcome"][1:]):
            return ()
        others = {name for role in ("censoring", "outcome", *BEFORE_TREATMENT) for name in self[role]}
        covariates = set(self["covariates"]) if "covariates" in self.columns else set(free) - set(self["cluster"])
        usable = (covariates - others) | set(self["treatment"])
        participation = next(iter(self["participation"]), None)
        free = [name for name in free if name != participation]
        steps: list[Step] = []
        for time, group in times_of(free, {role: self[role] for role in TIMED}, self["cluster"]):
            history = tuple(free[: free.index(next(iter(group.values())))])
            past = tuple(name for name in history if name in usable)
            treatment, censoring, outcome = (group.get(role) for role in TIMED)
            steps.append(Step(time, treatment, 2, censoring, outcome, history, past, None if steps else participation))
        return tuple(steps)

    def _check_order(self, columns: Sequence[str], steps: Sequence[Step]) -> None:
        for role in (*BEFORE_TREATMENT, "strata"):
            for name in self[role]:
                if columns.index(name) > columns.index(first := self["treatment"][0]):
                    raise InputError(f"the {role} '{name}' must come before the treatment '{first}'")
        if self["participation"] and not steps[0].treatment:
            raise InputError("with the role participation, censoring and the outcome must come after the treatment")
        for name in (*self["cluster"], *self["strata"]):
            if stops := [
                stop for stop in (*self["censoring"], *self["outcome"][:-1]) if stop in columns[: columns.index(name)]
            ]:
                raise InputError(f"'{name}' is needed for every row, so it must come before '{stops[0]}'")

    def with_text(self, layout: Layout, levels: Mapping[str, tuple[str, ...]], is_private: bool = False) -> Layout:
        """The layout with the levels of its columns of text, which can only be covariates, clusters or strata."""
        for role in (*TIMED, *BEFORE_TREATMENT):
            for name in levels.keys() & self[role]:
                with located(self.document.place("roles", role)):
                    raise InputError(f"the {role} '{name}' holds text; code it as numbers, with 0 and 1 for two levels")
        inner = layout.by_instrument and self.with_text(layout.by_instrument, levels, is_private)
        observed = {name: levels[name] for name in layout.columns if name in levels}
        return replace(layout, levels=observed, is_private=is_private, by_instrument=inner)

    def _is_shifted(self) -> bool:
        return bool(mentions(self.document.data.get("regimes"), "natural"))

    def with_kinds(
        self, layout: Layout, values: Mapping[str, Array], levels: Mapping[str, int | None], problems: Problems
    ) -> Layout:
        """Read the kind of each treatment and of the outcome off example values.

        `levels` holds what the process says outright, where values could miss a rare level: a count of levels,
        CONTINUOUS, or None for an unbounded count.
        """

        def binary(name: str) -> bool:
            return levels[name] == 2 if name in levels else bool(np.isin(_seen(values[name]), (0, 1)).all())

        meanings = {
            "censoring": "1 for censored",
            "outcome": "since several outcomes are event indicators",
            "participation": "1 for those in the trial",
            "instrument": "as an instrument",
        }
        indicators = {role: self[role] for role in meanings} | {"outcome": list(layout.events)}
        for role, meaning in meanings.items():
            for name in indicators[role]:
                if not binary(name):
                    problems.add(self.document.place("roles", role), f"'{name}' must be 0 or 1, {meaning}")
        steps = list(layout.steps)
        for index, step in enumerate(steps):
            if treatment := step.treatment:
                with problems.at(self.document.place("roles", "treatment")):
                    count = _treatment_levels(treatment, values[treatment], levels, layout.is_private)
                    if treatment not in levels and self._is_shifted() and _tails_off(values[treatment], count):
                        count = None
                    steps[index] = replace(step, levels=count or CONTINUOUS, is_count=count is None)
                    if layout.strata and not self["instrument"] and count != 2:
                        raise InputError(f"the role strata needs a binary treatment, and '{treatment}' is not")
        is_binary = all(map(binary, self["outcome"]))
        by_instrument = layout.by_instrument and replace(layout.by_instrument, binary_outcome=is_binary)
        return replace(layout, steps=tuple(steps), binary_outcome=is_binary, by_instrument=by_instrument)


def _tails_off(values: Array, levels: int | None) -> bool:
    """Whether the last level is as rare as the largest value of a count is, so that a shift may pass it."""
    return levels is not None and levels > 2 and (values == levels - 1).sum() <= max(0.01 * values.size, 2)


def _seen(values: Array) -> Array:
    return np.unique(values[~np.isnan(values)])


def _treatment_levels(name: str, values: Array, declared: Mapping[str, int | None], is_private: bool) -> int | None:
    """The number of levels, CONTINUOUS, or None for a count with no last level."""
    seen, most = _seen(values), LIMITS["levels of a treatment"]
    if name in declared:
        enforce("levels of a treatment", declared[name] or 0)
        return declared[name]
    if not np.array_equal(seen, np.rint(seen)):
        if len(seen) > min(most, np.isfinite(values).sum() / 2):
            return CONTINUOUS
    elif np.isin(seen, np.arange(max(len(seen), 2))).all():
        return max(len(seen), 2) if len(seen) <= most else None
    elif len(seen) > 2 and seen[0] >= 0:
        return None
    listed = ", ".join(f"{value:g}" for value in seen[:6]) + ", ..." * (len(seen) > 6)
    raise InputError(
        f"the treatment '{name}' must be binary (0 and 1), categorical (0, 1, 2, ... with a last level), a count or "
        f"continuous, but it takes {'other values' if is_private else f'the values {listed}'}"
    )
