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
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from simstudy_tmle.reporting.figures.drawing import OFF_SCALE
from simstudy_tmle.reporting.figures.style import GRID, INK, LARGE, MUTED, NORMAL, SMALL, Style
from simstudy_tmle.reporting.figures.view import Panel, View
from simstudy_tmle.reporting.tables.rounding import shortened

WIDEST_PAGE, NARROWEST_PAGE = 13.0, 5.6
EDGE, GAP, LINE = 0.15, 0.22, 0.16
Y_TITLE, Y_TICKS, X_TICKS, X_TITLE = 0.25, 0.55, 0.3, 0.25
CHARACTER = 0.56 / 72  # The mean width of a character in inches, per point of font size.
DPI = 150
NO_DATES: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class StudyFigure(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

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

    The panels of an estimand share their vertical scales, but for the top one if `own_scale`.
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
        self.panels = view.panels(inside, most)
        self._view, self._x_title, self._y_titles, self._legend = view, x_title, y_titles, legend
        self._columns = _columns(self.panels, max(1, int(WIDEST_PAGE / (size[0] + Y_TICKS))))
        self._own_scale = own_scale
        inner = [index for index in range(len(self.panels)) if index % self._columns]
        self._gap = GAP if all(self._shares_scale(index, 0) for index in inner) else Y_TICKS
        margins = 2 * EDGE + Y_TITLE + Y_TICKS + (self._columns - 1) * self._gap
        self._width = max(NARROWEST_PAGE, margins + self._columns * size[0])
        self._size = (self._width - margins) / self._columns, size[1]
        self._titles = [_wrapped(panel.title, self._size[0] + 0.1, NORMAL, 4) for panel in self.panels]
        self._subtitle = _wrapped(view.subtitle(inside), self._width - 2 * EDGE, NORMAL, 3)
        self.figure = StudyFigure(facecolor="white")
        self.figure.set_layout_engine("none")
        self._placed: list[tuple[Axes, float, float]] = []

    def __iter__(self) -> Iterator[tuple[Panel, list[Axes]]]:
        for index, panel in enumerate(self.panels):
            stack = [self._axes(index, layer) for layer in range(len(self._y_titles))]
            stack[0].set_title("\n".join(self._titles[index]), fontsize=NORMAL, y=1, pad=4, parse_math=False)
            stack[-1].set_xlabel(self._x_title, fontsize=NORMAL, parse_math=False)
            stack[-1].xaxis.set_label_coords(0.5, -0.24 / self._size[1])
            yield panel, stack

    def finish(self, *explanations: str) -> StudyFigure:
        if any(text.get_gid() == OFF_SCALE for axes in self.figure.axes for text in axes.texts):
            explanations += ("An open triangle marks what is off the scale, with the farthest value.",)
        notes = _wrapped(" ".join([*explanations, *self._view.footnotes()]), self._width - 2 * EDGE, SMALL, 12)
        legend_columns, legend_rows = self._legend_shape()
        legend_top = EDGE + 0.26 + LINE * len(self._subtitle)
        top = legend_top + 0.19 * legend_rows + 0.08
        bottom = top + math.ceil(len(self.panels) / self._columns) * self._panel_height()
        height = bottom + 0.135 * len(notes) + EDGE
        self.figure.set_size_inches(self._width, height)
        for axes, left, below in self._placed:
            box = left / self._width, 1 - (top + below) / height, self._size[0] / self._width, self._size[1] / height
            axes.set_position(box)
        self._text([self._view.title], EDGE, fontsize=LARGE, fontweight="bold", color=INK)
        self._text(self._subtitle, EDGE + 0.24, fontsize=NORMAL, color=MUTED)
        self._text(notes, bottom, fontsize=SMALL, color=MUTED)
        if self._legend:
            self._draw_legend(legend_columns, 1 - legend_top / height)
        return self.figure

    def _shares_scale(self, index: int, layer: int) -> bool:
        return not (self._own_scale and layer == 0) and self.panels[index - 1].estimand == self.panels[index].estimand

    def _panel_height(self) -> float:
        return self._title_height() + len(self._y_titles) * (self._size[1] + X_TICKS) + X_TITLE

    def _title_height(self) -> float:
        return LINE * max(map(len, self._titles)) + 0.06

    def _axes(self, index: int, layer: int) -> Axes:
        row, column = divmod(index, self._columns)
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="none", autoscale_on=False, axisbelow=True)
        below = row * self._panel_height() + self._title_height() + (layer + 1) * (self._size[1] + X_TICKS) - X_TICKS
        self._placed.append((axes, EDGE + Y_TITLE + Y_TICKS + column * (self._size[0] + self._gap), below))
        for side, spine in axes.spines.items():
            spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.6)
        axes.tick_params(
            labelsize=SMALL, length=2.5, width=0.6, pad=2, color=MUTED, grid_color=GRID, grid_linewidth=0.6
        )
        axes.yaxis.grid(True)
        if column and self._shares_scale(index, layer):
            axes.tick_params(left=False, labelleft=False)
        axes.set_ylabel("" if column else self._y_titles[layer], fontsize=NORMAL)
        axes.yaxis.set_label_coords(-Y_TICKS / self._size[0], 0.5)
        return axes

    def _text(self, lines: list[str], top: float, **options: Any) -> None:
        position = EDGE / self._width, 1 - top / self.figure.get_figheight()
        self.figure.text(*position, "\n".join(lines), va="top", parse_math=False, **options)

    def _legend_shape(self) -> tuple[int, int]:
        longest = max((len(shortened(text, 60)) for text, _ in self._legend), default=0)
        columns = max(1, int((self._width - 2 * EDGE) / (0.55 + longest * CHARACTER * NORMAL)))
        return columns, math.ceil(len(self._legend) / columns)

    def _draw_legend(self, columns: int, top: float) -> None:
        legend = self.figure.legend(
            [Line2D([], [], **style.options()) for _, style in self._legend],
            ["x"] * len(self._legend),  # matplotlib would drop a label that starts with an underscore
            loc="upper left",
            bbox_to_anchor=(EDGE / self._width, top),
            ncols=columns,
            fontsize=NORMAL,
            frameon=False,
            borderpad=0,
            borderaxespad=0.2,
            columnspacing=1.4,
            handletextpad=0.5,
        )
        for artist, (text, _) in zip(legend.get_texts(), self._legend, strict=True):
            artist.set(text=shortened(text, 60), parse_math=False)


def _columns(panels: list[Panel], most: int) -> int:
    """As many as put the panels of each estimand, or of each scenario, in whole rows, if such a number fits."""
    if len(panels) <= most:
        return len(panels)
    for keys in (["estimand"], ["estimand", "scenario"]):
        blocks = len({tuple(panel.rows[key].iloc[0] for key in keys) for panel in panels})
        if whole := [count for count in range(max(most // 2 + 1, 2), most + 1) if len(panels) / blocks % count == 0]:
            return whole[-1]
    return math.ceil(len(panels) / math.ceil(len(panels) / most))


def _wrapped(text: str, inches: float, size: float, most_lines: int) -> list[str]:
    width = int(inches / (CHARACTER * size))
    lines = textwrap.wrap(text.replace(" = ", "\u00a0=\u00a0"), width, break_on_hyphens=False)
    lines = [line.replace("\u00a0", " ") for line in lines]
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = ["…" + text[-width + 1 :]]
    return lines
