"""Whether the data can say anything about a shift or a target population, judged on some example rows."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.diagnostics.reference import oracle_of
from simstudy_tmle.estimation.weighting.laws import Law, true_law
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Node, Number, draws
from simstudy_tmle.model.layout import Process, Regime, Step
from simstudy_tmle.process.operators.shifting import ShiftingPolicy
from simstudy_tmle.process.oracle import Underivable
from simstudy_tmle.process.rows import Rows

MOST_BEYOND = 0.05  # the share of rows that may be shifted past all that the data hold, as in the tail of a normal law


def check_overlap(among: Node | None, rows: Rows, process: Process) -> None:
    """Some of a target population may have no chance of being in the trial, as a study may intend, but not all."""
    try:
        [chance] = oracle_of(process).participation()
    except Underivable:
        return
    inside = np.broadcast_to(evaluate(among or Number(1.0), rows), rows.shape) != 0
    if inside.any() and not chance(rows)[inside].any():
        raise InputError("there is no overlap: no row of the target population has any chance of being in the trial")


def check_shift(regime: Regime, rows: Rows, process: Process | None) -> None:
    layout = rows.layout
    if layout.participation:
        raise InputError("natural is not known outside the trial, so a shift cannot go with the role participation")
    if any(draws(rule) for rule in regime.rules if rule):
        raise InputError("a regime that uses natural cannot hold a draw too: its density ratio is not derived")
    policy = ShiftingPolicy(regime, layout)
    for index, step in enumerate(layout.steps):
        if not policy.changes(index):
            continue
        treatment, at_risk = str(step.treatment), rows.at_risk(index)
        chosen = np.broadcast_to(True if at_risk is None else at_risk, rows.shape)
        given, shifted = rows[treatment][chosen], np.broadcast_to(policy.shifted(rows, index), rows.shape)[chosen]
        if not given.size:
            continue
        if step.levels or step.is_count:
            _check_values(regime, step, shifted, layout.is_private)
        else:
            nudged = rows.setting({treatment: rows[treatment] + 1e-7 * given.std()}, "nudged")
            _check_no_pile(
                regime, treatment, np.broadcast_to(policy.shifted(nudged, index), rows.shape)[chosen] == shifted
            )
        beyond, most = (shifted < given.min()) | (shifted > given.max()), MOST_BEYOND
        if process and (law := _true_law(process, index)):
            beyond, most = law.probability(policy.branches(rows, index)[0][0])[chosen] == 0, 0.0
        if beyond.mean() > most:
            raise InputError(
                f"the regime '{regime.name}' shifts {100 * beyond.mean():.2g}% of the rows beyond the support of "
                f"'{treatment}'; leave those as they are, as in ifelse(natural + 1 <= LARGEST, natural + 1, natural)"
            )


def _check_values(regime: Regime, step: Step, shifted: Array, is_private: bool) -> None:
    last = step.levels - 1 if step.levels else np.inf
    wrong = shifted[~((shifted == np.rint(shifted)) & (shifted >= 0) & (shifted <= last))]
    if wrong.size:
        takes = f"the values 0 to {last}" if step.levels else "whole numbers from 0"
        given = "values" if is_private else f"{wrong[0]:g},"
        raise InputError(
            f"the regime '{regime.name}' gives {given} beyond the support of '{step.treatment}', which takes "
            f"{takes}; leave such rows as they are, as in ifelse(natural >= 1, natural - 1, natural)"
        )


def _check_no_pile(regime: Regime, treatment: str, is_flat: Array) -> None:
    if is_flat.any():
        raise InputError(
            f"the regime '{regime.name}' piles the continuous treatment '{treatment}' on one value, so it has no "
            "density ratio; leave those rows as they are: write ifelse(natural >= 1, natural - 1, natural), and not "
            "max(natural - 1, 0)"
        )


def _true_law(process: Process, index: int) -> Law | None:
    try:
        return true_law(oracle_of(process), index, "propensity")
    except Underivable:
        return None
