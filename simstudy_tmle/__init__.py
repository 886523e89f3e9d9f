"""Simulation studies of causal estimators. Names are imported on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simstudy_tmle.core.errors import InputError, RunError, SimstudyError, StudyError
from simstudy_tmle.version import __version__

if TYPE_CHECKING:
    from simstudy_tmle.api import estimate, replay, run, run_share, sample, sample_size
    from simstudy_tmle.core.plugin_files import load_plugin
    from simstudy_tmle.core.plugins import distribution, estimator, learner
    from simstudy_tmle.diagnostics.functionals import gateaux, leave_one_out
    from simstudy_tmle.model.study import Study
    from simstudy_tmle.reading.loading import load
    from simstudy_tmle.reporting.results import Results, read_results
    from simstudy_tmle.reporting.summary.table import summarize

_HOMES = (
    "core.plugins",
    "core.plugin_files",
    "reading.loading",
    "reporting.summary.table",
    "diagnostics.functionals",
    "api",
)

__all__ = [
    "InputError",
    "Results",
    "RunError",
    "SimstudyError",
    "Study",
    "StudyError",
    "__version__",
    "distribution",
    "estimate",
    "estimator",
    "gateaux",
    "learner",
    "leave_one_out",
    "load",
    "load_plugin",
    "read_results",
    "replay",
    "run",
    "run_share",
    "sample",
    "sample_size",
    "summarize",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
