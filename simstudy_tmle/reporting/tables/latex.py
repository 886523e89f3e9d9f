"""A table as LaTeX that needs only booktabs, and compiles with pdflatex whatever the labels hold."""

from __future__ import annotations

import re
import unicodedata

from simstudy_tmle.reporting.tables.layout import NOTES, SHARES, WORDS, Table, TableCell, TableColumn
from simstudy_tmle.reporting.tables.markup import spans
from simstudy_tmle.reporting.tables.rounding import MISSING

ROWS_PER_PAGE = 36
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon"
SYMBOLS = "≤le ≥ge ≠ne ≈approx √surd ∞infty →to ×times ±pm"
SPECIAL = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{character: f"${character}$" for character in "<>|"},
    **{chr(0x3B1 + index): f"$\\{name}$" for index, name in enumerate(f"{GREEK} phi chi psi omega".split())},
    **{c: f"$\\{unicodedata.name(c).split()[-1].title().replace('Lamda', 'Lambda')}$" for c in "ΓΔΘΛΞΠΣΥΦΨΩ"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{entry[0]: f"$\\{entry[1:]}$" for entry in SYMBOLS.split()},
    **{character: character for character in "ßæÆøØœŒłŁ–—‘’“”°§"},
    **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
    **{character: f"$^{digit}$" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
}
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def latex_text(table: Table) -> str:
    """A long table continues in further floats, since a float cannot break across pages."""
    starts = range(0, len(table.stubs), ROWS_PER_PAGE)
    return "% Needs \\usepackage{booktabs}\n" + "\n".join(_float(table, start) for start in starts)


def _float(table: Table, start: int) -> str:
    rows = range(len(table.stubs))[start : start + ROWS_PER_PAGE]
    alignment = "l" * len(table.down) + "".join("l" if column.measure == NOTES else "r" for column in table.columns)
    notes = table.footnotes if rows[-1] == len(table.stubs) - 1 else []
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(table.caption)}{', continued' * (start > 0)}}}\smallskip",
        rf"\makebox[\linewidth]{{\begin{{tabular}}{{{alignment}}}",  # A wide table spreads into both margins.
        r"\toprule",
        *_spanning_lines(table),
        _line([*map(escape, table.down), *(escape(column.title) for column in table.columns)]),
        r"\midrule",
        *_body(table, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        *([r"\par\smallskip\raggedright", *(escape(note) + r"\par" for note in notes)] if notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _body(table: Table, rows: range) -> list[str]:
    """A label is written where it changes, and a space parts the groups of the first key."""
    lines: list[str] = []
    previous: tuple[str, ...] = ()
    for row in rows:
        stub = table.stubs[row]
        same = 0
        while same < len(previous) - 1 and stub[same] == previous[same]:
            same += 1
        if len(previous) > 1 and not same:
            lines.append(r"\addlinespace[3pt]")
        lines.append(_line([*[""] * same, *map(escape, stub[same:]), *(_cell(each, row) for each in table.columns)]))
        previous = stub
    return lines


def _spanning_lines(table: Table) -> list[str]:
    lines = []
    for level in spans(table.columns):
        cells, rules, last = [""] * len(table.down), "", len(table.down)
        for text, count in level:
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(text)}}}")
            rules += rf"\cmidrule(lr){{{last + 1}-{last + count}}}"
            last += count
        lines += [_line(cells), rules]
    return lines


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(column: TableColumn, row: int) -> str:
    cell = column.cells[row]
    if column.measure.startswith((NOTES, *WORDS)):
        return escape(cell.value)
    text = str(TableCell(_number(cell.value), _number(cell.error)))
    lacks_error = column.measure in SHARES and cell.value and not cell.error
    if lacks_error and (widest := max((other.error for other in column.cells), key=len)):
        text += rf"\phantom{{ ({_number(widest)})}}"  # so that it lines up with the shares that have one
    return text


def _number(text: str) -> str:
    if text == MISSING:
        return "--"
    text = re.sub(r"e(-?\d+)", r"\\times10^{\1}", text).replace("inf", r"\infty")
    return f"${text}$" if set(text) & set("-<\\") else text


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text))).replace("--", "-{}-")


def _character(character: str) -> str:
    if character in SPECIAL or character.isascii():
        return SPECIAL.get(character, character)
    base, *accents = list(unicodedata.normalize("NFD", character))
    if not base.isascii() or not all(accent in ACCENTS for accent in accents):
        return f"{{[U+{ord(character):04X}]}}"
    for accent in accents:
        base = f"\\{ACCENTS[accent]}{{{base}}}"
    return base
