"""Studies with a planted cause get that cause, and those with none get none."""

import numpy as np
import pandas as pd
import pytest
from helpers import BINARY, DATA, OVER_TIME, POINT, ROLES, TIME_ROLES, run, study

import simstudy_tmle as st
from simstudy_tmle.diagnostics.confounding import is_confounded
from simstudy_tmle.estimands.calls import instrument

CURVED = POINT | {"y": "normal(2*a + x1 + 2*x2, 1)"}
POOR = CURVED | {"a": "bernoulli(expit(3*x2))"}
HIDDEN = {"u": "normal(0, 1)", "x": "normal(0, 1)", "a": "bernoulli(expit(x + u))", "y": "normal(a + x + u, 1)"}
WIDE = {
    "X[1..6]": "normal(0, 1)",
    "a": "bernoulli(expit(0.4*sum(X[j] for j in 1..6)))",
    "y": "normal(a + sum(X[j] for j in 1..6), 1)",
}
MISSING = {"x": "normal(0, 1)", "c": "bernoulli(expit(x))", "y": "normal(x, 1)"}
TRIAL = {"x": "normal(0, 1)", "a": "bernoulli(0.5)"}
WEAK = {"u": "normal(0, 1)", "z": "bernoulli(0.5)", "a": "bernoulli(expit(0.3*z + 2*u))", "y": "normal(a + u, 1)"}
SITES = {"s": "clusters(20)", "u": "shared(normal(0, 1), by=s)", "a": "allocate(0.5, unit=s)", "y": "normal(u, 1)"}
FEW_SITES = SITES | {"s": "clusters(6)"}
DEEP = {"learner": "forest", "params": {"n_estimators": 10, "min_samples_leaf": 1}}
COARSE = {"learner": "forest", "params": {"n_estimators": 10, "min_samples_leaf": 10, "max_features": 2}}


def planted(variables, estimator, n=(200, 800), replicates=200, **analysis):
    return study(variables, list(n), replicates, estimators=estimator, analysis=analysis, decomposition={"size": 1024})


