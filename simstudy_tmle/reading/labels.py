"""Checking the names under `labels`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from simstudy_tmle.core.columns import LABELS, MEASURES, RESERVED
from simstudy_tmle.core.errors import nearest, shorten
from simstudy_tmle.model.study import Cell
from simstudy_tmle.reading.file.schema import StudySpec


def unused_labels(spec: StudySpec, cells: Sequence[Cell]) -> Iterator[str]:
    """A notice for each label of nothing. It is no error, since `--set` may have left an estimator out."""
    if not spec.labels:
        return
    names = {*spec.scenarios, *spec.estimators, *spec.estimands, *spec.regimes, *spec.dgp.parameters}
    names |= {*spec.dgp.variants, *LABELS, *MEASURES}
    for cell in cells:
        names |= {*cell.keys, *(value for value in cell.keys.values() if isinstance(value, str))}
        names |= {variable.name for variable in cell.process.variables}
        names |= {name for each in cell.analyses for name in (each.scenario, each.estimator)}
    for name in spec.labels:
        if name not in names and name not in RESERVED:
            close = nearest(name, sorted(names))
            hint = f"; did you mean '{close}'?" if close else ""
            yield f"labels has '{shorten(name)}', which names nothing in this study{hint}"
