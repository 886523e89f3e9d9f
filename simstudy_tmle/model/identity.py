"""Equality and hashing by content."""

from __future__ import annotations

import hashlib
from functools import cached_property


class Identified:
    """Hashes by a digest of the contents, taken once: these are large trees, and keys of many caches."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identified) and self.digest == other.digest
