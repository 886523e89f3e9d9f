"""Every estimand's truth, influence function and error terms, against sums over a small discrete law."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import run, study
from scipy import optimize, stats
from scipy.special import expit

import simstudy_tmle as st
from simstudy_tmle.diagnostics.reference import reference_of, true_influence
from simstudy_tmle.estimands.registry import ESTIMANDS
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

# z is a covariate, an instrument or participation, as a case says.
VARIABLES = {
    "w": "categorical(3, 2, 5)",
    "z": "bernoulli(expit(0.3*w - 0.2))",
    "a": "bernoulli(expit(-1 + 0.4*w + 1.5*z))",
    "m": "bernoulli(expit(a - 0.3*w))",
    "y": "bernoulli(expit(-1 + a*(0.2 + 0.6*w) + 0.3*w + 0.5*m))",
}
REGIMES = {"up": "ifelse(w > 0, 1, natural)", "coin": "bernoulli(0.3 + 0.2*w)"}


def the_law():
    d = pd.DataFrame(product(range(3), *[range(2)] * 4), columns=list(VARIABLES), dtype=float)
    chances = {
        "z": expit(0.3 * d.w - 0.2),
        "a": expit(-1 + 0.4 * d.w + 1.5 * d.z),
        "m": expit(d.a - 0.3 * d.w),
        "y": expit(-1 + d.a * (0.2 + 0.6 * d.w) + 0.3 * d.w + 0.5 * d.m),
    }
    mass = np.array([0.3, 0.2, 0.5])[d.w.astype(int)]
    for name, chance in chances.items():
        mass = mass * np.where(d[name] == 1, chance, 1 - chance)
    return d, mass


class Law:
    def __init__(self, data, mass):
        self.p, self.w, self.z, self.a, self.m, self.y = mass, *data.to_numpy().T

    def given(self, values, where=True, by_z=True):
        """Each row's mean of some values in the rows that have its covariates and meet a condition."""
        cell = (2 * self.w + by_z * self.z).astype(int)
        return np.bincount(cell, self.p * where * values)[cell] / np.bincount(cell, self.p * where)[cell]

    def over(self, values, among=1.0):
        return (self.p * among) @ values / (self.p * among).sum()

    def q(self, arm, of=None):
        return self.given(self.y if of is None else of, self.a == arm)

    def effect(self, among=1.0, of=None):
        return self.over(self.q(1, of) - self.q(0, of), among)

    def slope(self):
        v = self.a - self.given(self.a)
        return self.over(v * (self.y - self.given(self.y))) / self.over(v * v)

    def of_instrument(self, values):
        return self.over(self.given(values, self.z == 1, False) - self.given(values, self.z == 0, False))

    def transported(self, among):
        one, zero = (self.given(self.y, (self.z == 1) & (self.a == arm), False) for arm in (1, 0))
        return self.over(one - zero, among)


def odds(p):
    return p / (1 - p)


CASES = {
    "mean(control)": lambda d: d.over(d.q(0)),
    "mean(y, among=a == 1)": lambda d: d.over(d.y, d.a),
    "mean(up)": lambda d: d.over(np.where((d.w > 0) | (d.a == 1), d.q(1), d.q(0))),
    "mean(coin, among=a == 0)": lambda d: d.over(d.q(0) + (0.3 + 0.2 * d.w) * (d.q(1) - d.q(0)), 1 - d.a),
    "variance(w)": lambda d: d.over((d.w - d.over(d.w)) ** 2),
    "ate": lambda d: d.effect(),
    "ate(up, observed)": lambda d: d.over((d.w > 0) * (1 - d.a) * (d.q(1) - d.q(0))),
    "att": lambda d: d.effect(d.a),
    "atc": lambda d: d.effect(1 - d.a),
    "ate(among=w == 2) - ate(among=w < 2)": lambda d: d.effect(d.w == 2) - d.effect(d.w < 2),
    "ate(among=a == 1 or w == 0)": lambda d: d.effect((d.a == 1) | (d.w == 0)),
    "ate(of=m)": lambda d: d.effect(of=d.m),
    "ate(of=3*y - m + w)": lambda d: d.effect(of=3 * d.y - d.m + d.w),
    "rr": lambda d: np.log(d.over(d.q(1)) / d.over(d.q(0))),
    "1 - rr(among=a == 1)": lambda d: 1 - d.over(d.q(1), d.a) / d.over(d.q(0), d.a),
    "or": lambda d: np.log(odds(d.over(d.q(1))) / odds(d.over(d.q(0)))),
    "sqrt(or) / abs(ate)": lambda d: np.sqrt(odds(d.over(d.q(1))) / odds(d.over(d.q(0)))) / abs(d.effect()),
    "ato": lambda d: d.effect(d.given(d.a) * (1 - d.given(d.a))),
    "plr": lambda d: d.slope(),
    "late": lambda d: d.of_instrument(d.y) / d.of_instrument(d.a),
    "ate(among=z == 0)": lambda d: d.transported(1 - d.z),
    "ate(among=z == 1) + ate": lambda d: d.transported(d.z) + d.transported(1.0),
    "att + 0": lambda d: d.transported(d.z * d.a),
}
FURTHER_ROLES = {"late": "instrument"} | dict.fromkeys(list(CASES)[-3:], "participation")


def spec_of(estimand, **keys):
    roles = {"treatment": "a", "outcome": "y"} | ({FURTHER_ROLES[estimand]: "z"} if estimand in FURTHER_ROLES else {})
    return study(VARIABLES, 400, 3, roles, regimes=REGIMES, estimands={"it": estimand}, **keys)


