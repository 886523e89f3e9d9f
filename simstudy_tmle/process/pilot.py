"""The fixed sample on which a process is tried out before any replicate runs."""

import zlib

import numpy as np

from simstudy_tmle.core.arrays import Array

PILOT_ROWS = 8192


def pilot_uniforms(key: str) -> Array:
    return np.random.default_rng(zlib.crc32(key.encode())).random(PILOT_ROWS)
