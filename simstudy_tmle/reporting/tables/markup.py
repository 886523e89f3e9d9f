"""A table as Markdown or HTML. Labels are escaped, so that they stay the text that was typed."""

from __future__ import annotations

import html
import re
from itertools import groupby

from simstudy_tmle.reporting.tables.layout import NOTES, Table, TableColumn


def markdown_text(table: Table) -> str:
    titles = [*table.down, *(", ".join([*column.group, column.title]) for column in table.columns)]
    rules = [":--"] * len(table.down) + [":--" if column.measure == NOTES else "--:" for column in table.columns]
    rows = [
        [*map(_markdown, stub), *(str(column.cells[index]) for column in table.columns)]
        for index, stub in enumerate(table.stubs)
    ]
    lines = [f"| {' | '.join(row)} |" for row in [list(map(_markdown, titles)), rules, *rows]]
    notes = [f"- {_markdown(note)}" for note in table.footnotes]
    return "\n".join([f"Table: {_markdown(table.caption)}", "", *lines, *[""] * bool(notes), *notes]) + "\n"


def _markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and most labels have one.
    escaped = re.sub(r"[\\`*\[\]|$~^]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return html.escape(escaped, quote=False)


def spans(columns: list[TableColumn]) -> list[list[tuple[str, int]]]:
    """For each key that goes across, its labels and the number of columns under each."""
    depth = len(columns[0].group) if columns else 0
    return [
        [(group[-1], len(list(members))) for group, members in groupby(column.group[: level + 1] for column in columns)]
        for level in range(depth)
    ]


def html_text(table: Table, most_rows: int | None = None) -> str:
    corner = "<th></th>" * len(table.down)
    head = [
        corner + "".join(f'<th colspan="{count}" class="span">{html.escape(text)}</th>' for text, count in level)
        for level in spans(table.columns)
    ]
    titles = [_element("th", column.title, column.measure == NOTES) for column in table.columns]
    head.append("".join([*(_element("th", key, True) for key in table.down), *titles]))
    body = [_html_row(table, index) for index in range(len(table.stubs))[:most_rows]]
    notes = list(table.footnotes)
    if len(body) < len(table.stubs):
        notes.insert(0, f"The first {len(body)} of {len(table.stubs):,} rows.")
    return (
        f'<p class="caption"><b>{html.escape(table.caption)}</b></p>\n<div style="overflow-x:auto"><table>\n'
        f"<thead>{_html_rows(head)}</thead>\n<tbody>{_html_rows(body)}</tbody>\n</table></div>\n"
        f'<p class="notes"><small>{"<br>".join(map(html.escape, notes))}</small></p>'
    )


def _html_row(table: Table, index: int) -> str:
    cells = [_element("td", str(column.cells[index]), column.measure == NOTES) for column in table.columns]
    return "".join([*(_element("td", text, True) for text in table.stubs[index]), *cells])


def _html_rows(rows: list[str]) -> str:
    return "\n".join(f"<tr>{row}</tr>" for row in rows)


def _element(tag: str, text: str, is_text: bool) -> str:
    return f'<{tag} style="text-align:{"left" if is_text else "right"}">{html.escape(text)}</{tag}>'
