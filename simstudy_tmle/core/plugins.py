"""Users' own estimators, learners and distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simstudy_tmle.core.digests import digest_of, source_texts
from simstudy_tmle.core.errors import InputError

DEFAULT_ESTIMAND = "ate"  # what an estimator is taken to serve, unless it says
HOW_TO_LOAD = "load your own code with --plugin FILE.py or FILE.R, or in Python with load_plugin"


@dataclass(frozen=True)
class Plugin:
    """`source` digests what the function computes, so that an edit recomputes its rows.

    `files` holds the names and texts of its source files, for an archive.
    """

    name: str
    function: Callable[..., Any] = field(repr=False)
    options: tuple[tuple[str, Any], ...] = ()
    source: str = ""
    files: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)

    def option(self, name: str) -> Any:
        return dict(self.options).get(name)


_REGISTERED: dict[str, dict[str, Plugin]] = {"estimator": {}, "learner": {}, "distribution": {}}


def estimator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    estimands: Sequence[str] = (DEFAULT_ESTIMAND,),
) -> Any:
    """A decorator that makes a function a method, which a study can list under `estimators`.

    Args:
        function: `function(data, fits, **params)` gets one data frame and the scenario's nuisance fits. It returns an
            estimate, `(estimate, se)`, `(estimate, influence)` with one value for each row, or a dict. For a ratio, the
            standard error is on the log scale.
        name: the method's name; by default the function's.
        estimands: the kinds or labels of the estimands that it serves.

    Example:
        >>> @st.estimator
        ... def weighted_difference(data, fits):
        ...     terms = (fits.weights(1) - fits.weights(0)) * data[fits.outcome_name]
        ...     return terms.mean(), terms - terms.mean()
    """
    kinds = (estimands,) if isinstance(estimands, str) else tuple(estimands)
    return _register("estimator", function, name, estimands=kinds)


def learner(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """A decorator that makes a function a learner, which a study can name as a model.

    Args:
        function: `function(x, y, **params)` gets arrays, and returns a function from new features to predicted means.
            It is also given `seed`, `probability` (whether `y` lies in [0, 1] by nature) and `weights`, if it has
            arguments of those names.
        name: the learner's name; by default the function's.

    Example:
        >>> @st.learner
        ... def overall_mean(x, y):
        ...     return lambda new: np.full(len(new), y.mean())
    """
    return _register("learner", function, name)


def distribution(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, mean: str | None = None
) -> Any:
    """A decorator that makes a quantile function a distribution, from which a study can draw.

    Args:
        function: `function(u, arguments...)` must work on NumPy arrays, and return NaN for invalid arguments.
        name: the distribution's name; by default the function's.
        mean: an expression in the arguments, which spares numerical integration.

    Example:
        >>> @st.distribution(mean="shape / (shape - 1)")
        ... def pareto(u, shape):
        ...     return (1 - u) ** (-1 / shape)
    """
    return _register("distribution", function, name, mean=mean)


def _register(kind: str, function: Callable[..., Any] | None, name: str | None, **options: Any) -> Any:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        label = (name or function.__name__).lower()
        _REGISTERED[kind][label] = Plugin(label, function, tuple(options.items()))
        return function

    return decorate if function is None else decorate(function)


def registered(kind: str, built_in: Sequence[str] = ()) -> dict[str, Plugin]:
    if taken := sorted(set(built_in) & set(_REGISTERED[kind])):
        del _REGISTERED[kind][taken[0]]
        raise InputError(f"the plugin {kind} '{taken[0]}' has the name of a built-in one; choose another name")
    return _REGISTERED[kind]


def or_a_plugin(message: str) -> str:
    """The message for an unknown name, which may be that of a plugin that was not loaded."""
    return f"{message} (or {HOW_TO_LOAD})"


def require(names: Sequence[str], hint: str = "") -> None:
    """Refuse to compute a stored study again without the plugins that it was run with."""
    if missing := [name for name in names if not any(name in each for each in _REGISTERED.values())]:
        raise InputError(f"the study was run with your own {', '.join(missing)}; {HOW_TO_LOAD}{hint}")


def pinned(plugin: Plugin) -> Plugin:
    """The plugin with the digest of its code and of the values that it refers to now."""
    if plugin.source:  # one in R is pinned as it is loaded
        return plugin
    return replace(plugin, source=digest_of(plugin.function), files=source_texts(plugin.function, plugin.name))
