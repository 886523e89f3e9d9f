"""A study's names as a reader sees them, alone and in lists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from simstudy_tmle.core.columns import LABELS
from simstudy_tmle.reporting.tables.rounding import label

BEFORE = {"estimator": "", "estimand": "for ", "scenario": "with "}

Setting = Mapping[str, Any]  # a value of each key


class Labels:
    """Called with a name or a number, it gives the text to show: the study's label for it, or else itself."""

    def __init__(self, texts: Mapping[str, str] | None = None) -> None:
        self.texts = dict(texts or {})

    def __call__(self, value: object) -> str:
        return label(self.texts.get(value, value) if isinstance(value, str) else value)

    def heading(self, key: str, value: object) -> str:
        """A key's value where no column title says which key it is."""
        speaks_alone = key in LABELS or (isinstance(value, str) and value in self.texts)
        return self(value) if speaks_alone else f"{self(key)} = {self(value)}"

    def phrases(self, settings: Sequence[Setting], keys: Sequence[str], among: Sequence[Setting]) -> list[str]:
        """Settings in few words, as in `aipw and tmle with Q_wrong`.

        Those that differ in one key are merged. A key that takes all its values `among` the settings that there are
        goes unsaid, unless it is the first.
        """
        blocks: list[tuple[tuple[Any, ...], ...]] = [tuple((each[key],) for key in keys) for each in settings]
        orders = [list(dict.fromkeys(each[key] for each in among)) for key in keys]
        for index in reversed(range(len(keys))):
            merged: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
            for block in dict.fromkeys(blocks):
                merged[block[:index], block[index + 1 :]] += block[index]
            blocks = [
                (*before, tuple(sorted(values, key=orders[index].index)), *after)
                for (before, after), values in merged.items()
            ]
        return [
            " ".join(
                BEFORE.get(key, f"at {self(key)} = ") + listed([self(value) for value in values])
                for key, values, order in zip(keys, block, orders, strict=True)
                if key == keys[0] or len(values) < len(order)
            )
            for block in blocks
        ]


def listed(names: Sequence[str], most: int | None = None, separator: str = ", ") -> str:
    """As in `a, b and c`. Past the `most`, the others are counted."""
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    if len(names) < 2:
        return "".join(names)
    before_last = "; and " if separator == "; " else " and "
    return separator.join(names[:-1]) + before_last + names[-1]
