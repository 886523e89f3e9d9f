"""Progress and notices, on standard error."""

from __future__ import annotations

import sys
import time
from typing import Any

SECONDS_BETWEEN_LINES = 10


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


class Progress:
    """A bar on a terminal or in a notebook, and an occasional line in a log. `visible` turns off the notices too."""

    def __init__(self, visible: bool = True) -> None:
        self.visible = visible
        self._bar: Any = None
        self._total = self._done = 0
        self._last_line = time.monotonic()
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

    def start(self, rows: int) -> None:
        self._total, self._done = rows, 0
        if self.visible and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from rich import progress
            from rich.console import Console

            columns = (
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                "rows",
                progress.TimeElapsedColumn(),
                "{task.description}",
            )
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task("", total=rows)
            self._bar.start()

    def advance(self, rows: int, seconds_left: float) -> None:
        self._done += rows
        left = f"about {duration(seconds_left)} remaining"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=left)
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.status(f"{self._done:,} of {self._total:,} rows ({self._done / self._total:.0%}), {left}")

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
