"""Data sets and their folds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import Source, from_uniforms, simulate
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.designs.source import Drawn, SampleSource
from simstudy_tmle.process.pilot import PILOT_ROWS, pilot_uniforms
from simstudy_tmle.process.rows import Rows, within_trial
from simstudy_tmle.process.streams import Streams


def draw_whole(process: Process, seed: int, n: int, replicates: Sequence[int]) -> Drawn:
    source = SampleSource(process.scheme, [Streams(seed, n, replicate) for replicate in replicates], n)
    layout, variables = process.layout, process.as_written.variables
    columns = simulate(variables, source, source.shape, layout.censoring, layout.events)
    stops = {*layout.censoring, *layout.events}
    never_blank = {each.name: each for each in takewhile(lambda each: each.name not in stops, variables)}
    return Drawn(source, columns, never_blank)


def observed(process: Process, drawn: Drawn) -> Rows:
    """The observed columns. The draws that a data set shares go with them, for the true functions."""
    layout, shared = process.layout, process.scheme.shared if process.scheme else ()
    columns = within_trial({name: drawn.columns[name] for name in (*layout.columns, *shared)}, layout)
    return Rows(layout, columns, drawn.source.shape, drawn.source.streams)


def draw(process: Process, seed: int, n: int, replicates: Sequence[int]) -> Rows:
    """The observed columns of some replicates."""
    return observed(process, draw_whole(process, seed, n, replicates))


def pilot_source(process: Process) -> tuple[Source, tuple[int, ...]]:
    """The draws on which any world of the process as written can be tried out, and the shape of their rows."""
    if not process.scheme:
        return from_uniforms(pilot_uniforms), (PILOT_ROWS,)
    source = draw_whole(process, 0, max(PILOT_ROWS, process.fewest_rows), [0]).source
    return source, source.shape


def example_rows(process: Process, n: int, seed: int = 0) -> Rows:
    """A data set that is no replicate's, of n rows or as many as its clusters need."""
    return draw(process, seed, max(n, process.fewest_rows), [0])


def random_folds(streams: Sequence[Streams], n: int, folds: int, purpose: str) -> Array:
    """Fold numbers from 0, with sizes that differ by at most one."""
    labels = np.arange(n) % folds
    return np.stack([stream.generator(purpose).permutation(labels) for stream in streams])[:, None]


def cross_fitting_folds(rows: Rows, folds: int, repeat: int = 0) -> Array:
    return random_folds(rows.streams, rows.shape[2], folds, f"folds {repeat}")
