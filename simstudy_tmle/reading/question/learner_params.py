"""The built-in learners' parameters, and scikit-learn estimators by name."""

from __future__ import annotations

import importlib
import inspect
import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from simstudy_tmle.core import plugins
from simstudy_tmle.core.errors import InputError, shorten, unknown
from simstudy_tmle.core.settings import Flag, Lower, Section

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[float, Field(gt=0, le=1)]
Folds = Annotated[int, Field(ge=2, le=100)]
CountOrShare = Annotated[int, Field(ge=1, strict=True)] | Share
Link = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"]

LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog", "log", "identity"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "log", "identity"),
}


class Glm(Section):
    family: Annotated[Literal["gaussian", "binomial", "poisson", "gamma"] | None, Lower] = None
    link: Annotated[Link | None, Lower] = None


class Penalised(Section):
    alpha: Positive | None = None
    cv: Folds = 5


class Gam(Section):
    df: Annotated[int, Field(ge=2, le=50)] = 8


class Kernel(Section):
    bandwidth: Positive | list[Positive] | None = None
    additive: Flag = False


class Trees(Section):
    n_estimators: Count = 100
    max_depth: Count | None = None
    max_leaf_nodes: Annotated[int, Field(ge=2, le=131_072)] | None = None
    min_samples_leaf: CountOrShare = 5
    min_samples_split: CountOrShare = 2
    max_features: CountOrShare | Literal["sqrt", "log2"] | None = None
    max_bins: Annotated[int, Field(ge=2, le=1024)] = 255
    random_state: int | None = None
    n_jobs: int | None = None


class Forest(Trees):
    max_samples: CountOrShare | None = None
    bootstrap: Flag = True


class Boosting(Trees):
    max_depth: Count | None = 3
    max_iter: Count | None = None
    learning_rate: Positive = 0.1
    subsample: Share = 1.0
    l2_regularization: Annotated[float, Field(ge=0)] = 0.0


class SuperLearner(Section):
    cv: Folds = 5


BUILT_IN: dict[str, type[Section]] = {
    "glm": Glm,
    "lasso": Penalised,
    "ridge": Penalised,
    "gam": Gam,
    "kernel": Kernel,
    "forest": Forest,
    "boosting": Boosting,
    "super_learner": SuperLearner,
}


def learner_names() -> list[str]:
    return [*BUILT_IN, *plugins.registered("learner", [*BUILT_IN, "oracle", "known"])]


def checked_params(learner: str, params: dict[str, Any]) -> dict[str, Any]:
    """The learner's parameters, with defaults."""
    kind = BUILT_IN[learner]
    try:
        return kind.model_validate(params).model_dump()
    except ValidationError as failure:
        error = failure.errors()[0]
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        raise InputError(f"for {learner}: {unknown('parameter', name, kind.model_fields)}")
    hint = "; an expression starts with =" if "parsing" in error["type"] else ""
    raise InputError(f"{name} cannot be {shorten(repr(params[name]))}: {error['msg'].lower()}{hint}")


def glm_params(params: dict[str, Any], probability: bool) -> dict[str, Any]:
    """The family follows the link or else the response, and the link is the family's canonical one."""
    link = params["link"]
    family = params["family"] or ("binomial" if probability or link in ("logit", "probit", "cloglog") else "gaussian")
    if link and link not in LINKS[family]:
        raise InputError(f"the {family} family takes the links {', '.join(LINKS[family])}, not {link}")
    return {"family": family, "link": link or LINKS[family][0]}


def sklearn_estimator(learner: Any, params: dict[str, Any]) -> Any:
    """An unfitted estimator, from an object or from a public class of scikit-learn: nothing else is ever imported."""
    from sklearn.base import clone, is_classifier, is_regressor

    kind = _sklearn_class(learner) if isinstance(learner, str) else None
    accepted = inspect.signature(kind).parameters if kind else learner.get_params()
    if strangers := [name for name in params if name not in accepted]:
        raise InputError(f"for {shorten(str(learner))}: {unknown('parameter', strangers[0], accepted)}")
    try:
        estimator = kind(**params) if kind else clone(learner).set_params(**params)
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
        predicts = is_regressor(estimator) or is_classifier(estimator)
    except (TypeError, ValueError, AttributeError, IndexError) as error:  # a wrapper looks inside its parameters
        raise InputError(shorten(f"for {learner}: {error}", 400)) from None
    if not predicts:
        raise InputError(f"{type(estimator).__name__} is neither a regressor nor a classifier")
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError(f"{type(estimator).__name__} gives no probabilities with these parameters")
    return estimator


def _sklearn_class(name: str) -> type:
    import sklearn
    from sklearn.base import BaseEstimator

    match = re.fullmatch(r"sklearn\.([a-z_]+)\.([A-Za-z]\w*)", name)
    modules = [module for module in sklearn.__all__ if module not in ("externals", "experimental")]
    if not match or match[1] not in modules or inspect.isfunction(vars(sklearn).get(match[1])):
        raise InputError(f"'{shorten(name)}' is not a scikit-learn estimator, such as sklearn.linear_model.LassoCV")
    members = vars(importlib.import_module(f"sklearn.{match[1]}"))
    classes = {key: kind for key, kind in members.items() if inspect.isclass(kind) and issubclass(kind, BaseEstimator)}
    if match[2] not in classes:
        raise InputError(unknown("learner", name, [f"sklearn.{match[1]}.{key}" for key in classes]))
    return classes[match[2]]
