"""One R process, which lives as long as the Python process that started it."""

from __future__ import annotations

import atexit
import io
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy_tmle.core.guard import RAISING
from simstudy_tmle.core.r.wire import decode, encode

# It waits for its input to close, which happens however this process ends, and then ends R even if R is busy.
KEEPER = """
import os, shutil, sys
sys.stdin.read()
try:
    getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
except OSError:
    pass
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""
KILLED = (-9, -15)
MUCH_MEMORY = 500_000_000  # bytes; an R that was killed with less was not killed for its memory


class RError(Exception):
    """What R's `stop` said, or that R ended."""


class Killed(RError):
    """By a signal from outside, or so it seems."""


class Session:
    def __init__(self) -> None:
        if not (program := shutil.which("Rscript")):
            raise FileNotFoundError("an R plugin needs the program Rscript, which is not on the PATH; install R")
        self.folder, self.done = Path(tempfile.mkdtemp(prefix="simstudy-tmle-")), uuid.uuid4().hex
        self.forgotten: list[float] = []  # the numbers of returned functions that R may drop
        self.process = subprocess.Popen(
            [program, str(Path(__file__).with_name("server.R")), str(self.folder), self.done],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"TMPDIR": str(self.folder)},
            start_new_session=True,
        )
        self.keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", KEEPER, str(self.process.pid), str(self.folder)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.is_open = True
        atexit.register(self.close)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            atexit.unregister(self.close)
            self.keeper.communicate()
            self.process.communicate()

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """R's reply. Its warnings are warned of, and its error is raised."""
        forgotten = [self.forgotten.pop() for _ in range(len(self.forgotten))]
        content = encode(request | {"forget": forgotten or None})
        try:
            (asked := self.folder / "request").write_bytes(content)
            self._wait()
            reply: dict[str, Any] = decode(io.BytesIO((answered := self.folder / "reply").read_bytes()))
            asked.unlink()  # they hold rows, and a file that is overwritten is also slower
            answered.unlink()
        except BaseException:  # also Ctrl-C, after which R would answer the wrong question
            self.close()
            raise
        if "error" in reply:
            raise _error(reply)
        for message in reply["warnings"]:
            warnings.warn(message, stacklevel=1)
        return reply

    def _wait(self) -> None:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        printed: deque[str] = deque(maxlen=1)
        while line := self.process.stdout.readline(65536):
            if (text := line.decode(errors="replace").strip()) == self.done:
                return
            if text:
                printed.append(text[:150])
                if RAISING.get():
                    print(text, file=sys.stderr)
        code = self.process.wait()
        if code in KILLED:
            raise Killed("R was killed")
        how = f"crashed (signal {-code})" if code < 0 else f"quit (status {code})"
        raise RError(f"R {how}" + "".join(f", after printing: {text}" for text in printed))


def _error(reply: dict[str, Any]) -> Exception:
    """Trouble of the machine takes Python's kinds of error, which are never stored as results."""
    message = " ".join(" ".join(reply["error"]).split())
    if "packageNotFoundError" in reply["kind"] or "unable to load shared object" in message:
        return ImportError(message)
    if "cannot allocate" in message or "memory exhausted" in message or "memory limit" in message:
        return MemoryError(message)
    if message.startswith(("cannot open the connection", "cannot open file")):
        return OSError("; ".join([message, *reply["warnings"][-1:]]))
    error, calls = RError(message), reply["calls"]
    if "do.call" in calls:
        error.add_note("R was in: " + " > ".join(calls[calls.index("do.call") + 3 : -2]))
    return error


def was_large() -> bool:
    """Whether any R that has ended took much memory. Only Unix kills, so only Unix asks."""
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit > MUCH_MEMORY
