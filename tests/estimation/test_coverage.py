"""Every method, estimand and default learner with right models, over kind and hostile processes.

A cell may cover badly because the problem is hard, and then its rivals do too. One that stands alone is a fault.
"""

import numpy as np
import pytest
from helpers import ROLES, run, study

pytestmark = pytest.mark.slow

BASE = {"x": "normal(0, 1)", "w": "bernoulli(0.4)", "a": "bernoulli(expit(0.4*x - 0.3*w))"}
LINEAR = "normal(5 + a + x + w, 1)"
PROCESSES = {
    "good overlap": BASE | {"y": LINEAR},
    "poor overlap": BASE | {"a": "bernoulli(expit(1.2*x - 0.3*w))", "y": LINEAR},
    "a rare arm": BASE | {"a": "bernoulli(expit(-2.6 + 0.4*x))", "y": LINEAR},
    "a rare outcome": BASE | {"y": "bernoulli(expit(-3.2 + 0.4*a + 0.5*x + 0.3*w))"},
    "a skewed outcome": BASE | {"y": "3 + a + x + w + lognormal(0, 0.9)"},
}
METHODS = {
    **{name: {} for name in ("gcomp", "ipw", "aipw", "tmle", "drtmle", "sdr", "matching")},
    "hajek": {"method": "ipw", "normalize": True},
    "entropy": {"method": "ipw", "balance": "entropy"},
    "bivariate": {"method": "drtmle", "reduction": "bivariate"},
}
ESTIMANDS = ["ate", "att", "atc", "rr", "mean(control)", "ate(among=w == 1)", "ato", "plr"]


def outliers(summary, rivals):
    """The cells that are clearly under 0.92, and clearly under the median of the cells that differ in `rivals`."""
    keys = [key for key in ("scenario", "estimator", "estimand") if key not in rivals]
    typical = summary.groupby(keys).coverage.transform("median")
    upper = summary.coverage + 3 * summary.coverage_mcse
    return summary.loc[
        (upper < 0.92) & (upper < typical), ["scenario", "estimator", "estimand", "coverage", "bias", "sd", "model_se"]
    ]


@pytest.mark.parametrize("process", PROCESSES)
def test_no_method_stands_alone_with_glms(process):
    estimands = ESTIMANDS + ["quantile(treated, 0.5) - quantile(control, 0.5)"] * (process != "a rare outcome")
    scenarios = {f"{folds} folds": {"folds": folds} for folds in (1, 2, 5, 20)}
    keys = {"estimators": METHODS, "estimands": estimands, "scenarios": scenarios, "decomposition": False}
    summary = run(study(PROCESSES[process], 1000, 600, **keys), jobs=None).summary()
    assert summary.failed.sum() == 0
    assert outliers(summary, ["scenario", "estimator"]).empty, outliers(summary, ["scenario", "estimator"]).to_string()


@pytest.mark.parametrize("process", PROCESSES)
def test_no_default_learner_stands_alone(process):
    learners = ["glm", "ridge", "lasso", "gam", "kernel", "forest", "boosting"]
    scenarios = {name: {"outcome": name, "propensity": name} for name in learners}
    keys = {"estimators": ["aipw", "tmle"], "estimands": ["ate", "att"], "scenarios": scenarios, "decomposition": False}
    summary = run(study(PROCESSES[process], 1000, 150, **keys), jobs=None).summary()
    assert summary.failed.sum() == 0
    assert outliers(summary, ["scenario"]).empty, outliers(summary, ["scenario"]).to_string()


X = {"x": "normal(0, 1)"}
TWO_DOSES = X | {
    "a1": "normal(0.5*x, 1)",
    "l": "normal(0.5*a1, 1)",
    "a2": "normal(0.5*l, 1)",
    "y": "normal(x + a1 + l + a2, 1)",
}
INSTRUMENT = X | {"z": "bernoulli(expit(x / 2))", "a": "bernoulli(z * expit(1 + x / 2))", "y": "normal(a + x, 1)"}
TRIAL = X | {"s": "bernoulli(expit(x / 2))", "a": "bernoulli(expit(x / 3))", "y": "normal(a*(1 + x) + x, 1)"}
VARYING = X | {"a": "bernoulli(expit(0.6*x))", "y": "normal(a*(1 + x/2) + x, 1)"}
WRONG_OUTCOME, WRONG_WEIGHTS = {"outcome": 1}, {"propensity": 1}
# Each with its keys, the robust methods, and the ways of being wrong that they must survive.
FURTHER = {
    "plr": (X | {"a": "normal(x, 1)", "y": "normal(a + x, 1)"}, {}, ["aipw"], [WRONG_OUTCOME]),
    "ato": (VARYING, {"analysis": {"outcome_fit": "per_arm"}}, ["aipw"], [WRONG_OUTCOME]),
    "late": (
        INSTRUMENT,
        {"roles": ROLES | {"instrument": "z"}},
        ["aipw", "tmle"],
        [WRONG_OUTCOME | WRONG_WEIGHTS, {"instrument": 1}],
    ),
    "quantile(treated, 0.5)": (VARYING, {"analysis": {"outcome": "a*x"}}, ["aipw"], [WRONG_OUTCOME, WRONG_WEIGHTS]),
    "mean(up)": (
        TWO_DOSES,
        {"roles": {"treatment": ["a1", "a2"], "outcome": "y"}, "regimes": {"up": "natural + 0.3"}},
        ["aipw", "tmle", "sdr"],
        [{"outcome": 1, "propensity": "oracle"}, WRONG_WEIGHTS],
    ),
    "ate(among=s == 0)": (
        TRIAL,
        {"roles": ROLES | {"participation": "s"}, "analysis": {"outcome_fit": "per_arm"}},
        ["aipw", "tmle"],
        [WRONG_OUTCOME, WRONG_WEIGHTS | {"participation": 1}],
    ),
}


@pytest.mark.parametrize("estimand", FURTHER)
def test_each_further_estimand_covers_and_is_robust(estimand):
    variables, keys, robust, wrong = FURTHER[estimand]
    scenarios = {"right": {}} | {f"wrong {index}": settings for index, settings in enumerate(wrong)}
    estimators = list(dict.fromkeys(["gcomp", "ipw", *robust]))
    results = run(
        study(variables, 2000, 2000, estimands=estimand, estimators=estimators, scenarios=scenarios, **keys), jobs=None
    )
    summary = results.summary()
    right, chosen = summary[summary.scenario == "right"], summary[summary.estimator.isin(robust)]
    print(summary[["scenario", "estimator", "bias", "bias_mcse", "sd", "efficient_sd", "coverage"]].to_string())
    assert right[right.estimator != "ipw"].coverage.between(0.93, 0.97).all() and (right.coverage > 0.93).all()
    assert (chosen.bias.abs() < 4 * chosen.bias_mcse).all()
    assert (right.linear_term_mean.abs() < 4 * right.linear_term_mean_mcse).all()
    assert np.allclose(right.linear_term_sd, right.efficient_sd, rtol=0.06)
    assert (right[right.estimator.isin(robust)].remainder_sd < 0.3 * right.efficient_sd.iloc[0]).all()
