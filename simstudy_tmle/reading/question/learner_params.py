"""Checking a learner's parameters, and scikit-learn estimators by name."""

from __future__ import annotations

import importlib
import inspect
import re
from typing import Any

from pydantic import ValidationError

from simstudy_tmle.core.errors import InputError, shorten, unknown
from simstudy_tmle.learners.registry import LEARNERS


def learner_names() -> list[str]:
    return list(LEARNERS)


def checked_params(learner: str, params: dict[str, Any]) -> dict[str, Any]:
    """The learner's parameters, with defaults."""
    kind = LEARNERS[learner].params
    assert kind
    try:
        return kind.model_validate(params).model_dump()
    except ValidationError as failure:
        error = failure.errors()[0]
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        raise InputError(f"for {learner}: {unknown('parameter', name, kind.model_fields)}")
    hint = "; an expression starts with =" if "parsing" in error["type"] else ""
    raise InputError(f"{name} cannot be {shorten(repr(params[name]))}: {error['msg'].lower()}{hint}")


def require_library(name: str) -> None:
    """Refuse a learner whose library does not load, before any row can fail for it."""
    if module := LEARNERS[name].module:
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            remedy = f"pip install {LEARNERS[name].library or module}"
            if "omp" in str(error):
                remedy = "install OpenMP: `brew install libomp` on macOS, `apt install libgomp1` on Debian or Ubuntu"
            cause = shorten(str(error), 200)
            raise InputError(f"the learner {name} needs {module}, which does not load ({cause}); {remedy}") from None


def sklearn_estimator(learner: Any, params: dict[str, Any]) -> Any:
    """An unfitted estimator, from an object or from a public class of scikit-learn: nothing else is ever imported."""
    from sklearn.base import clone, is_classifier, is_regressor

    if inspect.isclass(learner):
        raise InputError(f"{learner.__name__} is a class; give an estimator, by writing {learner.__name__}()")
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
