"""The sizes at which a study can be run: `clusters(n / 20)` needs multiples of 20, and `clusters(50)` 50 rows."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.model.study import Study
from simstudy_tmle.reading.loading import load

SMALLEST_N = 10


@dataclass(frozen=True)
class Sizes:
    """The multiples of `step` from `least` to `most`."""

    step: int
    least: int
    most: int

    def above(self, n: float) -> int:
        return self.step * math.ceil(n / self.step)

    def below(self, n: float) -> int:
        return self.step * math.floor(n / self.step)

    def nearest(self, n: float) -> int:
        return min(max(self.step * round(n / self.step), self.least), self.most)


def sizes_of(study: Study, largest: int) -> Sizes:
    first = study.cells[0].n
    step, further = _step(study, first)
    fewest = _fewest_rows(study, first)
    if fewest != _fewest_rows(further, first + step):  # it grows with n, so it is no floor
        fewest = 0
    least = step * math.ceil(max(fewest, SMALLEST_N) / step)
    if largest < least:
        raise InputError(f"the largest n must be {least:,} or more, not {largest:,}")
    return Sizes(step, least, largest - largest % step)


def _step(study: Study, n: int) -> tuple[int, Study]:
    """The least divisor of n that can be added to it, and the study at their sum."""
    for step in (divisor for divisor in range(1, n) if n % divisor == 0):
        with suppress(InputError):
            return step, load(study, {"grid.n": n + step})
    return n, load(study, {"grid.n": 2 * n})


def _fewest_rows(study: Study, n: int) -> int:
    return max(cell.process.fewest_rows for cell in study.cells if cell.n == n)
