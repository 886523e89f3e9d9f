"""What can still be checked when the process or the roles have errors, so that time order is unknown."""

from __future__ import annotations

from dataclasses import replace

from simstudy_tmle.core.errors import Problems
from simstudy_tmle.estimands.expression import check_names
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.layout import Layout
from simstudy_tmle.reading.file.document import Document
from simstudy_tmle.reading.file.schema import QuestionSpec
from simstudy_tmle.reading.question.analyses import AnalysisReader
from simstudy_tmle.reading.question.estimands import excusing_lost_regimes, with_natural, written_estimands


def proofread(spec: QuestionSpec, scope: Scope, document: Document, problems: Problems) -> None:
    """Check syntax, names and numbers, with every variable allowed everywhere and no value for `t`."""
    scope = replace(scope, broken=scope.broken | {"t"})
    for name, texts in spec.regimes.items():
        for text in texts:
            with problems.at(document.place("regimes", name)):
                with_natural(scope).drawing(name).resolve(parse(text))
    for _, written, place in written_estimands(spec, document):
        with problems.at(place):
            check_names(parse(written.value), spec.regimes, excusing_lost_regimes(scope, document))
    layout = Layout(tuple(scope.columns), (), (), False, False)
    AnalysisReader(document, layout, scope, [], problems).read(spec)
