"""Functions that are given by their values, such as the columns of a data file."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import Array

# The hidden variable that says which row of a data file was drawn. No study can name it.
FILE_ROW = "row of the file"


@dataclass(frozen=True)
class Lookup:
    """`values` by position or, with `knots`, interpolated. Only the digest is ever shown or compared."""

    digest: str
    values: Array = field(repr=False, compare=False)
    knots: Array | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, values: Array, knots: Array | None = None) -> Lookup:
        digest = hashlib.sha256(np.ascontiguousarray(values).data)
        if knots is not None:
            digest.update(np.ascontiguousarray(knots).data)
        return cls(digest.hexdigest(), values, knots)

    def __call__(self, at: Any) -> Any:
        if self.knots is not None:
            return np.interp(at, self.knots, self.values)
        return self.values.take(np.asarray(at, dtype=np.intp), mode="clip").astype(float, copy=False)
