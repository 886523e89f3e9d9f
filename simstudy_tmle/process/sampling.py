"""Data sets and their folds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.language.evaluate import from_uniforms, simulate
from simstudy_tmle.model.layout import Process
from simstudy_tmle.process.rows import Rows, within_trial
from simstudy_tmle.process.streams import Streams


def draw(process: Process, seed: int, n: int, replicates: Sequence[int]) -> Rows:
    """The observed columns of some replicates."""
    streams = [Streams(seed, n, replicate) for replicate in replicates]
    shape, layout = (len(streams), 1, n), process.layout

    def uniform(key: str) -> Array:
        values = np.empty(shape)
        for stream, row in zip(streams, values, strict=True):
            stream.generator(key).random(out=row)
        return values

    columns = simulate(process.variables, from_uniforms(uniform), shape, layout.censoring, layout.events)
    return Rows(layout, within_trial({name: columns[name] for name in layout.columns}, layout), shape, streams)


def random_folds(streams: Sequence[Streams], n: int, folds: int, purpose: str) -> Array:
    """Fold numbers from 0, with sizes that differ by at most one."""
    labels = np.arange(n) % folds
    return np.stack([stream.generator(purpose).permutation(labels) for stream in streams])[:, None]


def cross_fitting_folds(rows: Rows, folds: int, repeat: int = 0) -> Array:
    return random_folds(rows.streams, rows.shape[2], folds, f"folds {repeat}")
