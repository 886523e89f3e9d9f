"""Roles and column order to a layout: which columns belong to which time."""

from __future__ import annotations

import re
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
from simstudy_tmle.reading.file.document import Document

TIMED = ("treatment", "censoring", "outcome")


@dataclass(frozen=True)
class Roles:
    """The columns of each role that was written."""

    columns: Mapping[str, list[str]]
    document: Document

    @classmethod
    def read(cls, spec: schema.Roles, scope: Scope, document: Document, problems: Problems) -> Roles:
        columns: dict[str, list[str]] = {}
        for role in (role for role in schema.Roles.model_fields if role in spec.model_fields_set):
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
        return {name for role in (*TIMED, "covariates") for name in self[role]}

    def check(self, variables: Collection[str], scope: Scope, problems: Problems) -> None:
        taken: dict[str, str] = {}
        for role, columns in self.columns.items():
            with problems.at(self.document.place("roles", role)):
                for name in columns:
                    excused = scope.is_broken(name) or (role == "hidden" and name in scope.starts)
                    if name not in variables and not excused:
                        raise InputError(unknown("variable", name, variables))
                    if name in taken:
                        raise InputError(f"'{name}' already has the role {taken[name]}")
                    taken[name] = role
        if not self["outcome"] and (self["treatment"] or self["censoring"]) and not self.document.lost("roles"):
            problems.add(self.document.place("roles"), "the role 'outcome' is required with a treatment or censoring")

    def layout(self, columns: Sequence[str], derived: Sequence[Variable]) -> Layout:
        """The layout, with every treatment and the outcome taken as binary until `with_kinds` has seen values."""
        computed = {variable.name for variable in derived}
        free = [name for name in columns if name not in computed]
        covariates = set(self["covariates"] if "covariates" in self.columns else free)
        usable = (covariates - {*self["censoring"], *self["outcome"]}) | set(self["treatment"])
        with located(self.document.place("roles")):
            groups = self._groups(free) if self["treatment"] or self["censoring"] or self["outcome"][1:] else []
        start = first_index(self["treatment"]) if len(self["treatment"]) == len(groups) else 1
        steps = []
        for time, group in enumerate(groups, start):
            history = tuple(free[: free.index(next(iter(group.values())))])
            past = tuple(name for name in history if name in usable)
            steps.append(
                Step(time, group.get("treatment"), 2, group.get("censoring"), group.get("outcome"), history, past)
            )
        return Layout(tuple(columns), tuple(derived), tuple(steps), len(self["outcome"]) > 1, True)

    def _groups(self, columns: list[str]) -> list[dict[str, str]]:
        """Cut the role columns into times: a new one starts whenever treatment, censoring, outcome starts again."""
        role_of = {name: role for role in TIMED for name in self[role]}
        for role in TIMED:
            if self[role] != [name for name in columns if role_of.get(name) == role]:
                raise InputError(f"the {role} columns must be listed in time order")
        groups: list[dict[str, str]] = []
        for name in (name for name in columns if name in role_of):
            if not groups or TIMED.index(role_of[name]) <= TIMED.index(list(groups[-1])[-1]):
                groups.append({})
            groups[-1][role_of[name]] = name
        enforce("times", len(groups))
        if "outcome" not in groups[-1]:
            raise InputError(f"'{next(iter(groups[-1].values()))}' comes after the outcome, which must be last in time")
        if len(groups) > max(len(self[role]) for role in TIMED):
            order = ", ".join(name for group in groups[:4] for name in group.values())
            raise InputError(f"at each time the order must be treatment, censoring, outcome, but it is {order}")
        return groups

    def with_kinds(
        self, layout: Layout, values: Mapping[str, Array], levels: Mapping[str, int | None], problems: Problems
    ) -> Layout:
        """Read the kind of each treatment and of the outcome off example values.

        `levels` holds what the process says outright, where values could miss a rare level: a count of levels,
        CONTINUOUS, or None for an unbounded count.
        """

        def binary(name: str) -> bool:
            return levels[name] == 2 if name in levels else bool(np.isin(_seen(values[name]), (0, 1)).all())

        for role, columns in (("censoring", layout.censoring), ("outcome", layout.events)):
            for name in (name for name in columns if not binary(name)):
                meaning = "1 for censored" if role == "censoring" else "since several outcomes are event indicators"
                problems.add(self.document.place("roles", role), f"'{name}' must be 0 or 1, {meaning}")
        steps = list(layout.steps)
        for index, step in enumerate(steps):
            if treatment := step.treatment:
                with problems.at(self.document.place("roles", "treatment")):
                    steps[index] = replace(step, levels=_treatment_levels(treatment, values[treatment], levels))
        return replace(layout, steps=tuple(steps), binary_outcome=all(map(binary, self["outcome"])))


def first_number(columns: Sequence[str]) -> int | None:
    """Where the numbering starts, if the columns are numbered one by one."""
    numbers = [int(match[0]) for name in columns if (match := re.search(r"[0-9]{1,9}$", name))]
    return numbers[0] if numbers and numbers == [numbers[0] + index for index in range(len(columns))] else None


def first_index(columns: Sequence[str]) -> int:
    """0 for columns numbered 0, 1, 2, ..., so that time counts as they do; else 1."""
    return 0 if first_number(columns) == 0 else 1


def _seen(values: Array) -> Array:
    return np.unique(values[~np.isnan(values)])


def _treatment_levels(name: str, values: Array, declared: Mapping[str, int | None]) -> int:
    seen = _seen(values)
    whole = np.array_equal(seen, np.rint(seen))
    if name in declared:
        levels = declared[name]
    elif not whole and len(seen) > min(LIMITS["levels of a treatment"], np.isfinite(values).sum() / 2):
        levels = CONTINUOUS
    else:
        levels = max(len(seen), 2) if np.isin(seen, np.arange(max(len(seen), 2))).all() else None
    if levels is None:
        listed = ", ".join(f"{value:g}" for value in seen[:6]) + ", ..." * (len(seen) > 6)
        raise InputError(
            f"the treatment '{name}' must be binary (0 and 1), categorical (0, 1, 2, ... with a last level) or "
            f"continuous, but it takes the values {listed}"
        )
    enforce("levels of a treatment", levels)
    return levels
