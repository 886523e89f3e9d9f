"""Progress and notices, on standard error."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from simstudy_tmle.core.guard import AT_WORK

SECONDS_TO_FIRST_LINE, SECONDS_BETWEEN_LINES = 3, 10
SECONDS_OF_SILENCE = 2  # with no rows for this long, the line says what is being worked on


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


class Progress:
    """A bar on a terminal or in a notebook, and an occasional line in a log. `visible` turns off the notices too.

    A thread keeps it up to date, so that it also speaks during a long step. `doing` says what that step is.
    """

    def __init__(self, visible: bool = True) -> None:
        self.visible, self.doing = visible, ""
        self._bar: Any = None
        self._total = self._done = 0
        self._seconds_left: float | None = None
        self._last_rows = time.monotonic()
        self._next_line = time.monotonic() + SECONDS_TO_FIRST_LINE
        self._said: set[str] = set()

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.status(f"note: {text}")

    def status(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        elif self.visible:
            print(text, file=sys.stderr, flush=True)

    @contextmanager
    def showing(self, doing: str, rows: int = 0) -> Iterator[None]:
        """Report on the enclosed work, which makes this many rows."""
        self.doing, self._total, self._done, self._seconds_left = doing, rows, 0, None
        self._last_rows = time.monotonic()
        if not self.visible:
            yield
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._start_bar()
        ended = threading.Event()
        ticker = threading.Thread(target=self._tick_until, args=(ended,), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            ended.set()
            ticker.join()
            if self._bar:
                self._bar.stop()
                self._bar = None

    def advance(self, rows: int, seconds_left: float) -> None:
        self._done += rows
        self._seconds_left, self._last_rows = seconds_left, time.monotonic()

    def _start_bar(self) -> None:
        from rich import progress
        from rich.console import Console

        words = progress.TextColumn("{task.description}", markup=False)
        columns = (progress.BarColumn(20), progress.TimeElapsedColumn(), words)
        self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._bar.add_task(self._line(), total=self._total or None)
        self._bar.start()

    def _tick_until(self, ended: threading.Event) -> None:
        while not ended.wait(0.25):
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._line())
            elif time.monotonic() > self._next_line:
                self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
                self.status(self._line())

    def _line(self) -> str:
        if not self._total:
            return self.doing
        line = f"{self._done:,} of {self._total:,} rows ({self._done / self._total:.0%})"
        if (silence := time.monotonic() - self._last_rows) > SECONDS_OF_SILENCE:
            return f"{line}; none for {duration(silence)}; at work on {'; '.join([self.doing, *AT_WORK[:1]])}"
        return line if self._seconds_left is None else f"{line}, about {duration(self._seconds_left)} remaining"
