"""Taking a block's integrals over reference populations."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from simstudy_tmle.estimation.functional import Fitted, Survey, Totals
from simstudy_tmle.process import population
from simstudy_tmle.process.population import Population

VALUES_AT_ONCE = 2**17
FEWEST_POINTS = 512
MOST_OVER_TIME = 2048  # so that most blocks share one size of piece, and with it the costly true functions
MOST_DOUBLED = 2**19

_quadrature_of = lru_cache(maxsize=4)(population.quadrature)
_records_of = lru_cache(maxsize=2)(population.records)
_draws_under = lru_cache(maxsize=256)(population.draws_under)


def take_surveys(surveys: Mapping[Fitted, Sequence[Survey]], seed: int, deals: bool) -> dict[Fitted, Totals]:
    """Each integral with the axes (replicate, set): the mean over folds, weighted by their sizes.

    With `deals`, each point is predicted by one fold's fits, and not by all. The folds' integrands are much alike, so
    twice the points make up for that.
    """
    groups: dict[Hashable, list[tuple[Fitted, Survey]]] = {}
    for fit, wanted in surveys.items():
        for survey in wanted:
            draws = survey.regime and _draws_under(survey.process, survey.regime)
            if deals and survey.may_be_dealt and fit.nuisances.folds > 1 and survey.size <= MOST_DOUBLED:
                survey = replace(survey, size=2 * survey.size)
            groups.setdefault((survey.process, survey.size, draws), []).append((fit, survey))
    totals: dict[Fitted, Totals] = {fit: {} for fit in surveys}
    for group in groups.values():
        first, regimes = group[0][1], dict.fromkeys(survey.regime for _, survey in group)
        if first.regime:
            points = _quadrature_of(first.process, tuple(regimes), first.size, seed)
        else:
            points = _records_of(first.process, first.size, seed)
        _integrate(group, points, totals, deals)
    return totals


def _integrate(
    group: Sequence[tuple[Fitted, Survey]], points: Population, totals: dict[Fitted, Totals], deals: bool
) -> None:
    """The pieces are the outer loop, so that fits which scenarios share predict each piece once, in cache."""
    shares = {fit: fit.nuisances.held_out.mean(axis=-1, keepdims=True) for fit, _ in group}
    members = max(len(share) if deals else share.size for share in shares.values())
    in_cache = max(2 ** int(np.log2(VALUES_AT_ONCE / members)), FEWEST_POINTS)
    for kept in points.pieces(min(in_cache, MOST_OVER_TIME) if len(points.layout.steps) > 1 else in_cache):
        piece = kept.fresh()
        for fit, survey in group:
            own = piece.dealt(shares[fit]) if deals and survey.may_be_dealt else piece
            for name, sums in survey.integrands(own).items():
                so_far = totals[fit].setdefault(name, np.zeros((fit.rows.shape[0], points.sets)))
                so_far[:, piece.sets] += (shares[fit] * sums).sum(axis=1)
        piece.rows.scratch.clear()  # now, so that the next piece gets the same, cached, memory
