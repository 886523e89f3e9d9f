"""Keeping a pool busy, and storing what it returns."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait

from threadpoolctl import threadpool_limits

from simstudy_tmle.core.errors import RunError
from simstudy_tmle.core.memory import return_freed_memory
from simstudy_tmle.diagnostics.reference import Reference
from simstudy_tmle.runner.block import failed_columns
from simstudy_tmle.runner.plan import BlockTask, Queue
from simstudy_tmle.runner.pools import Cluster, Death, Inline, Local, Pool
from simstudy_tmle.runner.progress import Progress
from simstudy_tmle.runner.store.fingerprints import libraries, series_fingerprint
from simstudy_tmle.runner.store.parts import Parts
from simstudy_tmle.runner.work import Outcome

WORTH_WORKERS = 4.0  # seconds of work left; starting them takes between one and two
MANY_SLOW_REPLICATES = 100
MOST_LOST = 3  # replicates that are killed twice, after which the others are unlikely to fare better


class Dispatcher:
    """`references` holds each cell's truth by the cell's `id`."""

    def __init__(
        self, work: list[BlockTask], references: Mapping[int, Reference], parts: Parts, progress: Progress
    ) -> None:
        self.queue, self.references, self.parts, self.progress = Queue(deque(work)), references, parts, progress
        self.running: dict[Future[Outcome], BlockTask] = {}
        self.lost: list[BlockTask] = []
        self.reported: set[tuple[str, str]] = set()

    def run(self, jobs: int, scheduler: str | None) -> None:
        pool = self._first_pool(jobs, scheduler)
        rows = sum(task.rows for task in self.queue.work)
        try:
            with self.progress.showing("", rows), threadpool_limits(1):
                while (self.queue or self.running) and len(self.lost) < MOST_LOST:
                    if isinstance(pool, Inline) and jobs > 1 and self.queue.seconds_left() > WORTH_WORKERS:
                        pool = Local(jobs)
                    self._turn(pool)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"The work in hand was {self.progress.doing}.")
            raise
        finally:
            pool.close()
            return_freed_memory()
        if self.lost:
            raise RunError(
                f"a worker process was killed twice on {self.lost[0].label}, most likely for lack of memory. Finished "
                "work is kept: with fewer jobs or more memory, the same command goes on"
            )

    def _first_pool(self, jobs: int, scheduler: str | None) -> Pool:
        work = self.queue.work
        analyses = {analysis for task in work for analysis in task.analyses}
        if scheduler:
            needed = {name: release for analysis in analyses for name, release in libraries(analysis).items()}
            return Cluster(scheduler, needed, self.progress.notice)
        may_crash = any(analysis.plugins for analysis in analyses)
        is_long = sum(len(task.replicates) for task in work if not task.is_batched) >= MANY_SLOW_REPLICATES
        return Local(jobs) if jobs > 1 and (may_crash or is_long) else Inline()

    def _turn(self, pool: Pool) -> None:
        workers = pool.capacity()
        while self.queue and len(self.running) < workers:
            task = self.queue.next(workers)
            self.progress.doing = next(iter(self.running.values()), task).label  # the one that has run longest
            self.running[pool.submit(task, self.references[id(task.cell)])] = task
        for future in wait(self.running, timeout=1, return_when=FIRST_COMPLETED).done:
            task = self.running.pop(future)
            self.progress.doing = next(iter(self.running.values()), task).label
            if isinstance(outcome := pool.collect(future), Outcome):
                self.queue.record(task, outcome.seconds)
            elif retries := task.after_death():
                self.progress.notice("a worker process died; its replicates are tried again")
                self.queue.retries.extend(retries)
                continue
            elif outcome is Death.KILLED:
                self.lost.append(task)
                continue
            else:
                outcome = self._crashed(task)
            self._store(task, outcome)
            self.progress.advance(task.rows, self.queue.seconds_left() / workers)

    def _crashed(self, task: BlockTask) -> Outcome:
        message = "the worker process crashed and died twice on this replicate"
        return Outcome.of(
            [failed_columns(task.cell, self.references[id(task.cell)], task.analyses[0], task.replicates, message)]
        )

    def _store(self, task: BlockTask, outcome: Outcome) -> None:
        for analysis, part, failure in zip(task.analyses, outcome.parts, outcome.failures, strict=True):
            self.parts.add(series_fingerprint(task.cell, analysis), task.replicates, part)
            if failure and (labels := (analysis.scenario, analysis.estimator)) not in self.reported:
                self.reported.add(labels)
                self.progress.notice(f"scenario '{labels[0]}', estimator '{labels[1]}', {task.cell.label}: {failure}")
