"""A block of data sets, and views of it in which some columns are set."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from simstudy_tmle.core.arrays import Array, both
from simstudy_tmle.core.memo import Memo
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.model.layout import IN_TRIAL, Layout
from simstudy_tmle.process.streams import Streams

T = TypeVar("T")

# What builds on the step before first fills the cache at steps this far apart, so that it never recurses further.
STRIDE = 16


@dataclass(eq=False)
class Rows:
    """Columns with the axes (replicate, fold, row); the first two have length 1 where nothing varies along them.

    A fit has one member for each fold. With `fold` set, each row is predicted by the member that did not see it;
    without, by all of them. `tokens` says what each set column was set to, so that views share all that does not
    depend on their differences. `lasting` holds results that do not depend on a fit, and `scratch` the others.
    `late` makes the columns of a population that are left out until they are read. In resamples, `origin` holds the
    number of each row in its data set, and the size of that.
    """

    layout: Layout
    columns: Mapping[str, Any]
    shape: tuple[int, int, int]
    streams: Sequence[Streams]
    fold: Array | None = None
    tokens: Mapping[str, Hashable] = field(default_factory=dict)
    lasting: Memo = field(default_factory=Memo)
    scratch: Memo = field(default_factory=Memo)
    late: Callable[[str], Array] | None = None
    origin: tuple[Array, int] | None = None

    def __getitem__(self, name: str) -> Any:
        recipe = self.layout.recipes.get(name)
        if recipe is None or (name in self.columns and self.layout.inputs[name].isdisjoint(self.tokens)):
            return self.late(name) if self.late and name not in self.columns else self.columns[name]
        return self.cached(("derived", name), [name], lambda: self._derive(name), lasting=True)

    def _derive(self, name: str) -> Any:
        """Earlier derived columns first, so that a chain over many times needs no deep recursion."""
        wanted, earlier = {name}, []
        for variable in reversed(self.layout.derived):
            if variable.name in wanted:
                wanted |= variable.parents
                earlier.append(variable.name)
        for ancestor in earlier[:0:-1]:
            self[ancestor]
        return evaluate(self.layout.recipes[name], self)

    def setting(self, values: Mapping[str, Any], token: Hashable = None) -> Rows:
        """A view with other values in some columns. A constant is its own token."""
        tokens = {name: token if np.ndim(value) else float(value) for name, value in values.items()}
        return replace(self, columns={**self.columns, **values}, tokens={**self.tokens, **tokens})

    def seen_as(self, layout: Layout) -> Rows:
        """The same rows, with other roles."""
        if layout == self.layout:
            return self

        def view() -> Rows:
            return replace(self, layout=layout, lasting=self.lasting(layout, Memo), scratch=Memo())

        return self.cached(layout, None, view)

    def enrolled(self) -> Rows:
        """A view in which the first step's functions are predicted for everyone, and not only within the trial."""
        return self.setting({IN_TRIAL: np.float64(1)}) if self.layout.participation else self

    def with_fold(self, fold: Array | None) -> Rows:
        return self if fold is self.fold else replace(self, fold=fold)

    def fresh(self) -> Rows:
        """The same rows, having forgotten all fits."""
        return replace(self, scratch=Memo())

    def cached(self, key: Hashable, uses: Collection[str] | None, compute: Callable[[], T], lasting: bool = False) -> T:
        """`compute()`, which reads only the columns `uses` (None: any), once for all views that agree on those."""
        tokens = self.tokens
        if uses is not None and tokens:
            inputs = self.layout.inputs
            read = frozenset((*self.layout.events, IN_TRIAL)).union(*(inputs.get(name, (name,)) for name in uses))
            tokens = {name: token for name, token in tokens.items() if name in read}
        store = self.lasting if lasting else self.scratch
        return store((key, frozenset(tokens.items()), None if lasting else id(self.fold)), compute)

    def uniforms(self, purpose: str) -> Array:
        """A uniform for each row, which it keeps in any block, piece or resample."""
        if self.origin:
            chosen, size = self.origin
            return self.streams[0].generator(purpose, 1).random(size)[chosen][:, None]
        return np.stack([stream.generator(purpose, 1).random(self.shape[2]) for stream in self.streams])[:, None]

    def at_risk(self, step: int) -> Array | None:
        """The rows in the trial with no censoring and no event before a step. None means all, as before any step."""
        layout, participation = self.layout, self.layout.participation
        if step == 0 and participation and IN_TRIAL not in self.tokens:
            return self[participation] == 1
        if step <= 0 or not (layout.censoring or layout.events or participation):
            return None

        def compute() -> Array | None:
            for earlier in range(STRIDE, step, STRIDE):
                self.at_risk(earlier)
            event = layout.steps[step - 1].outcome
            stayed = both(self.uncensored(step - 1), self[event] == 0 if event else None)
            return both(stayed, self[participation] == 1) if participation and np.ndim(self[participation]) else stayed

        return self.cached(("at risk", step), layout.censoring, compute, lasting=True)

    def uncensored(self, step: int) -> Array | None:
        """The rows at risk at a step whose outcome of that step is seen."""
        censoring = self.layout.steps[step].censoring
        return both(self.at_risk(step), self[censoring] == 0 if censoring and np.ndim(self[censoring]) else None)

    def take(self, replicate: int, rows: Array) -> Rows:
        """A batch of resamples of one data set: `rows` has the axes (resample, row)."""
        columns = {name: values[replicate, 0][rows][:, None] for name, values in self.columns.items()}
        streams = [self.streams[replicate]] * len(rows)
        return Rows(self.layout, columns, (len(rows), 1, rows.shape[1]), streams, origin=(rows, self.shape[2]))


def within_trial(columns: dict[str, Array], layout: Layout) -> dict[str, Array]:
    """The columns with blanks for what is seen only in the trial."""
    return columns | {
        name: np.where(columns[str(layout.participation)] == 1, columns[name], np.nan) for name in layout.of_trial
    }
