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
    """Run a study, and return its `Results`.

    Args:
        study: as in `load`.
        out: the results folder. Finished work in it is reused. Without it, nothing is kept on disk.
        jobs: the number of processes; by default one for each core.
        replicates: a number that overrides the study's own.
        scheduler: the address of a Dask cluster to run on.
        figures: whether to draw the figures into `out`.
        progress: whether to show progress and notices on standard error.
        data: a path or a data frame that takes the place of `dgp.data.file`.

    Example:
        >>> results = st.run("vanishing_term", out="results/first", jobs=1, replicates=5)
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
    """Compute one share of a study's replicates. A plain `run` into the same folder afterwards gathers the shares.

    Args:
        study: as in `load`.
        shard: `"I/K"`, for share I of K.
        out: the results folder.
        jobs: as in `run`.
        scheduler: as in `run`.

    Example:
        >>> st.run_share(st.load("vanishing_term", {"replicates": 4}), "1/2", "results/shared", jobs=1)
    """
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

    Args:
        study: as in `load`.
        n: the sample size, which need not be in the grid; by default the grid's first.
        replicate: the replicate's number, from 1.
        where: values of grid keys, such as `{"variant": "hard"}`. The first cell that matches is drawn.
        data: a path or a data frame that takes the place of `dgp.data.file`.

    Example:
        >>> frame = st.sample("vanishing_term", n=500)
    """
    loaded = load(study, data=data)
    cells = single.select(loaded, where or {})
    if n is not None:
        cells = [cell for cell in cells if cell.n == n] or single.select(load(loaded, {"grid.n": n}), where or {})
    return single.sample_frame(cells[0], replicate)


def estimate(frame: pd.DataFrame, **keys: Any) -> pd.DataFrame:
    """Analyse a data frame by the same code as a study. It returns one row for each estimator and estimand.

    Args:
        frame: the data. Over several times, its columns are in time order.
        keys: a study file's `roles`, `regimes`, `estimands`, `analysis`, `scenarios`, `estimators` and `seed`.

    Example:
        >>> frame = st.sample("vanishing_term", n=500)
        >>> roles = {"treatment": "a", "outcome": "y", "covariates": ["x1", "x2"]}
        >>> estimates = st.estimate(frame, roles=roles, estimands=["ate", "att"], estimators=["aipw", "matching"])
    """
    return single.estimate_rows(frame, {key: value for key, value in keys.items() if value is not None})


def replay(
    results: Results | PathLike, replicate: int, where: Mapping[str, Any] | None = None, *, data: Any = None
) -> pd.DataFrame:
    """Compute one replicate's rows again in this process, and return them.

    What a learner or plugin raises is not caught, so a debugger can stop there.
    It warns if a row is not the stored one.

    Args:
        results: `Results`, or the path of a results folder.
        replicate: the replicate's number, from 1.
        where: the values to keep, by key.
        data: the study's data file or data frame, if it has one.

    Example:
        >>> rows = st.replay(results, 3, where={"n": 100, "scenario": "Q_wrong"})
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

    It returns a data frame with `n`, its 95% Monte Carlo interval from `n_lower` to `n_upper`, and a `note`.
    Where no n will do, they are empty and the note says why.

    Args:
        study: as in `load`.
        target: the power to reach.
        where: the values to keep, by key.
        replicates: the size of the search's last trial; by default 1,000 to 6,000.
        max_n: the largest n to try.
        jobs: as in `run`.
        progress: as in `run`.
        data: a path or a data frame that takes the place of `dgp.data.file`.

    Example:
        >>> study = st.load("vanishing_term", {"dgp.parameters.tau": 0.5, "estimators": "aipw"})
        >>> sizes = st.sample_size(study, 0.9, where={"scenario": "both_correct"}, replicates=200, jobs=1)
    """
    return Planner(load(study, data=data), target, replicates, max_n, jobs, Progress(progress)).table(where or {})
