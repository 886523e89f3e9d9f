"""The functions that users call."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from simstudy_tmle.core import plugins
from simstudy_tmle.reading.loading import StudyLike, load, load_again
from simstudy_tmle.reporting.figures.catalogue import applicable
from simstudy_tmle.reporting.planning.replicates import counts_for
from simstudy_tmle.reporting.planning.sample_size import LARGEST_N, Planner
from simstudy_tmle.reporting.results import Results, read_results
from simstudy_tmle.reporting.summary.replayed import differences
from simstudy_tmle.runner import single
from simstudy_tmle.runner.plan import Shard
from simstudy_tmle.runner.progress import Progress
from simstudy_tmle.runner.run import Finished, PathLike, execute, execute_share

if TYPE_CHECKING:
    import pandas as pd


def run(
    study: StudyLike,
    out: PathLike | None = None,
    jobs: int | None = None,
    *,
    replicates: int | None = None,
    scheduler: str | None = None,
    figures: bool = False,
    progress: bool = True,
    data: Any = None,
) -> Results:
    """Run a study on `jobs` cores (by default all), or on the Dask cluster at `scheduler`.

    With `out`, finished work in that folder is reused, and the rows, the summary and, if asked for, the figures are
    written there. Without it nothing is kept on disk. `data` takes the place of `dgp.data.file`.
    """
    made: list[Results] = []

    def publish(finished: Finished) -> None:
        made.append(results := Results(**vars(finished)))
        results.write_summary()
        drawn = {path.stem for path in results.output_folder().glob("figures/*.png")}  # new rows have removed these
        if figures and (kinds := [kind for kind in applicable(results) if kind not in drawn]):
            results.write_figures(kinds)

    loaded = load(study, None if replicates is None else {"replicates": replicates}, data=data)
    voice = Progress(progress)
    finished = execute(loaded, out, jobs, scheduler, voice, publish, counts_for)
    results = made[0] if made else Results(**vars(finished))
    if progress:
        for warning in results.warnings():
            voice.status(f"WARNING: {warning}")
    return results


def run_share(
    study: StudyLike, shard: str, out: PathLike, jobs: int | None = None, *, scheduler: str | None = None
) -> None:
    """Compute share `"I/K"` of a study into `out`. A plain `run` afterwards gathers the shares."""
    execute_share(load(study), Shard.parse(shard), out, jobs, scheduler, Progress(), counts_for)


def sample(
    study: StudyLike,
    n: float | None = None,
    replicate: int = 1,
    where: Mapping[str, Any] | None = None,
    *,
    data: Any = None,
) -> pd.DataFrame:
    """One replicate's data set, with a `fold` column if the study cross-fits.

    It is that of the first cell that matches `where`, such as `{"variant": "hard"}`. `n` need not be in the grid.
    """
    loaded = load(study, data=data)
    cells = single.select(loaded, where or {})
    if n is not None:
        cells = [cell for cell in cells if cell.n == n] or single.select(load(loaded, {"grid.n": n}), where or {})
    return single.sample_frame(cells[0], replicate)


def estimate(frame: pd.DataFrame, **keys: Any) -> pd.DataFrame:
    """Analyse a data frame by the same code as a study. Over several times, its columns are in time order.

    The keys are a study file's: `roles`, `regimes`, `estimands`, `analysis`, `scenarios`, `estimators` and `seed`.
    Returns one row for each estimator and estimand.
    """
    return single.estimate_rows(frame, {key: value for key, value in keys.items() if value is not None})


def replay(
    results: Results | PathLike, replicate: int, where: Mapping[str, Any] | None = None, *, data: Any = None
) -> pd.DataFrame:
    """Compute one replicate's rows again in this process. What a learner or plugin raises is not caught.

    `data` is the study's data file or data frame, if it has one. It warns if a row is not the stored one.
    """
    if not isinstance(results, Results):
        results = read_results(results)
    plugins.require(results.manifest.get("plugins", ()))
    rows = single.replay_rows(load_again(results.study_text, results.manifest, data), replicate, where or {})
    if changed := differences(results, rows):
        cause = "code or versions have changed, or a plugin has random numbers that no seed reaches"
        warnings.warn("\n  ".join([f"the replay differs from the stored rows; {cause}:", *changed[:10]]), stacklevel=2)
    return rows


def sample_size(
    study: StudyLike,
    target: float = 0.8,
    *,
    where: Mapping[str, Any] | None = None,
    replicates: int | None = None,
    max_n: int = LARGEST_N,
    jobs: int | None = None,
    progress: bool = True,
    data: Any = None,
) -> pd.DataFrame:
    """The n at which each estimator reaches a power, in each setting of the study's other grid keys and scenarios.

    Returns `n`, its 95% Monte Carlo interval from `n_lower` to `n_upper`, and a `note`. Where no n up to `max_n` will
    do, they are empty and the note says why. `replicates` is the size of the last trial; by default 1,000 to 6,000.
    """
    return Planner(load(study, data=data), target, replicates, max_n, jobs, Progress(progress)).table(where or {})
