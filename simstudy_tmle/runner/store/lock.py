"""One run at a time changes a results folder's files, also on a file system that has no locks."""

from __future__ import annotations

import errno
import sys
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from simstudy_tmle.core.errors import RunError

SECONDS_FOR_A_MARKER = 120


def _has_locks(folder: Path) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".probe").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EAGAIN, errno.EACCES)
    return True


class FolderLock:
    """Without locks, a file marks the folder as taken. Unlike a lock, that may outlive a run that is killed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _lock(self) -> BaseFileLock:
        if _has_locks(self.folder):
            return FileLock(self.folder / ".lock")
        return SoftFileLock(self.folder / ".taken", timeout=SECONDS_FOR_A_MARKER)

    def __enter__(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise RunError(
                f"{self.folder.parent} is on a file system without locks, and is marked as taken. If no other run is "
                f"writing to it, delete {self._lock.lock_file}, and the same command goes on"
            ) from None

    def __exit__(self, *_: object) -> None:
        self._lock.release()
