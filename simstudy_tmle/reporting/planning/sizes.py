"""The sizes at which a study can be run: `clusters(n / 20)` needs multiples of 20, and `clusters(50)` 50 rows."""

from __future__ import annotations

import math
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
    """The step is the least divisor of the grid's first n that can be added to it."""
    first, step, further = study.cells[0].n, 1, study
    for step in (divisor for divisor in range(1, first + 1) if first % divisor == 0):
        try:
            further = load(study, {"grid.n": first + step})
            break
        except InputError:
            if step == first:
                raise
    fewest = _fewest_rows(further)
    if fewest != _fewest_rows(load(study, {"grid.n": first})):  # it grows with n, so it is no floor
        fewest = 0
    least = step * math.ceil(max(fewest, SMALLEST_N) / step)
    if largest < least:
        raise InputError(f"the largest n must be {least:,} or more, not {largest:,}")
    return Sizes(step, least, largest - largest % step)


def _fewest_rows(study: Study) -> int:
    return max(cell.process.fewest_rows for cell in study.cells)
