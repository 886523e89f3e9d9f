"""The parameters of trees, with scikit-learn's names and meanings: a whole number is a count, and a float a share."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field

from simstudy_tmle.core.settings import Section
from simstudy_tmle.learners.registry import Count, Share

CountOrShare = Annotated[int, Field(ge=1, strict=True)] | Share


class TreeParams(Section):
    n_estimators: Count = 100
    max_depth: Count | None = None
    max_leaf_nodes: Annotated[int, Field(ge=2, le=131_072)] | None = None
    min_samples_leaf: CountOrShare | None = None
    min_samples_split: CountOrShare = 2
    max_features: CountOrShare | Literal["sqrt", "log2"] | None = None
    max_bins: Annotated[int, Field(ge=2, le=1024)] = 255
    random_state: int | None = None
    n_jobs: int | None = None


def row_count(value: float, rows: int) -> int:
    return value if isinstance(value, int) else math.ceil(value * rows)


def features_tried(value: float | str | None, features: int) -> int:
    if value is None:
        return features
    if isinstance(value, str):
        count = math.sqrt(features) if value == "sqrt" else math.log2(features)
    else:
        count = value if isinstance(value, int) else value * features
    return min(max(int(count), 1), features)
