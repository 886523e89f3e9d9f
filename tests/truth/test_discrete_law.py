"""Two times with censoring, on a law small enough to enumerate here, record by record."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import run, study
from scipy.special import expit

import simstudy_tmle as st
from simstudy_tmle.diagnostics.reference import true_influence
from simstudy_tmle.estimation.functional import TruePart
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

LOGITS = {
    "L1": "-0.2",
    "A1": "0.3 - 0.8*L1",
    "C1": "-2 + 0.6*L1 - 0.4*A1",
    "E1": "-1.5 + 0.7*L1 - 0.5*A1",
    "L2": "-0.3 + 0.9*L1 + 0.6*A1",
    "A2": "-0.4 + 0.7*L2 + 0.5*A1",
    "C2": "-1.8 - 0.5*L2 + 0.4*A2",
    "E2": "-0.6 + 0.8*L2 - 0.7*A2 + 0.5*L1*A1",
}
REGIMES = {"static": 1, "dynamic": "L[t] == 1", "stochastic": "bernoulli(0.3 + 0.4*L[t])"}
TREATS = {"static": lambda L: 1 + 0 * L, "dynamic": lambda L: L, "stochastic": lambda L: 0.3 + 0.4 * L}
LAWS = {"plain": ("C1", "C2", "E1"), "censored": ("E1",), "survival": ()}  # the variables that each leaves out


def enumerate_law(kind):
    """Every possible record, in which left-out and blank cells are 0, with its probability."""
    records = pd.DataFrame(product([0.0, 1.0], repeat=8), columns=list(LOGITS))
    mass, going = np.ones(len(records)), np.ones(len(records), bool)
    for name, logit in LOGITS.items():
        chance = expit(records.eval(logit) + np.zeros(len(records))) * going * (name not in LAWS[kind])
        mass *= np.where(records[name], chance, 1 - chance)
        going &= (records[name] == 0) | (name[0] in "LA")
    return records[mass > 0].reset_index(drop=True), mass[mass > 0]


def g_formula(records, weights, regime):
    """The regime's mean as a functional of any weights on the records."""
    values = records.to_numpy()

    def value(index, chosen):
        if index == 8:
            return 0.0
        name, one = records.columns[index], chosen & (values[:, index] == 1)
        if name[0] == "C":
            return value(index + 1, chosen & ~one)
        chance = (
            TREATS[regime](values[chosen][0, index - 1])
            if name[0] == "A"
            else weights[one].sum() / weights[chosen].sum()
        )
        if_one = 0 if chance == 0 else 1 if name[0] == "E" else value(index + 1, one)
        return chance * if_one + (0 if chance == 1 else (1 - chance) * value(index + 1, chosen & ~one))

    return value(0, np.ones(len(values), bool))


def spec_of(kind, regime, **keys):
    variables = {name: f"bernoulli(expit({logit}))" for name, logit in LOGITS.items() if name not in LAWS[kind]}
    roles = {"treatment": "A[1..2]", "outcome": "E[1..2]" if kind == "survival" else "E2"}
    roles |= {} if kind == "plain" else {"censoring": "C[1..2]"}
    return study(variables, 800, 2, roles, regimes={"d": REGIMES[regime]}, estimands="mean(d)", **keys)


def fitted_influence(records, data, regime, kind, estimate):
    """φ̂ for saturated models in L[t] and A[t], which are cell means, and a constant propensity and censoring."""
    at_risk = {1: data, 2: data[(data.C1 == 0) & (data.E1 == 0)]}
    regressions = {}

    def averaged(t, rows):
        chance = TREATS[regime](rows[f"L{t}"])
        return sum(
            p * regressions[t].loc[list(zip(rows[f"L{t}"], [a] * len(rows), strict=True))].to_numpy()
            for a, p in ((1, chance), (0, 1 - chance))
        )

    def following(t, rows):
        return rows.E2 if t == 2 else np.where(rows.E1, 1, averaged(2, rows))

    for t in (2, 1):
        seen = at_risk[t][at_risk[t][f"C{t}"] == 0]
        regressions[t] = pd.Series(following(t, seen), seen.index).groupby([seen[f"L{t}"], seen[f"A{t}"]]).mean()
    total, weight = averaged(1, records) - estimate, 1.0
    for t in (1, 2):
        a, chance, share = records[f"A{t}"], TREATS[regime](records[f"L{t}"]), at_risk[t][f"A{t}"].mean()
        weight = (
            weight
            * np.where(a, chance / share, (1 - chance) / (1 - share))
            * (1 - records[f"C{t}"])
            / (1 - at_risk[t][f"C{t}"].mean())
        )
        total = total + weight * (
            following(t, records) - regressions[t].loc[list(zip(records[f"L{t}"], a, strict=True))].to_numpy()
        )
        weight = weight * (1 - records[f"E{t}"])
    return np.asarray(total)


@pytest.mark.parametrize("kind", LAWS)
@pytest.mark.parametrize("regime", REGIMES)
def test_truth_influence_and_interaction_are_exact(kind, regime):
    records, mass = enumerate_law(kind)
    truth = g_formula(records, mass, regime)
    derivative = st.gateaux(lambda data, weights: g_formula(data, weights, regime), records, weights=mass, step=1e-7)
    analysis = {"outcome": "L[t] * A[t]", "propensity": 1} | ({} if kind == "plain" else {"censoring": 1})
    spec = spec_of(kind, regime, analysis=analysis)
    [cell] = st.load(spec).cells
    columns = {name: records[name].to_numpy()[None, None] for name in cell.process.layout.columns}
    points = Rows(cell.process.layout, columns, (1, 1, len(records)), [Streams(1, 1, 1)])
    assert true_influence(cell.process, cell.estimands[0], [TruePart(truth)], points).ravel() == pytest.approx(
        derivative, abs=1e-6
    )

    for row in run(spec).replicates.itertuples():
        data = st.sample(spec, replicate=row.replicate).reindex(columns=records.columns).fillna(0)
        data["E2"] *= 1 - data.E1
        shares = data.value_counts(normalize=True).reindex(pd.MultiIndex.from_frame(records), fill_value=0).to_numpy()
        fitted = fitted_influence(records, data, regime, kind, row.estimate)
        assert (row.truth, row.truth_error, row.reference_error) == (pytest.approx(truth, abs=1e-14), 0, 0)
        assert shares @ fitted == pytest.approx(0, abs=1e-8)
        assert row.linear_term == pytest.approx(shares @ derivative, abs=1e-7)
        assert row.interaction == pytest.approx((shares - mass) @ (fitted - derivative), abs=1e-7)
        assert row.efficient_sd == pytest.approx(np.sqrt(mass @ derivative**2 / 800), rel=1e-6)


def test_the_risk_by_an_earlier_time():
    spec = spec_of("survival", "static") | {"estimands": "mean(d, time=1)"}
    expected = expit(-0.2) * expit(-1.3) + expit(0.2) * expit(-2)
    found = run(spec).replicates
    assert found.truth[0] == pytest.approx(expected, abs=1e-14) and len(found.score_by_time[0]) == 1
