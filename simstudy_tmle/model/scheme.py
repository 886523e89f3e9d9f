"""How a data set is drawn, where that is more than n independent rows from the distributions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from simstudy_tmle.language.evaluate import Variable
from simstudy_tmle.language.forms import ABSENT, ALLOCATE, CLUSTERS, SHARED, by_of, forms, is_statistic
from simstudy_tmle.language.nodes import Draw, Tabled

# The hidden variable that says whether a row meets `keep`. No study can name it.
KEPT = "condition of keep"


@dataclass(frozen=True)
class DataFile:
    """All that results may say of a data file."""

    name: str
    sha256: str
    rows: int
    dropped: int
    filled: int


@dataclass(frozen=True)
class Scheme:
    """`variables` are as written, while those of the process are their limit in many rows.

    `shared` names the hidden variables that are drawn once for a data set, and `kept_share` is the probability of
    `keep`. `no_limit` says why some statistic has no limit that can be written as a function of a row, and
    `is_unsettled` that it has none at all. Truths are then simulated, in data sets of `rows` rows. Where limits are
    integrated numerically, `other_limit` has them from other points, and so shows their error.
    """

    variables: tuple[Variable, ...]
    shared: tuple[str, ...] = ()
    kept_share: float = 1.0
    no_limit: str | None = None
    is_unsettled: bool = False
    rows: int = 0
    checksum: str = ""
    other_limit: tuple[Variable, ...] = field(default=(), repr=False)
    file: DataFile | None = field(default=None, repr=False)

    @cached_property
    def by_name(self) -> Mapping[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @property
    def keeps(self) -> bool:
        return KEPT in self.by_name

    @cached_property
    def forms(self) -> list[Draw]:
        return [form for variable in self.variables for form in forms(variable.tree)]

    @property
    def bytes_of_data(self) -> int:
        return sum(each.tree.table.values.nbytes for each in self.variables if isinstance(each.tree, Tabled))

    @property
    def has_statistics(self) -> bool:
        return any(map(is_statistic, self.forms))

    @property
    def has_clusters(self) -> bool:
        return any(map(is_clustered, self.forms))

    @property
    def fewest_rows(self) -> int:
        counts = [form.args[0].value for form in self.forms if form.distribution == CLUSTERS]  # type: ignore[union-attr]
        return int(max(counts, default=1))


def is_clustered(form: Draw) -> bool:
    if form.distribution == SHARED:
        return bool(by_of(form))
    return form.distribution == CLUSTERS or (form.distribution == ALLOCATE and form.args[2] != ABSENT)
