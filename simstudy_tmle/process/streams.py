"""Random numbers that depend only on the seed, n, the replicate and their purpose."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from simstudy_tmle.core.arrays import Array


@lru_cache(maxsize=65536)
def _position(purpose: str) -> int:
    return int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=16).digest())


class Streams:
    """One replicate's generator, which each purpose enters at its own point of the 2^128 period.

    A jump costs a tenth of seeding anew, so every draw of the process can have a stream, and adding a variable
    moves no other. Replicate 0 is kept for what all replicates share.
    """

    def __init__(self, seed: int, n: int, replicate: int, first_row: int = 0) -> None:
        self.replicate, self._first_row = replicate, first_row
        self._bits = np.random.PCG64DXSM(np.random.SeedSequence(seed, spawn_key=(n, replicate)))
        self._start = self._bits.state
        self._generator = np.random.Generator(self._bits)

    def generator(self, purpose: str, words_per_row: int = 0) -> np.random.Generator:
        """The stream from its start, or past the rows before `first_row`. It is valid until the next call."""
        self._bits.state = self._start
        self._bits.advance(_position(purpose) + self._first_row * words_per_row)
        return self._generator

    def seed(self, purpose: str) -> int:
        return int(self.generator(purpose).integers(2**31 - 1))


def uniforms_of(streams: Sequence[Streams], purpose: str, n: int) -> Array:
    """With the axes (replicate, 1, row)."""
    values = np.empty((len(streams), 1, n))
    for stream, row in zip(streams, values, strict=True):
        stream.generator(purpose).random(out=row)
    return values
