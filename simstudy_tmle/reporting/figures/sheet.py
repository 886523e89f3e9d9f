"""The page of a figure: title, legend, a grid of panels and notes.

Everything is placed by arithmetic, in inches, since matplotlib's automatic layouts draw each panel several times.
"""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from PIL import Image

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.reporting.figures.drawing import OFF_SCALE
from simstudy_tmle.reporting.figures.panels import Panel, panels_of
from simstudy_tmle.reporting.figures.style import CHARACTER, GRID, INK, LARGE, MUTED, NORMAL, SMALL, Style
from simstudy_tmle.reporting.figures.view import View
from simstudy_tmle.reporting.tables.rounding import shortened

WIDEST_PAGE, NARROWEST_PAGE = 13.0, 5.6
NARROWEST_PANEL, LOWEST_PANEL = 0.55, 1.15
LEAST_SHARE, LEAST_SHARE_IN_PRINT = 0.8, 0.48  # of its usual width, for a panel that should fit in a row
EDGE, BARE_EDGE, GAP = 0.15, 0.04, 0.16
Y_TITLE, Y_TICKS, X_TICKS, X_TITLE = 0.2, 0.45, 0.24, 0.17
LINE = 1.3 / 72  # The height of a line in inches, per point of font size.
DPI = 150
NO_DATES: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Mathematics(str):
    """An axis title of our own with formulas between dollar signs. Any other is shown as it was typed."""


class StudyFigure(Figure):
    """A figure that a notebook shows although pyplot does not know of it. `caption` has its titles and notes."""

    caption = ""

    def to_bytes(self, format: str, dpi: int = DPI) -> bytes:
        buffer = io.BytesIO()
        # Journals refuse matplotlib's default Type 3 fonts, and this can be set only through rc while saving.
        settings: Any = {"pdf.fonttype": 42, "svg.hashsalt": "figure", "savefig.bbox": None}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            self.savefig(buffer, format=format, dpi=dpi, facecolor="white", metadata=NO_DATES.get(format))
        return buffer.getvalue()

    def to_small_png(self, dpi: int = 110) -> bytes:
        """With a palette of 256 colours, which takes a third of the space."""
        buffer = io.BytesIO()
        image = Image.open(io.BytesIO(self.to_bytes("png", dpi))).convert("RGB")
        image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "png", dpi=(dpi, dpi))
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", 100)


