"""Shortcuts for studies written as text."""

from textwrap import dedent

import pytest
from helpers import BASE_TEXT

from simstudy_tmle.core.errors import StudyError
from simstudy_tmle.reading.loading import load_text

TIME_TEXT = """\
replicates: 2
dgp:
  parameters: {T: 3}
  variables:
    W: normal(0, 1)
    L[0]: 0
    A[0]: 0
    for t in 1..T:
      L[t]: normal(0.5*W + 0.3*L[t-1] - 0.4*A[t-1], 1)
      A[t]: bernoulli(expit(0.4*L[t] + 0.8*A[t-1]))
    Y: bernoulli(expit(0.3*W + 0.6*L[T] - 0.3*sum(A[t] for t in 1..T)))
  variants:
    poor:
      for t in 1..T:
        A[t]: bernoulli(expit(2*L[t]))
roles:
  treatment: A[1..T]
  outcome: Y
regimes:
  always: 1
  when_high: L[t] > 0
estimands: [ate(always, when_high)]
grid:
  n: 100
  variant: [base, poor]
analysis:
  outcome: W + L[1..t] + A[1..t]
  propensity: L[t] + A[t-1]
"""


def edited(*changes, text=BASE_TEXT):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


def load(text, overrides=None):
    return load_text(dedent(text), "study", overrides)


def problems(text, overrides=None):
    with pytest.raises(StudyError) as caught:
        load(text, overrides)
    return caught.value.problems


def line_of(text, part):
    return text.count("\n", 0, text.index(part)) + 1


def meaning(study):
    """All that decides a study's numbers, and the labels of its analyses."""
    cells = [
        (cell.keys, cell.process, cell.estimands, cell.decomposition, [_labelled(each) for each in cell.analyses])
        for cell in study.cells
    ]
    return study.seed, study.replicates, cells


def _labelled(analysis):
    return analysis.scenario, analysis.estimator, analysis
