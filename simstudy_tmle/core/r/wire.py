"""Values as bytes, for `server.R`. Each is its kind, its length and its content. None is ever parsed as code."""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

NOTHING, NUMBERS, FLAGS, TEXTS, LIST, NAMED = range(6)
_HEAD = struct.Struct("<ii")


def encode(value: Any) -> bytes:
    """An array becomes a vector, column by column. A list of texts, numbers or flags becomes a vector too."""
    if value is None:
        return _HEAD.pack(NOTHING, 0)
    if isinstance(value, Mapping):
        entries = [encode([str(key) for key in value] or None), *map(encode, value.values())]
        return _HEAD.pack(NAMED, len(value)) + b"".join(entries)
    if isinstance(value, np.ndarray):
        return _HEAD.pack(NUMBERS, value.size) + value.astype("<f8", copy=False).tobytes(order="F")
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items):
        return _HEAD.pack(TEXTS, len(items)) + b"".join(item.replace("\0", "").encode() + b"\0" for item in items)
    if all(isinstance(item, bool) for item in items):
        return _HEAD.pack(FLAGS, len(items)) + np.array(items, "<f8").tobytes()
    if all(isinstance(item, int | float | np.number) for item in items):
        return encode(np.array(items))
    if items is not value:
        raise TypeError(f"a {type(value).__name__} cannot be sent to R")
    return _HEAD.pack(LIST, len(items)) + b"".join(map(encode, items))


def decode(stream: io.BytesIO) -> Any:
    """R sends nothing, numbers as an array, texts as a list, or a named list."""
    kind, length = _HEAD.unpack(stream.read(_HEAD.size))
    if kind == NUMBERS:
        return np.frombuffer(stream.read(8 * length), "<f8") * 1.0  # R's NA is a NaN that would otherwise signal
    if kind == TEXTS:
        return stream.read(length).decode(errors="replace").split("\0")[:-1]
    if kind == NAMED:
        return {name: decode(stream) for name in decode(stream)}
    return None
