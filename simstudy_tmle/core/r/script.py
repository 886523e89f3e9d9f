"""A user's R file, and calls of its functions. It travels to workers as text, and each starts its own R."""

from __future__ import annotations

import hashlib
import warnings
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simstudy_tmle.core.errors import RunError
from simstudy_tmle.core.guard import SEED
from simstudy_tmle.core.r.session import Killed, RError, Session, was_large

Request = dict[str, Any]

# By file name, with the digest of the script that each has loaded.
_SESSIONS: dict[str, tuple[str, Session]] = {}


@dataclass(frozen=True)
class Script:
    """`files` holds the lines of the file `name` and of those that it sources.

    `digest` covers their code, without comments, and the releases of R and of the packages that they name.
    """

    name: str
    folder: str
    files: dict[str, list[str]]
    packages: dict[str, list[str]]
    digest: str = ""

    @classmethod
    def load(cls, path: Path) -> tuple[Script, dict[str, Any]]:
        """With R's description of the file's functions."""
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        script = cls(path.name, str(path.resolve().parent), {path.name: lines}, {})
        session, found = script._start()
        digest = hashlib.sha256(repr((found["code"], found["packages"])).encode()).hexdigest()
        script = replace(script, files=found["files"], packages=found["packages"], digest=digest)
        script._keep(session)
        return script, found

    def _start(self) -> tuple[Session, dict[str, Any]]:
        session = Session()
        try:
            with warnings.catch_warnings(action="ignore"):  # they would mark whichever replicate comes first
                return session, session.ask({"name": self.name, "folder": self.folder, "files": self.files, "seed": 0})
        except Exception:
            session.close()
            raise

    def _keep(self, session: Session) -> None:
        if self.name in _SESSIONS:
            _SESSIONS[self.name][1].close()
        _SESSIONS[self.name] = self.digest, session

    def session(self) -> Session:
        if self.name in _SESSIONS:
            digest, session = _SESSIONS[self.name]
            if digest == self.digest and session.is_open:
                return session
        try:
            session, found = self._start()
        except RError as error:
            raise RunError(f"a worker cannot load {self.name}: {error}") from None
        self._keep(session)
        for package, release in self.packages.items():
            if found["packages"].get(package) != release:
                session.close()
                raise RunError(f"a worker lacks release {release[0]} of R's {package}, which this run has")
        return session


class RFunction:
    """A function at the top of a script. A call gives the entries of the list that it returns, or one `value`."""

    def __init__(self, script: Script, name: str) -> None:
        self.script, self.name = script, name

    def _target(self, session: Session) -> str | float:
        return self.name

    def call(self, table: Request, is_frame: bool, arguments: Any) -> dict[str, Any]:
        request = {"table": table, "is_frame": is_frame, "arguments": arguments, "seed": SEED.get() % 2**31}
        try:
            session, reply = self.ask(request)
        except Killed:
            try:
                session, reply = self.ask(request)
            except Killed:
                if was_large():
                    raise MemoryError("R was killed twice, most likely for lack of memory") from None
                raise
        returned = {name: Returned(self, request, name, session, reply) for name in reply["functions"]}
        return reply["values"] | returned

    def ask(self, request: Request) -> tuple[Session, dict[str, Any]]:
        session = self.script.session()
        return session, session.ask(request | {"target": self._target(session)})


class Returned(RFunction):
    """A function that a call returned. If R has crashed on another replicate since, that call is made again."""

    def __init__(self, maker: RFunction, request: Request, name: str, session: Session, reply: dict[str, Any]) -> None:
        super().__init__(maker.script, name)
        self.maker, self.request = maker, request
        self._hold(session, reply)

    def _hold(self, session: Session, reply: dict[str, Any]) -> None:
        self.home, self.number = session, float(reply["functions"][self.name][0])
        weakref.finalize(self, session.forgotten.append, self.number)

    def _target(self, session: Session) -> str | float:
        if session is not self.home:
            with warnings.catch_warnings(action="ignore"):
                self._hold(*self.maker.ask(self.request))
        return self.number

    def numbers(self, table: Request, is_frame: bool, arguments: Any = None) -> np.ndarray:
        """What it returns, as one number for each row."""
        values = self.call(table, is_frame, arguments).get("value")
        if not isinstance(values, np.ndarray) or len(values) not in (1, table["rows"]):
            raise TypeError("the function that it returned must give one number for each row")
        return np.resize(values, table["rows"])
