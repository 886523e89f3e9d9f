"""Where tasks run: in this process, in local worker processes, or on a Dask cluster."""

from __future__ import annotations

import os
import platform
import re
import signal
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Protocol

from simstudy_tmle.core.digests import own_modules
from simstudy_tmle.core.errors import InputError, RunError
from simstudy_tmle.core.memory import own_this_process
from simstudy_tmle.diagnostics.reference import Reference
from simstudy_tmle.runner.plan import BlockTask
from simstudy_tmle.runner.work import Outcome, compute, compute_packed
from simstudy_tmle.version import NUMERICAL_VERSION, __version__

SINGLE_THREADED = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


class Death(Enum):
    """A crash is the code's own doing, and so a result. A kill from outside, as for lack of memory, is not."""

    CRASHED = auto()
    KILLED = auto()


class Pool(Protocol):
    def capacity(self) -> int: ...

    def submit(self, task: BlockTask, reference: Reference) -> Future[Outcome]: ...

    def collect(self, future: Future[Outcome]) -> Outcome | Death: ...

    def close(self) -> None: ...


def pack(task: BlockTask, reference: Reference) -> bytes:
    """The user's own code travels by value, since a worker may not have its files."""
    import cloudpickle

    plugins = [plugin for analysis in task.analyses for plugin in analysis.plugins] + task.cell.process.plugins
    templates = [model.template for analysis in task.analyses for model in analysis.models]
    modules = own_modules([plugins, templates])
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps((replace(task, cell=replace(task.cell, analyses=())), reference)))
    except Exception as error:
        raise InputError(
            f"a plugin or learner cannot be sent to worker processes ({error}); run with one job"
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class Inline:
    def capacity(self) -> int:
        return 1

    def submit(self, task: BlockTask, reference: Reference) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(compute(task, reference))
        return future

    def collect(self, future: Future[Outcome]) -> Outcome | Death:
        return future.result()

    def close(self) -> None:
        pass


def _start_worker(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive a parent that was killed."""
    from joblib.externals.loky import process_executor

    own_this_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A worker keeps its populations and a block's memory on purpose. loky would restart it as leaking, with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Local:
    """One of joblib's executors for each job, so that a death takes only the task that caused it."""

    def __init__(self, jobs: int) -> None:
        from joblib.externals import loky

        self.loky, self.jobs = loky, jobs
        self.idle: list[Any] = []
        self.busy: dict[Future[Outcome], Any] = {}

    def capacity(self) -> int:
        return self.jobs

    def submit(self, task: BlockTask, reference: Reference) -> Future[Outcome]:
        job = pack(task, reference)
        while True:
            executor = self.idle.pop() if self.idle else self._executor()
            try:
                future = executor.submit(compute_packed, job)
            except self.loky.BrokenProcessPool:  # it died while idle
                continue
            self.busy[future] = executor
            return future

    def _executor(self) -> Any:
        return self.loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=SINGLE_THREADED)

    def collect(self, future: Future[Outcome]) -> Outcome | Death:
        executor = self.busy.pop(future)
        if isinstance(future.exception(), self.loky.process_executor.TerminatedWorkerError):
            executor.shutdown(wait=False)
            # loky's message names the signal. Windows has none, and raises MemoryError instead of killing.
            was_killed = re.search(r"\bSIG(KILL|TERM|HUP|BUS|XCPU)\(", str(future.exception()))
            return Death.KILLED if was_killed else Death.CRASHED
        self.idle.append(executor)
        return future.result()

    def close(self) -> None:
        for executor in (*self.idle, *self.busy.values()):
            executor.shutdown(kill_workers=True)


def _guarded(expected: dict[str, str]) -> Callable[[bytes | None], Any]:
    """A function that travels by value, so that it can run on a worker with another version of the package, or none."""

    def run(job: bytes | None) -> Any:
        from importlib import import_module, metadata

        try:
            version = import_module("simstudy_tmle.version")
            found = {
                name: ".".join(metadata.version(name).split(".")[:2]) for name in expected if name != "simstudy_tmle"
            }
            found["simstudy_tmle"] = f"{version.__version__} (numerical version {version.NUMERICAL_VERSION})"
        except ImportError as error:
            return f"it lacks a package ({error})"
        for name in (name for name in expected if found[name] != expected[name]):
            return f"it has {name} {found[name]}, and this run has {expected[name]}"
        return job and import_module("simstudy_tmle.runner.work").compute_packed(job)

    return run


class Cluster:
    """`libraries` holds the releases that workers must share with this process."""

    def __init__(self, address: str, libraries: dict[str, str], notify: Callable[[str], None]) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError('--scheduler needs Dask, which is the extra [dask]: pip install ".[dask]"') from None
        try:
            self.client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self.killed, self.notify, self.waiting = distributed.KilledWorker, notify, False
        self.executor = self.client.get_executor(pure=False)
        self._checked: set[str] = set()
        try:
            self._check_pythons(self.client.nthreads())
        except InputError:
            self.close()
            raise
        self.run = _guarded({"simstudy_tmle": f"{__version__} (numerical version {NUMERICAL_VERSION})", **libraries})
        for worker, objection in self.client.run(self.run, None, on_error="ignore").items():
            if objection:
                self.close()
                raise InputError(f"the Dask worker {worker} is refused: {objection}")

    def _check_pythons(self, workers: Collection[str]) -> None:
        """Code from another version of Python crashes a worker, so this is asked before any is sent."""
        if self._checked.issuperset(workers):
            return
        ours = platform.python_version()
        answer: Any = self.client.get_versions()
        for worker, versions in answer["workers"].items():
            self._checked.add(worker)
            theirs = versions["host"]["python"].split(".")
            if theirs[:2] != ours.split(".")[:2]:
                cause = f"it has Python {'.'.join(theirs[:3])}, and this run has {ours}"
                raise InputError(f"the Dask worker {worker} is refused: {cause}")

    def capacity(self) -> int:
        try:
            workers = self.client.nthreads()
        except Exception as error:
            raise RunError(f"the Dask scheduler is lost ({error}); finished work is kept") from None
        self._check_pythons(workers)
        if not workers and not self.waiting:
            self.notify("the Dask cluster has no workers; waiting for one")
        self.waiting = not workers
        return max(len(workers), 1)

    def submit(self, task: BlockTask, reference: Reference) -> Future[Outcome]:
        return self.executor.submit(self.run, pack(task, reference))

    def collect(self, future: Future[Outcome]) -> Outcome | Death:
        if future.cancelled():
            raise RunError("the Dask scheduler cancelled a task or was lost; finished work is kept")
        if isinstance(future.exception(), self.killed):  # Dask does not say why
            return Death.KILLED
        if isinstance(outcome := future.result(), str):
            raise InputError(f"a Dask worker is refused: {outcome}")
        return outcome

    def close(self) -> None:
        self.client.close()