class Sheet:
    """Each panel is a stack of axes, one for each of `y_titles`. The keys `inside` vary within a panel.

    `size` is that of one axes, unless a width was chosen. The panels of an estimand share their vertical scales, but
    for the top one if `own_scale`.
    """

    def __init__(
        self,
        view: View,
        inside: Sequence[str],
        x_title: str,
        y_titles: Sequence[str],
        legend: Sequence[tuple[str, Style]] = (),
        size: tuple[float, float] = (2.4, 1.9),
        most: int = 24,
        own_scale: bool = False,
    ) -> None:
        self._view, self._x_title, self._y_titles, self._legend = view, x_title, y_titles, legend
        self._own_scale = own_scale
        page = view.choices.inches
        self._edge = BARE_EDGE if page else EDGE
        margin = 2 * self._edge + Y_TITLE + Y_TICKS
        least = size[0] * (LEAST_SHARE_IN_PRINT if page else LEAST_SHARE)
        across = ((page or WIDEST_PAGE) - margin + GAP) / (least + GAP)
        self.panels = panels_of(view, inside, most, max(1, int(across)))
        self._at = {(panel.row, panel.column): panel for panel in self.panels}
        columns = 1 + max(panel.column for panel in self.panels)
        self._gap = GAP if all(self._shares_scale(panel, 0) for panel in self.panels if panel.column) else Y_TICKS + 0.1
        margin += (columns - 1) * self._gap
        self._width = page or max(NARROWEST_PAGE, margin + columns * size[0])
        inner = (self._width - margin) / columns
        if inner < NARROWEST_PANEL:
            raise InputError(f"{columns} columns of panels do not fit in {self._width:.2g} inches; use rows or where")
        self._size = inner, min(size[1], max(0.85 * inner, LOWEST_PANEL))
        self._subtitle = view.subtitle(inside)
        self.figure = StudyFigure((self._width, 1), facecolor="white")
        self.figure.set_layout_engine("none")
        self._stacks: list[tuple[Panel, list[Axes]]] = []
        self._texts: list[tuple[float, Text]] = []
        self._bottoms: dict[Axes, float] = {}

    def __iter__(self) -> Iterator[tuple[Panel, list[Axes]]]:
        for panel in self.panels:
            stack = [self._axes(panel, layer) for layer in range(len(self._y_titles))]
            title = "\n".join(_wrapped(panel.title, self._size[0] + 0.1, NORMAL, 4))
            stack[0].set_title(title, fontsize=NORMAL, y=1, pad=4, parse_math=False)
            if not any(other.column == panel.column and other.row > panel.row for other in self.panels):
                stack[-1].set_xlabel(self._x_title, fontsize=NORMAL, parse_math=False)
            self._stacks.append((panel, stack))
            yield panel, stack

    def finish(self, *explanations: str) -> StudyFigure:
        """Lay the page out from the top. Until its height is known, places are inches below the top edge."""
        if any(text.get_gid() == OFF_SCALE for axes in self.figure.axes for text in axes.texts):
            explanations += ("An open triangle marks what is off the scale, with the farthest value.",)
        notes, title = " ".join([*explanations, *self._view.footnotes()]), self._view.title
        self.figure.caption = f"{title} ({self._subtitle.replace('  ·  ', '; ')}). {notes}"
        top = self._edge
        if self._view.choices.titles:
            top = self._write(title, top, LARGE, 2, fontweight="bold", color=INK)
            top = self._write(self._subtitle, top, NORMAL, 4, color=MUTED) + 0.04
        legend_top, (legend_columns, legend_rows) = top, self._legend_shape()
        top += 0.18 * legend_rows + 0.04
        for row in sorted({panel.row for panel in self.panels}):
            top = self._place_row([pair for pair in self._stacks if pair[0].row == row], top)
        if self._view.choices.titles:
            top = self._write(notes, top, SMALL, 24, color=MUTED)
        height = top + self._edge
        self.figure.set_size_inches(self._width, height)
        for axes, bottom in self._bottoms.items():
            box = axes.get_position()
            axes.set_position((box.x0, 1 - bottom / height, box.width, self._size[1] / height))
        for place, text in self._texts:
            text.set_y(1 - place / height)
        if self._legend:
            self._draw_legend(legend_columns, 1 - legend_top / height)
        return self.figure

    def _place_row(self, stacks: list[tuple[Panel, list[Axes]]], top: float) -> float:
        """Returns where the next row starts."""
        top = self._write(stacks[0][0].heading, top, NORMAL, 3, fontweight="bold", color=INK)
        top += LINE * NORMAL * max(len(stack[0].get_title().splitlines()) for _, stack in stacks) + 0.08
        for layer in zip(*(stack for _, stack in stacks), strict=True):
            top += self._size[1]
            self._bottoms |= dict.fromkeys(layer, top)
            ticks = max(map(_tick_height, layer))
            for axes in layer:
                axes.xaxis.set_label_coords(0.5, -(ticks - 0.04) / self._size[1])
            top += ticks
        has_title = any(stack[-1].get_xlabel() for _, stack in stacks)
        return top + X_TITLE * has_title + 0.02

    def _shares_scale(self, panel: Panel, layer: int) -> bool:
        """With the panel on its left."""
        beside = self._at.get((panel.row, panel.column - 1))
        return beside is not None and beside.scale == panel.scale and not (self._own_scale and layer == 0)

    def _axes(self, panel: Panel, layer: int) -> Axes:
        left = self._edge + Y_TITLE + Y_TICKS + panel.column * (self._size[0] + self._gap)
        box = left / self._width, 0, self._size[0] / self._width, 1
        axes = self.figure.add_axes(box, facecolor="none", autoscale_on=False, axisbelow=True)
        for side, spine in axes.spines.items():
            spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.6)
        axes.tick_params(
            labelsize=SMALL, length=2.5, width=0.6, pad=2, color=MUTED, grid_color=GRID, grid_linewidth=0.6
        )
        axes.yaxis.grid(True)
        if self._shares_scale(panel, layer):
            axes.tick_params(left=False, labelleft=False)
        if (panel.row, panel.column - 1) not in self._at:
            title = self._y_titles[layer]
            is_formula = isinstance(title, Mathematics)
            lines = [title] if is_formula else _wrapped(title, self._size[1] + 0.45, NORMAL, 2)
            axes.set_ylabel("\n".join(lines), fontsize=NORMAL, parse_math=is_formula, va="top", linespacing=1)
            axes.yaxis.set_label_coords(-(Y_TITLE + Y_TICKS) / self._size[0], 0.5)
        return axes

    def _write(self, text: str, top: float, size: float, most_lines: int, **options: Any) -> float:
        """A paragraph across the page. Returns where it ends."""
        room = (self._width - 2 * self._edge) / (1.1 if "fontweight" in options else 1)
        if lines := _wrapped(text, room, size, most_lines):
            place = self._edge / self._width, 0
            written = self.figure.text(*place, "\n".join(lines), va="top", fontsize=size, parse_math=False, **options)
            self._texts.append((top, written))
        return top + LINE * size * len(lines)

    def _legend_shape(self) -> tuple[int, int]:
        """The most columns that fit, and the rows that it then has."""
        widths = [0.47 + len(shortened(text, 60)) * CHARACTER * NORMAL for text, _ in self._legend]
        for columns in range(len(widths), 1, -1):
            if sum(map(max, np.array_split(widths, columns))) <= self._width - 2 * self._edge + 0.15:
                return columns, math.ceil(len(widths) / columns)
        return 1, len(widths)

    def _draw_legend(self, columns: int, top: float) -> None:
        legend = self.figure.legend(
            [Line2D([], [], **style.options()) for _, style in self._legend],
            ["x"] * len(self._legend),  # matplotlib would drop a label that starts with an underscore
            loc="upper left",
            bbox_to_anchor=(self._edge / self._width, top),
            ncols=columns,
            fontsize=NORMAL,
            frameon=False,
            borderpad=0,
            borderaxespad=0.2,
            columnspacing=1.4,
            handletextpad=0.5,
            labelspacing=0.4,
        )
        for artist, (text, _) in zip(legend.get_texts(), self._legend, strict=True):
            artist.set(text=shortened(text, 60), parse_math=False)


def _tick_height(axes: Axes) -> float:
    drops = [0.0]
    for text in (text for text in axes.get_xticklabels() if text.get_rotation()):
        with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
            points, _, _ = text_to_path.get_text_width_height_descent(text.get_text(), text.get_fontproperties(), False)
        drops.append(points / 72 * math.sin(math.radians(text.get_rotation())) - 0.05)
    return X_TICKS + max(drops)


def _wrapped(text: str, inches: float, size: float, most_lines: int) -> list[str]:
    width = int(inches / (CHARACTER * size))
    lines = textwrap.wrap(text.replace(" = ", "\u00a0=\u00a0"), width, break_on_hyphens=False)
    lines = [line.replace("\u00a0", " ") for line in lines]
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = ["…" + text[-width + 1 :]]
    return lines
