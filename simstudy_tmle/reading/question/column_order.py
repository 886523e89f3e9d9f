"""The time order of a data frame's columns. With one treatment and one outcome, the roles and the question give it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.language.nodes import Call, names, walk
from simstudy_tmle.language.parser import parse
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.file.document import mentions
from simstudy_tmle.reading.question.roles import BEFORE_TREATMENT, TIMED, Roles


def in_time_order(columns: Sequence[str], roles: Roles, spec: schema.QuestionSpec) -> list[str]:
    """A column is a baseline covariate, unless the question treats it as later than the treatment.

    That is as a response of `of=`, or as a term of the censoring model that the propensity model is written without.
    A response of several columns, such as a change from baseline, leaves those left of the treatment where they are.
    """
    if len(roles["outcome"]) != 1 or any(len(roles[role]) > 1 for role in TIMED):
        return list(columns)
    # A column called fold, as `sample` writes it, is no covariate.
    aside = [
        name for name in columns if name == "fold" and not any(name in listed for listed in roles.columns.values())
    ]
    columns = [name for name in columns if name not in aside]
    timed = [name for role in TIMED for name in roles[role]]
    entry = [name for role in BEFORE_TREATMENT for name in roles[role]]
    others = [name for name in columns if name not in (*timed, *entry)]
    to_the_right = [name for name in others if columns.index(name) > columns.index(timed[0])]
    responses = {name for each in _responses(spec) for name in each if len(each) == 1 or name in to_the_right}
    censoring, propensity = _written(spec, "censoring"), _written(spec, "propensity")
    responses -= {name for name in responses if name in roles["covariates"] or mentions(propensity, name)}

    def informs_censoring_alone(name: str) -> bool:
        if not (roles["treatment"] and roles["censoring"] and columns.index(name) < columns.index(timed[1])):
            return False
        return bool(mentions(censoring, name)) and not mentions(propensity, name)

    between = [name for name in to_the_right if informs_censoring_alone(name)]
    later = [name for name in others if name in responses and name not in between]
    baseline = [name for name in others if name not in (*between, *later)]
    return [*baseline, *entry, *roles["treatment"], *between, *roles["censoring"], *later, *roles["outcome"], *aside]


def _written(spec: schema.QuestionSpec, role: str) -> list[object]:
    layers = (spec.analysis, *spec.scenarios.values(), *spec.estimators.values())
    return [layer.model_dump(exclude_unset=True, warnings=False).get(role) for layer in layers]


def _responses(spec: schema.QuestionSpec) -> Iterator[set[str]]:
    for estimand in spec.estimands.values():
        try:
            calls = [part for part in walk(parse(estimand.value)) if isinstance(part, Call)]
        except InputError:  # it is reported where the estimands are read
            continue
        for call in calls:
            for keyword, value in zip(reversed(call.keywords), reversed(call.args), strict=False):
                if keyword.lower() == "of":
                    yield names(value)