# The study, the cause, the reason, and words that the verdict must have.
PLANTED = {
    "outcome wrong": (planted(CURVED, "gcomp", outcome="a + x1"), "bias", "plugin_bias", "outcome fit does not conv"),
    "propensity wrong": (planted(CURVED, "ipw", propensity="x1"), "bias", "wrong_weights", "propensity fit does not"),
    "both wrong": (planted(CURVED, "aipw", outcome="a", propensity="x1"), "bias", "both_wrong", "worse with n"),
    "one wrong": (planted(CURVED, "aipw", outcome="a + x1"), "se_too_large", "one_fit_wrong", "outcome fit does not"),
    "one wrong, one n": (planted(CURVED, "aipw", [800], outcome="a + x1"), "se_too_large", "large_interaction", "fit"),
    "slow learners": (
        planted(WIDE, "aipw", (200, 800), 40, outcome=COARSE, propensity=COARSE, folds=2),
        *("bias", "slow_learners", "falls only as"),
    ),
    "overfitting": (
        planted(POINT, "aipw", [200], 60, outcome=DEEP, propensity=DEEP, folds=1),
        *("se_too_small", "overfitting", "folds: 5"),
    ),
    "clipping": (planted(CURVED, "ipw", clip=0.35, normalize=True), "bias", "clipping", "smaller clip"),
    "hidden confounding": (
        study(HIDDEN, 300, 60, ROLES | {"hidden": "u"}),
        *("bias", "identification", "hidden variable"),
    ),
    "weights as known": (planted(CURVED, "ipw", se="influence"), "se_too_large", "weights_as_known", "as known"),
    "small n": (
        planted(TRIAL | {"y": "normal(a + x, 1)"}, "gcomp", (12, 300), 600),
        "se_too_small",
        "small_sample",
        "improves",
    ),
    "rare outcome": (
        planted(TRIAL | {"y": "bernoulli(0.025)"}, "naive", [200], 1000) | {"estimands": "mean(treated)"},
        *("shape", "skewness", "rare outcome"),
    ),
    "heavy tails": (
        study({"x": "lognormal(0, 2)"}, 100, 600, {}, estimands="mean(x)"),
        *(None, "heavy_tails", "heavy tails"),
    ),
    "poor overlap": (planted(POOR, "tmle", [300], 400, clip=0), None, "overlap", "overlap"),
    "balance on too little": (
        planted(CURVED, "ipw", [300], 60, propensity="x1", balance="entropy"),
        *("bias", "unbalanced", "balance only the formula's columns"),
    ),
    "a wrong model of missingness": (
        study(MISSING, [200, 800], 60, {"outcome": "y", "censoring": "c"}, estimands="mean(y)", estimators="ipw")
        | {"analysis": {"censoring": 1}},
        *("bias", "wrong_weights", "Mend the censoring model"),
    ),
    "strata that are not named": (
        planted({"w": "bernoulli(0.5)", "a": "allocate(0.5, by=w)", "y": "normal(a + 3*w, 1)"}, "naive", [200]),
        *("se_too_large", "strata", "roles.strata"),
    ),
    "a weak instrument": (
        study(WEAK, 250, 400, ROLES | {"instrument": "z", "hidden": "u"}, estimands="late", decomposition=False),
        *(None, f"warning: {instrument.WEAK}", "instrument is weak"),
    ),
    "few clusters": (
        study(FEW_SITES, 120, 1500, ROLES | {"cluster": "s", "hidden": "u"}, estimators="naive"),
        *(None, "few_clusters", "only 6 clusters"),
    ),
    "no terms": (
        planted(CURVED, "gcomp", [200], outcome="a") | {"decomposition": False},
        *("bias", "no_terms", "decomposition: true"),
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cause_is_found(name):
    spec, cause, reason, words = PLANTED[name]
    explanation = run(spec).explain()
    print(explanation)
    [finding, *_] = explanation.findings
    assert (finding.cause, finding.reason) == (cause or finding.cause, reason)
    assert words in " ".join(explanation.split())


def test_terms_that_cancel_are_pointed_out():
    results = run(planted(POOR, "aipw", [300], clip=0.1))
    terms = results.replicates[["linear_term", "interaction"]]
    assert f"correlation {terms.corr().iloc[0, 1]:.2f}" in " ".join(results.explain().split())


def test_a_plugin_is_told_only_what_is_known_of_it():
    @st.estimator
    def shifted(data, fits):
        return data.y[data.a == 1].mean() - data.y[data.a == 0].mean() + 1, 0.2

    results = run(study(TRIAL | {"y": "normal(a, 1)"}, 100, 60, estimators="shifted"))
    assert [each.reason for each in results.explain().findings] == ["own_bias"]
    assert results.summary().bias_source.isna().all()


def test_like_cells_share_a_verdict_and_fine_ones_a_line():
    scenarios = {"right": {}, "wrong": {"outcome": "a", "propensity": 1}}
    results = run(study(CURVED, [200, 400], 60, scenarios=scenarios, estimators=["aipw", "tmle"]))
    verdict, rest = results.explain().paragraphs
    assert "aipw" in verdict and "tmle" in verdict and "aipw and tmle with right" in rest
    assert len(results.explain({"scenario": "right"}).paragraphs) == 1


def test_results_of_an_earlier_release_are_explained():
    results = st.read_results(DATA / "results_format_1")
    assert "So few replicates" in " ".join(results.explain().split())


def normal_rows(shape, bias=0.0, se=1.0, seed=0):
    rows = pd.MultiIndex.from_product(map(range, shape)).to_frame(index=False, name=["study", "estimator", "replicate"])
    return rows.assign(truth=0.0, estimate=np.random.default_rng(seed).normal(bias, 1, len(rows)), se=se)


@pytest.mark.parametrize(("cells", "replicates"), [(1, 500), (20, 30), (40, 200)])
def test_exact_intervals_are_seldom_given_a_cause(cells, replicates):
    def has_cause(seed):
        summary = st.summarize(normal_rows((1, cells, replicates), seed=seed))
        return (summary.coverage_cause != "none").any()

    assert sum(map(has_cause, range(100))) <= 10


def test_the_parts_are_those_of_normal_theory():
    from scipy.stats import norm

    [row] = st.summarize(normal_rows((1, 1, 200_000), 1.0, 0.7)).to_dict("records")
    reach = 0.7 * norm.ppf(0.975)
    biased, centred = norm.cdf(reach - 1) - norm.cdf(-reach - 1), 2 * norm.cdf(reach) - 1
    for name, expected in {"bias": biased - centred, "se": centred - 0.95, "shape": 0}.items():
        assert row[f"due_to_{name}"] == pytest.approx(expected, abs=4 * row[f"due_to_{name}_mcse"])
    assert row["coverage_cause"] == "bias"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (HIDDEN, True),
        (HIDDEN | {"y": "normal(a + x + 0*u, 1)"}, False),
        (HIDDEN | {"a": "bernoulli(expit(x))", "x": "normal(u, 1)"}, False),
        (HIDDEN | {"x": "normal(u, 1)"}, True),
        (HIDDEN | {"x": "exp(u)"}, False),
    ],
)
def test_confounding_follows_the_back_door_criterion(variables, expected):
    [cell] = st.load(study(variables, roles=ROLES | {"hidden": "u"})).cells
    assert is_confounded(cell.process, cell.estimands[0]) == expected


