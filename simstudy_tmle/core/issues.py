"""Failures and warnings, replicate by replicate, so that one bad data set leaves its neighbours alone."""

from __future__ import annotations

import re
from typing import Any

import numpy as np


class Issues:
    """What went wrong in one step of a computation, and in the steps that it rests on."""

    def __init__(self, *sources: Issues) -> None:
        self.sources = list(sources)
        self.failures: dict[int, str] = {}
        self.warnings: dict[int, dict[str, None]] = {}

    def fail(self, where: Any, message: str) -> None:
        """`where` is a replicate's index, or flags whose first axis is the replicate."""
        for index in _indices(where):
            self.failures.setdefault(index, message)

    def warn(self, where: Any, message: str) -> None:
        for index in _indices(where):
            self.warnings.setdefault(index, {})[message] = None

    def rest_on(self, source: Issues) -> None:
        if source not in self.sources:
            self.sources.append(source)

    def copy_from(self, source: Issues, replicates: Any) -> None:
        """Take over the issues of a computation on some of the replicates."""
        for record, found in ((self.fail, source.failed()), (self.warn, source.warned())):
            for index, message in found.items():
                record(int(replicates[index]), message)

    def _all(self) -> list[Issues]:
        """These and all that they rest on, each after its sources. A chain of 200 times is too deep to recurse."""
        ordered, seen, stack = [], {self}, [(self, iter(self.sources))]
        while stack:
            source = next(stack[-1][1], None)
            if source is None:
                ordered.append(stack.pop()[0])
            elif source not in seen:
                seen.add(source)
                stack.append((source, iter(source.sources)))
        return ordered

    def failed(self) -> dict[int, str]:
        """The earliest failure of each replicate that has one."""
        return {index: message for each in reversed(self._all()) for index, message in each.failures.items()}

    def warned(self) -> dict[int, str]:
        merged: dict[int, dict[str, None]] = {}
        for each in self._all():
            for index, messages in each.warnings.items():
                merged.setdefault(index, {}).update(messages)
        return {index: _joined(list(messages)) for index, messages in merged.items()}


def _indices(where: Any) -> list[int]:
    if isinstance(where, int):
        return [where]
    return np.flatnonzero(where.reshape(len(where), -1).any(axis=1)).tolist() if where.any() else []


def _joined(messages: list[str]) -> str:
    """A message that recurs at several times is given once."""
    kinds: dict[str, list[str]] = {}
    for message in messages:
        kinds.setdefault(re.sub(r" at time \d+", "", message), []).append(message)
    return "; ".join(same[0] + " (and at other times)" * (len(same) > 1) for same in list(kinds.values())[:5])
