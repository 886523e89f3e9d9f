"""Cutting the role columns into steps, and what a rule or a model may use at each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.layout import Layout, Step, first_index, first_number

Entry = TypeVar("Entry")
Group = dict[str, str]  # a step's columns by role


def times_of(
    columns: Sequence[str], roles: Mapping[str, list[str]], ignored: Collection[str]
) -> list[tuple[int, Group]]:
    """Each step with its time. `roles` holds the treatments, the censoring and the outcomes, in that order.

    A step starts whenever that order starts again. Covariates between a treatment and its censoring start a further
    step, which has no treatment and keeps the time.
    """
    groups = _groups(columns, roles)
    steps = []
    for time, group in zip(_times(groups, roles), groups, strict=True):
        treatment, censoring = group.get("treatment"), group.get("censoring")
        if (
            treatment
            and censoring
            and set(columns[columns.index(treatment) + 1 : columns.index(censoring)]) - set(ignored)
        ):
            steps.append((time, {"treatment": group.pop("treatment")}))
        steps.append((time, group))
    return steps


def _groups(columns: Sequence[str], roles: Mapping[str, list[str]]) -> list[Group]:
    order, role_of = list(roles), {name: role for role, listed in roles.items() for name in listed}
    for role, listed in roles.items():
        if listed != [name for name in columns if role_of.get(name) == role]:
            raise InputError(f"the {role} columns must be listed in time order")
    groups: list[Group] = []
    for name in (name for name in columns if name in role_of):
        if not groups or order.index(role_of[name]) <= order.index(list(groups[-1])[-1]):
            groups.append({})
        groups[-1][role_of[name]] = name
    enforce("times", max(map(len, roles.values())))
    if "outcome" not in groups[-1]:
        raise InputError(f"'{next(iter(groups[-1].values()))}' comes after the outcome, which must be last in time")
    return groups


def _times(groups: Sequence[Group], roles: Mapping[str, list[str]]) -> list[int]:
    """Where censoring comes before each treatment there are more steps than times, and it has that treatment's time."""
    treatments = roles["treatment"]
    if len(groups) <= max(map(len, roles.values())):
        start = first_index(treatments) if len(treatments) == len(groups) else 1
        return list(range(start, start + len(groups)))
    times, earlier = [], 0
    for group in groups:
        is_before_one = "treatment" in group or "outcome" not in group
        times.append(first_index(treatments) + max(min(earlier + is_before_one, len(treatments)) - 1, 0))
        earlier += "treatment" in group
    return times


def per_time(entries: list[Entry], indices: Sequence[int], layout: Layout) -> list[Entry]:
    """One entry for each of some steps: from one for all, one for each of them, or one for every step or time."""
    times = list(dict.fromkeys(step.time for step in layout.steps))
    if len(entries) == len(layout.steps):
        return [entries[index] for index in indices]
    if len(entries) in (1, len(indices)):
        return entries * (len(indices) // len(entries))
    if len(entries) == len(times):
        return [entries[times.index(layout.steps[index].time)] for index in indices]
    raise InputError(f"expected one entry, or one for each of {len(indices)} time(s), but there are {len(entries)}")


def scope_at(step: Step, known: Collection[str], layout: Layout, scope: Scope) -> Scope:
    """The scope of a rule or a model that may use the columns `known`, and what is derived from them."""
    given, has_times = set(known), layout.steps[0].time != layout.steps[-1].time
    columns = dict.fromkeys(name for name in layout.columns if layout.inputs[name] <= given)
    when = f" at time {step.time}" if has_times else ""
    refused = dict.fromkeys(layout.columns, f"is not yet known{when}: it is, or is computed from, the future")
    if layout.participation:
        refused[layout.participation] = "is participation: the other models are fitted in the trial, where it is 1"
    scope = replace(scope, columns=columns, refused={**scope.refused, **refused})
    if "t" in scope.refused or "t" in scope.constants:  # a name is first the user's
        return scope
    numbered = layout.treatments if len(layout.treatments) == len({each.time for each in layout.steps}) else ()
    if has_times and (first := first_number(numbered) or 0) > 1:
        why = f"counts times from 1, but the treatments are numbered from {first}; number them from 0 or 1"
        return replace(scope, refused={**scope.refused, "t": why})
    return scope.at("t", step.time)
