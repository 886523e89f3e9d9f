"""What a user may choose of a figure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.tables.contents import Names

INCHES = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4}
JOURNAL_WIDTHS = {"single": "85mm", "double": "175mm"}
NARROWEST, WIDEST = 2.0, 40.0


@dataclass(frozen=True)
class Choices:
    """`Results.plot` describes them."""

    x: str | None = None
    where: Mapping[str, object] | None = None
    rows: Names = None
    columns: Names = None
    colour: str | None = None
    measures: Names = None
    width: float | str | None = None
    titles: bool = True

    @property
    def inches(self) -> float | None:
        if self.width is None:
            return None
        text = str(self.width).lower().strip()
        found = re.fullmatch(r"(\d+\.?\d*) *(in|cm|mm)?", JOURNAL_WIDTHS.get(text, text))
        if not found or not NARROWEST <= (inches := float(found[1]) * INCHES[found[2] or "in"]) <= WIDEST:
            raise InputError(
                f"a figure's width is single, double, or from {NARROWEST:g} to {WIDEST:g} inches, written such as "
                f"3.5in, 12cm or 85mm; not '{self.width}'"
            )
        return inches

    @property
    def are_usual(self) -> bool:
        chosen = self.x, self.where, self.rows, self.columns, self.colour, self.measures, self.width
        return self.titles and not any(chosen)