@pytest.mark.parametrize(("treatment", "expected"), [("0.4*L[t]", False), ("0.4*L[t] + W", True)])
def test_confounding_over_time(treatment, expected):
    steps = OVER_TIME["for t in 1..2"] | {"A[t]": f"bernoulli(expit({treatment}))"}
    [cell] = st.load(study(OVER_TIME | {"for t in 1..2": steps}, roles=TIME_ROLES | {"hidden": "W"})).cells
    assert is_confounded(cell.process, cell.estimands[0]) == expected


@pytest.mark.slow
def test_sound_studies_are_seldom_given_a_cause():
    def has_cause(seed):
        variables, keys = (BINARY, CURVED)[seed % 2], {"estimators": ["gcomp", "aipw", "tmle"], "seed": seed}
        return bool(run(study(variables, [500, 1000], 200, **keys)).explain().findings)

    assert sum(map(has_cause, range(60))) <= 6


VARYING = {"x": "normal(0, 1)", "a": "bernoulli(expit(0.8*x - 0.5))", "y": "normal(a + 2*x + 3*a*x, 1)"}
STANDARDISED = VARYING | {"x": "standardize(normal(0, 1))"}


@pytest.mark.parametrize(
    ("estimator", "keys", "reason"),
    [
        ({"method": "ipw", "se": "influence"}, {}, "weights_as_known"),
        ({"method": "regression", "outcome": "a", "weighted": True}, {}, "weights_as_known"),
        ({"method": "regression"}, {}, "coefficient"),
        ({"method": "gcomp", "outcome": "a*x", "se": "model"}, {}, "covariates_fixed"),
        ({"method": "gcomp", "outcome": "a*x"}, {"estimands": "ate(over=covariates)"}, "sample_truth"),
        ({"method": "ipw", "trim": 0.25, "normalize": True}, {}, "trimming"),
        ({"method": "stratification", "subclasses": 2}, {}, "subclasses"),
        ({"method": "matching", "replace": False}, {"estimands": "att"}, "poor_matches"),
        ({"method": "aipw", "outcome": "a*x"}, {"variables": STANDARDISED}, "sample_statistics"),
        ({"method": "naive"}, {"variables": SITES, "roles": ROLES | {"hidden": "u"}}, "clusters"),
    ],
)
def test_what_a_method_assumes_is_named_without_error_terms(estimator, keys, reason):
    spec = study(**{"variables": VARYING, "n": 400, "replicates": 300} | keys, estimators={"it": estimator})
    assert [each.reason for each in run(spec | {"decomposition": False}).explain().findings] == [reason]
