"""Running a study: compute what is missing, then gather the rows."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from simstudy_tmle.core.errors import InputError, RunError
from simstudy_tmle.core.plugins import Plugin
from simstudy_tmle.diagnostics.reference import obstacle_of, references_of
from simstudy_tmle.model.study import Cell, Study
from simstudy_tmle.runner.dispatch import Dispatcher
from simstudy_tmle.runner.plan import BlockTask, Shard, missing_work
from simstudy_tmle.runner.progress import Progress, duration
from simstudy_tmle.runner.store.fingerprints import series_fingerprint, study_fingerprint
from simstudy_tmle.runner.store.folder import Folder
from simstudy_tmle.runner.store.gather import gather
from simstudy_tmle.runner.store.in_force import ANALYSIS, in_force
from simstudy_tmle.runner.store.manifest import Manifest, new_manifest, versions
from simstudy_tmle.runner.store.parts import DamagedPart, Parts

PathLike = str | os.PathLike[str]

# From a study with `until` and the rows of its pilot, each cell's number of replicates and any notices.
Sizer = Callable[[Study, pa.Table], tuple[tuple[int, ...], list[str]]]


@dataclass(frozen=True)
class Finished:
    """The rows are in `folder`, or with no folder in `table`."""

    manifest: Manifest
    study_text: str
    folder: Path | None
    table: pa.Table | None


def execute(
    study: Study,
    out: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    publish: Callable[[Finished], None] = lambda _: None,
    sizer: Sizer | None = None,
) -> Finished:
    """`publish` writes what is made from the rows, while no other run can change the folder."""
    with _disk_errors(out):
        run = _Run(study, out, jobs, scheduler, progress)
        run.set_counts(sizer)
        share_counts = run.folder.share_counts() if run.folder else ()
        for count in share_counts:
            if missing := run.missing_shares(count):
                run.progress.notice(f"{missing}, so this run computes what is left")
        for _ in range(100):
            run.compute(Shard(), "the run was stopped or is still going; the same command goes on with it")
            try:
                return run.finish(publish)
            except DamagedPart:
                continue
    raise RunError(f"parts in {out} keep turning out damaged; check the disk")


def execute_share(
    study: Study,
    shard: Shard,
    out: PathLike,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    sizer: Sizer | None = None,
) -> None:
    with _disk_errors(out):
        run = _Run(study, out, jobs, scheduler, progress)
        assert run.folder
        run.set_counts(sizer)
        run.compute(shard, f"it is being run in {shard.count} shares; a run without --shard gathers them")
        run.folder.note_shares(shard.count)
        missing = run.missing_shares(shard.count)
        then = f"{missing} here" if missing else "all shares are here"
        run.progress.notice(f"share {shard.index} of {shard.count} is done; {then}; a run without --shard gathers them")
        if not run.folder.current(study_fingerprint(run.study)):
            run.folder.mark_unfinished(study, f"{then}; a run without --shard gathers them")


@contextmanager
def _disk_errors(out: PathLike | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RunError(
                f"cannot write to {out}: {error.strerror}; make room, and the same command goes on"
            ) from error
        raise


def _job_count(jobs: int | None) -> int:
    if jobs is None or jobs == -1:
        from joblib import cpu_count

        return int(cpu_count())
    if not isinstance(jobs, int) or not 1 <= jobs <= 1024:
        raise InputError(f"jobs must be a whole number from 1 to 1024, not {jobs}")
    return jobs


def _lacking(cell: Cell, work: Sequence[BlockTask]) -> Cell:
    """The cell with only the analyses that have rows to compute."""
    return replace(cell, analyses=tuple({each: None for task in work if task.cell is cell for each in task.analyses}))


class _Run:
    def __init__(
        self, study: Study, out: PathLike | None, jobs: int | None, scheduler: str | None, progress: Progress | None
    ) -> None:
        self.study, self.jobs, self.scheduler, self.progress = (
            study,
            _job_count(jobs),
            scheduler,
            progress or Progress(False),
        )
        self.folder = None if out is None else Folder(Path(out).expanduser())
        self.parts = Parts(self.folder.parts if self.folder else None, self.progress.notice)
        self.started, self.timings = time.perf_counter(), {"truths": 0.0, "replicates": 0.0}
        self.notices = list(study.notices)

    def set_counts(self, sizer: Sizer | None) -> None:
        """Run the pilot of a study that asks for a precision. Every share runs it whole, and gets the same counts."""
        study = self.study
        if not study.until:
            return
        assert sizer
        self.study = replace(study, replicates=study.until.pilot)
        self.progress.status(f"{study.name}: a pilot of {study.until.pilot:,} replicates sets each cell's number")
        for _ in range(100):
            self.compute(Shard(), "its pilot was stopped or is still going; the same command goes on with it")
            with suppress(DamagedPart):
                counts, notices = sizer(study, pa.concat_tables(gather(self.study, self.parts)))
                self.study, self.notices = replace(study, replicates=max(counts), counts=counts), self.notices + notices
                return
        raise RunError("the parts of the pilot keep turning out damaged; check the disk")

    def missing_shares(self, count: int) -> str:
        counts = {id(cell): total for cell, total in self.study.sized_cells}
        gaps = {(task.replicates, counts[id(task.cell)]) for task in missing_work(self.study, self.parts, Shard())}

        def is_missing(shard: Shard) -> bool:
            owned = ((gap, shard.replicates(total)) for gap, total in gaps)
            return any(max(gap.start, own.start) < min(gap.stop, own.stop) for gap, own in owned)

        missing = [str(index) for index in range(1, count + 1) if is_missing(Shard(index, count))]
        listed = ", ".join(missing[:30]) + ", ..." * (len(missing) > 30)
        if not missing:
            return ""
        return f"shares {listed} of {count} are missing" if missing[1:] else f"share {listed} of {count} is missing"

    def compute(self, shard: Shard, unfinished: str) -> None:
        study = self.study
        work, start = missing_work(study, self.parts, shard), time.perf_counter()
        cells = {id(task.cell): task.cell for task in work}
        with self.progress.showing(f"{study.name}: setting up, which derives the true values"):
            references = dict(zip(cells, references_of(_lacking(cell, work) for cell in cells.values()), strict=True))
            decomposed = (cell for cell in study.cells if cell.decomposition)
            obstacles = [obstacle_of(cell, each) for cell in decomposed for each in cell.estimands if each.parts]
        for estimand, truth in (pair for reference in references.values() for pair in reference.items()):
            if truth.bound.note:
                self.notices.append(f"'{estimand.label}' has no efficiency bound: {truth.bound.note}")
        self.notices = list(
            dict.fromkeys([*self.notices, *(f"the error terms are empty: {why}" for why in obstacles if why)])
        )
        for notice in self.notices:
            self.progress.notice(notice)
        self.timings["truths"] += (begun := time.perf_counter()) - start
        total = sum(len(cell.analyses) * len(shard.replicates(count)) for cell, count in study.sized_cells)
        new = sum(task.rows for task in work)
        self.progress.status(f"{study.name}: {total:,} rows; {total - new:,} reused, {new:,} to compute")
        if work:
            if self.folder:
                self.folder.mark_unfinished(study, unfinished)
            Dispatcher(work, references, self.parts, self.progress).run(self.jobs, self.scheduler)
            self.timings["replicates"] += time.perf_counter() - begun
            self.progress.status(f"computed in {duration(time.perf_counter() - start)}")

    def finish(self, publish: Callable[[Finished], None]) -> Finished:
        study, folder = self.study, self.folder
        if folder is None:
            table = pa.concat_tables(gather(study, self.parts))
            return Finished(self._manifest(), study.text, None, table)
        with folder.lock:
            if earlier := folder.current(study_fingerprint(study)):
                kept = {key: earlier[key] for key in ("versions", "timings", "rows_sha256") if key in earlier}
            else:
                kept = {"rows_sha256": folder.replace_rows(study, gather(study, self.parts))}
            finished = Finished(self._manifest() | kept, study.text, folder.path, None)
            folder.finish(study, finished.manifest)
            folder.forget_shares()
            publish(finished)
        return finished

    def _manifest(self) -> Manifest:
        study = self.study
        pairs = [(cell, analysis) for cell in study.cells for analysis in cell.analyses]
        records, numbers = in_force(pairs)
        return new_manifest(
            status="finished",
            name=study.name,
            title=study.title,
            labels=study.labels,
            seed=study.seed,
            replicates=study.replicates,
            grid_keys=study.grid_keys,
            fingerprint=study_fingerprint(study),
            series=[
                {
                    **cell.keys,
                    "scenario": each.scenario,
                    "estimator": each.estimator,
                    "estimand": each.estimand.label,
                    "fingerprint": series_fingerprint(cell, each),
                    ANALYSIS: number,
                }
                for (cell, each), number in zip(pairs, numbers, strict=True)
            ],
            analyses=records,
            **_of_process(study),
            versions=versions(),
            timings={
                name: round(value, 3)
                for name, value in (self.timings | {"total": time.perf_counter() - self.started}).items()
            },
            notices=self.notices,
            **_of_plugins([plugin for cell, each in pairs for plugin in (*each.plugins, *cell.process.plugins)]),
        )


def _of_plugins(plugins: list[Plugin]) -> Manifest:
    entries: Manifest = {"plugins": sorted({plugin.name for plugin in plugins})}
    if files := sorted({file for plugin in plugins for file in plugin.files}):
        entries["plugin_files"] = [{"name": name, "text": text} for name, text in files]
    return entries


def _of_process(study: Study) -> Manifest:
    """The data file and the solved parameters, if there are any. n is left out of a cell where it changes nothing."""
    entries: Manifest = {"data": asdict(study.data_file)} if study.data_file else {}
    for ignored in ("n", ""):
        solved: dict[tuple[Any, ...], set[tuple[Any, ...]]] = {}
        for cell in (cell for cell in study.cells if cell.solved):
            keys = tuple((key, value) for key, value in cell.keys.items() if key != ignored)
            solved.setdefault(keys, set()).add(tuple(cell.solved.items()))
        if all(len(found) == 1 for found in solved.values()):
            break
    if solved:
        entries["solved"] = [{"cell": dict(keys), "parameters": dict(found.pop())} for keys, found in solved.items()]
    return entries