def test_every_registered_estimand_has_a_case():
    assert {text.partition("(")[0] for text in CASES} | {"quantile"} >= set(ESTIMANDS)


@pytest.mark.parametrize("estimand", CASES)
def test_the_truth_and_the_influence_function(estimand):
    (records, mass), [cell] = the_law(), st.load(spec_of(estimand)).cells

    def functional(data, weights):
        return CASES[estimand](Law(data, weights))

    [truth] = reference_of(cell).values()
    derivative = st.gateaux(functional, records, weights=mass, step=1e-7)
    columns = {name: records[name].to_numpy()[None, None] for name in records}
    points = Rows(cell.process.layout, columns, (1, 1, len(records)), [Streams(1, 1, 1)])
    assert (truth.value, truth.error) == pytest.approx((functional(records, mass), 0), abs=1e-12)
    with np.errstate(divide="ignore"):  # as in a run
        found = true_influence(cell.process, cell.estimands[0], truth.parts, points).ravel()
    assert found == pytest.approx(derivative, abs=1e-5, rel=1e-6)
    assert truth.bound.variance == pytest.approx(mass @ derivative**2, rel=1e-5)


LINEAR = [
    *("mean(up)", "mean(coin, among=a == 0)", "ate(among=w == 2) - ate(among=w < 2)", "ate(of=3*y - m + w)"),
    *("ate(among=a == 1 or w == 0)", "ate(among=z == 0)", "att + 0", "late", "1 - rr(among=a == 1)"),
]


@pytest.mark.parametrize("estimand", LINEAR)
def test_the_terms_by_quadrature_equal_those_over_simulated_records(estimand):
    keys = {"estimators": ["gcomp", "ipw", "aipw", "tmle"], "analysis": {"outcome": "a", "propensity": "w", "folds": 2}}
    exact = run(spec_of(estimand, **keys)).replicates
    terms = exact[["linear_term", "interaction", "remainder", "plugin_bias"]].sum(axis=1)
    assert list(terms) == pytest.approx(list(exact.estimate - exact.truth), abs=1e-10)
    assert exact.query("estimator in ('aipw', 'tmle')").plugin_bias.abs().max() < 1e-8
    sampled = run(spec_of(estimand, decomposition={"population": "sample", "size": 50_000}, **keys)).replicates
    assert ((exact.remainder - sampled.remainder).abs() <= 4.5 * sampled.reference_error + 1e-10).all()


@pytest.mark.parametrize("estimand", ["mean(up)", "ato", "plr"])
def test_the_remainder_is_the_law_s_mean_of_the_fitted_influence_function(estimand):
    """With models of an intercept alone, that function is simple to write down."""
    spec = spec_of(estimand, analysis={"outcome": 1, "propensity": 1, "outcome_fit": "per_arm"})
    d, mass = the_law()
    for row in run(spec).replicates.itertuples():
        data = st.sample(spec, replicate=row.replicate)
        g, q = data.a.mean(), data.groupby("a").y.mean().to_numpy()
        if estimand == "mean(up)":
            weight = np.where(d.w > 0, d.a / g, 1)
            fitted = np.where(d.w > 0, q[1], q[d.a.astype(int)]) + weight * (d.y - q[d.a.astype(int)]) - row.estimate
        else:
            fitted = (d.a - g) * (d.y - data.y.mean() - row.estimate * (d.a - g)) / (g * (1 - g))
        assert row.remainder == pytest.approx(row.estimate - row.truth + mass @ fitted, abs=1e-9)


@pytest.mark.parametrize("among", [False, True])
def test_a_regimes_quantile(among):
    """The outcome is normal given a binary covariate, so its law under a regime is a mixture of two."""
    variables = {"w": "bernoulli(0.4)", "a": "bernoulli(0.3 + 0.4*w)", "y": "normal(a + 2*w, 1 + w)"}
    spec = study(variables, 300, 2, estimands=f"quantile(control, 0.8{', among=a == 1' * among})", estimators="ipw")
    spec["analysis"] = {"propensity": 1, "se": "influence"}
    shares = np.array([0.6 * 0.3, 0.4 * 0.7]) / 0.46 if among else np.array([0.6, 0.4])
    law = stats.norm([0, 2], [1, 2])
    truth = optimize.brentq(lambda q: shares @ law.cdf(q) - 0.8, -5, 10)
    for row in run(spec).replicates.itertuples():
        assert abs(row.truth - truth) <= 4 * row.truth_error + 1e-9 and row.truth_error < 1e-5
        d = st.sample(spec, replicate=row.replicate)
        g, below = 0.3 + 0.4 * d.w, law.cdf(truth)[d.w.astype(int)]
        target, weight = (d.a / 0.46, g / 0.46) if among else (1, 1)
        of_mean = target * (below - 0.8) + weight * (1 - d.a) / (1 - g) * ((d.y <= truth) - below)
        assert row.linear_term == pytest.approx(-of_mean.mean() / (shares @ law.pdf(truth)), rel=2e-3)

        # With equal weights, the fitted influence function is (1 - A) (p - 1{Y <= q}) times a constant.
        controls, share = d.y[d.a == 0], (d.y[d.a == 0] <= row.estimate).mean()
        sparsity = row.se / np.sqrt(share * (1 - share) / len(controls))
        gaps = law.cdf(row.estimate) - share
        in_target = (0.46 / d.a.mean() if among else 1) * (share - 0.8)
        of_fit = np.array([0.6 * 0.7, 0.4 * 0.3]) @ gaps / (1 - d.a.mean()) + in_target
        assert row.remainder == pytest.approx(row.estimate - row.truth - sparsity * of_fit, abs=1e-4)
