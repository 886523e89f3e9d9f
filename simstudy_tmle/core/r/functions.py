"""The functions of an R file as plugins: `function(data, setup)` is an estimator, and `function(x, y)` a learner."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy_tmle.core import plugins
from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.r.script import Request, Returned, RFunction, Script
from simstudy_tmle.core.r.session import RError

if TYPE_CHECKING:
    import pandas as pd

GIVEN_TO_LEARNERS = ("seed", "probability", "weights")


def load_r(path: Path) -> None:
    try:
        script, found = Script.load(path)
    except UnicodeError:
        raise InputError(f"the plugin {path} is not UTF-8; save it in that encoding") from None
    except (RError, OSError, ImportError, MemoryError) as error:
        raise InputError(f"the plugin {path} cannot be loaded: {error}") from None
    files = tuple((name, "\n".join(lines).rstrip("\n") + "\n") for name, lines in script.files.items())
    reads_estimand = any("estimand" in line for line in found["code"] or ())
    made: dict[tuple[str, str], plugins.Plugin] = {}
    for name, arguments in found["arguments"].items():
        function: Callable[..., Any]
        options: tuple[tuple[str, Any], ...]
        if arguments[:2] == ["data", "setup"]:
            kinds = found["estimands"][name]
            options = ("estimands", tuple(kinds) if kinds else None), ("reads_estimand", reads_estimand)
            kind, function = "estimator", REstimator(script, name)
        elif arguments[:2] == ["x", "y"]:
            kind, function, options = "learner", RLearner(script, name, arguments), ()
        else:
            continue
        if (kind, name.lower()) in made:
            raise InputError(f"two functions in {path} are called '{name.lower()}' but for their case; rename one")
        made[kind, name.lower()] = plugins.Plugin(name.lower(), function, options, f"{script.digest} {name}", files)
    if not made:
        forms = "an estimator is `name <- function(data, setup)`, and a learner `name <- function(x, y)`"
        raise InputError(f"the plugin {path} has no estimator or learner: {forms}")
    for (kind, name), plugin in made.items():
        plugins.registered(kind)[name] = plugin


class REstimator(RFunction):
    def __call__(self, data: pd.DataFrame, fits: Any, /, **params: Any) -> Any:
        setup = fits.roles | {
            "roles": fits.roles,
            "formulas": fits.formulas,
            "folds": np.ones(fits.n) if fits.fold is None else fits.fold + 1,
            "params": params,
        }
        setup |= {name: getattr(fits, name) for name in ("estimand", "regimes", "scenario", "n", "parameters", "level")}
        answer = self.call(_frame(data), True, [setup])
        if list(answer) == ["value"] and isinstance(answer["value"], np.ndarray):  # an estimate, or c(estimate, se)
            return answer["value"][0] if len(answer["value"]) == 1 else list(answer["value"])
        return {name: _entry(value) for name, value in answer.items()}


def _entry(value: Any) -> Any:
    if isinstance(value, Returned):
        return lambda data, arm: value.numbers(_frame(data), True, {"": arm})
    return value


class RLearner(RFunction):
    def __init__(self, script: Script, name: str, arguments: list[str]) -> None:
        super().__init__(script, name)
        wanted = [each for each in GIVEN_TO_LEARNERS if each in arguments]
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in wanted]
        )

    def __call__(self, x: Array, y: Array, /, **params: Any) -> Callable[[Array], Array]:
        if "seed" in params:
            params["seed"] %= 2**31  # R's integers end there
        predictor = self.call(_matrix(x), False, {"y": y, **params}).get("value")
        if not isinstance(predictor, Returned):
            raise TypeError("it must return a function of new features")
        return partial(_predict, predictor)


def _predict(predictor: Returned, x: Array) -> Array:
    return predictor.numbers(_matrix(x), False)


def _matrix(x: Array) -> Request:
    return {"values": x, "rows": len(x), "names": [f"x{index + 1}" for index in range(x.shape[1])]}


def _frame(data: pd.DataFrame) -> Request:
    """A factor travels as its codes and its levels."""
    factors = [name for name, kind in zip(data.columns, data.dtypes, strict=True) if kind == "category"]
    levels = {name: list(data[name].cat.categories) for name in factors}
    if factors:
        data = data.assign(**{name: data[name].cat.codes for name in factors})
    return {"values": data.to_numpy(float), "rows": len(data), "names": list(data.columns), "levels": levels}
