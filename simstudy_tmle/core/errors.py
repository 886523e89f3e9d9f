"""The one family of exceptions, and the collection of a study file's problems."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class SimstudyError(Exception):
    """Base of every error that the package raises on purpose."""


class InputError(SimstudyError, ValueError):
    """Bad input: an argument, a data frame, a results folder or a piece of a study.

    `final` says that reading cannot go on to look for further problems.
    """

    final = False


class AlreadyReported(InputError):
    """An entry cannot be checked, because it depends on one whose problem is on record."""


class RunError(SimstudyError):
    """A run cannot go on for a reason outside the study, such as a full disk or a lost cluster."""


@dataclass(frozen=True)
class Place:
    """Where something was written: a source, its line if it has lines, and the path of keys."""

    source: str = ""
    line: int | None = None
    key: str = ""

    def __str__(self) -> str:
        position = f"{self.source}, line {self.line}" if self.line else self.source
        return ": ".join(part for part in (position, self.key) if part)


@dataclass(frozen=True)
class Problem:
    place: Place
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if str(self.place) else self.cause


class StudyError(InputError):
    """All that is wrong with a study, each problem with its place."""

    def __init__(self, *problems: Problem, final: bool = False) -> None:
        super().__init__(*problems)
        self.problems, self.final = problems, final

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Problems:
    """Collects problems so that a study reports them together. A place reports a repeated mistake only a few times.

    `count` grows with every failure, listed or not.
    """

    MOST_PER_PLACE = 3
    MOST_PLACES = 100

    def __init__(self) -> None:
        self._causes: dict[Place, list[str]] = {}
        self.count = 0

    def add(self, place: Place, cause: str) -> None:
        self._record(Problem(place, cause))
        self._stop_if(False)

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Record an input error of the enclosed code at `place`, and go on after it."""
        try:
            with located(place):
                yield
        except AlreadyReported:
            self.count += 1
        except StudyError as error:
            for problem in error.problems:
                self._record(problem)
            self._stop_if(error.final)

    def raise_any(self) -> None:
        if self._causes:
            raise self.error()

    def error(self, final: bool = False) -> StudyError:
        places = sorted(self._causes, key=lambda place: place.line or 0)
        return StudyError(*(Problem(place, cause) for place in places for cause in self._causes[place]), final=final)

    def _record(self, problem: Problem) -> None:
        self.count += 1
        causes = self._causes.setdefault(problem.place, [])
        if problem.cause not in causes and len(causes) < self.MOST_PER_PLACE:
            causes.append(problem.cause)

    def _stop_if(self, final: bool) -> None:
        if final or len(self._causes) >= self.MOST_PLACES:
            raise self.error(final=True) from None


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Give an input error of the enclosed code its place."""
    try:
        yield
    except (StudyError, AlreadyReported):
        raise
    except InputError as error:
        raise StudyError(Problem(place, str(error)), final=error.final) from None


def nearest(name: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    if len(name) > 3 and len(begun := [key for key in by_lower if key.startswith(name.lower())]) == 1:
        return by_lower[begun[0]]
    matches = difflib.get_close_matches(name.lower()[:100], by_lower, n=1, cutoff=0.5)
    return by_lower[matches[0]] if matches else None


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    names = list(dict.fromkeys(choices))
    message = f"unknown {kind} '{shorten(name)}'"
    if match := nearest(name, names):
        return f"{message}; did you mean '{match}'?"
    return f"{message}; the choices are {', '.join(names)}" if 0 < len(names) <= 20 else message


def shorten(text: str, width: int = 80) -> str:
    """Text for a message of one line."""
    text = text.strip("\n").replace("\n", " ")
    return text if len(text) <= width else text[: width - 3] + "..."
