"""Folds, resamples and variances follow the roles `cluster` and `strata`."""

import numpy as np
import pytest
from helpers import ROLES, estimate, rows, study

import simstudy_tmle as st

CLUSTERS = {
    "site": "clusters(12, weights=gamma(3, 1))",
    "a": "allocate(0.5, unit=site)",
    "y": "normal(a + shared(normal(0, 1), by=site), 1)",
}
BY_SITE = ROLES | {"cluster": "site"}


def difference(frame):
    return frame.y[frame.a == 1].mean() - frame.y[frame.a == 0].mean()


def test_folds_take_whole_clusters():
    frame = st.sample(study(CLUSTERS, roles=BY_SITE, analysis={"folds": 3}))
    by_site = frame.groupby("site").fold
    assert (by_site.nunique() == 1).all() and list(by_site.first().value_counts()) == [4, 4, 4]


def test_the_jackknife_leaves_out_whole_clusters():
    frame = st.sample(study(CLUSTERS, roles=BY_SITE))
    left_out = np.array([difference(frame[frame.site != site]) for site in range(1, 13)])
    [row] = estimate(frame, roles=BY_SITE, estimators="naive", analysis={"se": "jackknife"}).itertuples()
    assert row.se == pytest.approx(np.sqrt(11 * left_out.var())) and row.interval_df == 11


def test_the_bootstrap_draws_whole_clusters():
    frame, rng = st.sample(study(CLUSTERS, roles=BY_SITE)), np.random.default_rng(1)
    sums, sizes = frame.groupby("site").y.agg(["sum", "size"]).to_numpy().T
    drawn = rng.integers(12, size=(20_000, 12))
    keys = {"roles": {"cluster": "site"}, "estimands": "mean(y)", "analysis": {"se": "bootstrap", "resamples": 400}}
    expected = (sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)).std()
    assert estimate(frame, **keys).se[0] == pytest.approx(expected, rel=4 / np.sqrt(2 * 400))


W = {"w": "bernoulli(0.4)"}


@pytest.mark.parametrize(
    ("variables", "roles", "estimand"),
    [
        (W | {"z": "allocate(0.5, by=w)", "a": "bernoulli(0.1 + 0.7*z)"}, {"instrument": "z"}, "late"),
        (W | {"s": "bernoulli(0.5)", "a": "allocate(0.5, by=w)"}, {"participation": "s"}, "ate"),
    ],
)
def test_strata_are_those_of_what_was_allocated(variables, roles, estimand):
    """No model adjusts for w, so the plain standard error would be 1.8 times the spread."""
    keys = {"estimands": estimand, "analysis": {"outcome": "a", "propensity": 1} | dict.fromkeys(roles, 1)}
    variables, roles = variables | {"y": "normal(a + 3*w, 1)"}, ROLES | roles | {"strata": "w"}
    found = rows(variables, 600, 400, roles, decomposition=False, **keys)
    assert found.se.mean() == pytest.approx(found.estimate.std(), rel=4 / np.sqrt(2 * 400))
