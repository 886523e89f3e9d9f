"""A table as plain text that fits the terminal."""

from __future__ import annotations

import re
import unicodedata
from itertools import groupby

from simstudy_tmle.reporting.tables.layout import NOTES, Table, TableCell, TableColumn
from simstudy_tmle.reporting.tables.rounding import shortened

WIDTH = 100
GAP = "  "
WIDEST_STUB = 44

Block = list[str]  # One column's lines, all of one width: the headers, then the rows.


def terminal_text(table: Table) -> str:
    """If the table is too wide, its first keys become headings; if it still is, its columns continue below."""
    headers = 1 + max((len(column.group) for column in table.columns), default=0)
    stubs = [_stub_block(table, index, headers) for index in range(len(table.down))]
    blocks = [block for _, group in groupby(table.columns, lambda column: column.group) for block in _group([*group])]
    promoted = _promoted_keys(stubs, blocks)
    lines = wrap(table.caption)
    for panel in _panels(blocks, WIDTH - _total(stubs[promoted:])):
        lines += ["", *_panel_lines(table, stubs[promoted:] + panel, promoted, headers)]
    if table.footnotes:
        lines += ["", *(line for note in table.footnotes for line in wrap(note, indent="   "))]
    return "\n".join(line.rstrip() for line in lines) + "\n"


def wrap(text: str, indent: str = "") -> list[str]:
    lines = [""]
    for word in re.findall(r"\S{1,48}\s*", text):
        if _width(lines[-1] + word.rstrip()) > WIDTH:
            lines.append(indent)
        lines[-1] += word
    return [line.rstrip() for line in lines]


def _promoted_keys(stubs: list[Block], blocks: list[Block]) -> int:
    for count in range(len(stubs)):
        if _total(stubs[count:] + blocks) <= WIDTH + len(GAP):
            return count
    return next(count for count in range(len(stubs) + 1) if _total(stubs[count:]) <= WIDEST_STUB)


def _panels(blocks: list[Block], room: int) -> list[list[Block]]:
    panels: list[list[Block]] = [[]]
    for block in blocks:
        if panels[-1] and _total([*panels[-1], block]) > room + len(GAP):
            panels.append([])
        panels[-1].append(block)
    return panels


def _panel_lines(table: Table, blocks: list[Block], promoted: int, headers: int) -> list[str]:
    rows = [GAP.join(parts) for parts in zip(*blocks, strict=True)]
    lines = [*rows[:headers], "-" * (_total(blocks) - len(GAP))]
    previous: tuple[str, ...] = ()
    for stub, row in zip(table.stubs, rows[headers:], strict=True):
        if stub[:promoted] != previous:
            lines += [""] * bool(previous)
            lines += wrap(", ".join(f"{key}: {text}" for key, text in zip(table.down, stub[:promoted], strict=False)))
            previous = stub[:promoted]
        lines.append(row)
    return lines


def _stub_block(table: Table, index: int, headers: int) -> Block:
    lines = [""] * (headers - 1) + [table.down[index], *(stub[index] for stub in table.stubs)]
    return _aligned(lines, right=table.down[index] == "n")


def _group(columns: list[TableColumn]) -> list[Block]:
    """Columns under the same labels stay together, in as few blocks as fit beside the widest stub."""
    blocks = [_aligned([column.title, *_cell_lines(column)], right=column.measure != NOTES) for column in columns]
    if not columns[0].group:
        return blocks
    room = WIDTH - WIDEST_STUB
    labels = [shortened(text, room if text.isascii() else room // 2) for text in columns[0].group]
    return [_aligned([*labels, *map(GAP.join, zip(*panel, strict=True))]) for panel in _panels(blocks, room)]


def _cell_lines(column: TableColumn) -> list[str]:
    if column.measure == NOTES:
        return [cell.value for cell in column.cells]
    # The decimal points line up, although each value has its own number of digits.
    wholes, rests = zip(*map(_split_at_point, column.cells), strict=True)
    return list(map(str.__add__, _aligned(list(wholes), right=True), _aligned(list(rests))))


def _split_at_point(cell: TableCell) -> tuple[str, str]:
    whole = re.split(r"[.e]", cell.value)[0]
    return whole, str(cell)[len(whole) :]


def _aligned(lines: list[str], right: bool = False) -> Block:
    widths = list(map(_width, lines))
    widest = max(widths)
    padding = [" " * (widest - width) for width in widths]
    return [pad + line if right else line + pad for line, pad in zip(lines, padding, strict=True)]


def _total(blocks: list[Block]) -> int:
    return sum(_width(block[0]) + len(GAP) for block in blocks)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
