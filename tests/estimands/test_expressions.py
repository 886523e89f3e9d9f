"""Estimands as users write them: expressions, subgroups, other responses and constants, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from helpers import BINARY, POINT, SURVIVAL, SURVIVAL_ROLES, assert_same_rows, estimate, rows, run, study

import simstudy_tmle as st
from simstudy_tmle.language.derivative import PARTIALS, differentiate
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Name, call

METHODS = ["gcomp", "ipw", "aipw", "tmle"]
NUMBERS = ["estimate", "se", "linear_term", "interaction", "remainder", "plugin_bias"]


@pytest.mark.parametrize("function", PARTIALS)
def test_each_derivative_against_a_difference(function):
    count = {"pnorm": 3, "qnorm": 3, "clip": 3}.get(function, 2 if function in "+*/^" or function[0] == "m" else 1)
    values = dict(zip("xyz"[:count], (0.4, 0.3, 0.9), strict=False))
    tree = call(function, *map(Name, values))
    for name, slope in differentiate(tree, values)[1].items():
        up, down = (evaluate(tree, values | {name: values[name] + step}) for step in (1e-6, -1e-6))
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-9)


def test_an_expression_is_judged_on_its_own_scale():
    estimands = {"rr": "rr", "efficacy": "1 - rr", "log": "log(rr)", "twice": "k * ate", "ate": "ate"}
    found = dict(list(rows(BINARY, parameters={"k": 2}, estimands=estimands, estimators=METHODS).groupby("estimand")))
    rr = found["rr"]
    assert set(found["efficacy"].scale) == set(found["log"].scale) == {"identity"}
    assert list(found["efficacy"].estimate) == pytest.approx(list(1 - rr.estimate))
    assert list(found["efficacy"].se) == pytest.approx(list(rr.se * rr.estimate))
    assert_same_rows(found["log"][NUMBERS[1:]], rr[NUMBERS[1:]])
    assert_same_rows(found["twice"][NUMBERS], 2 * found["ate"][NUMBERS])


def test_att_is_the_effect_among_the_treated_however_it_is_written():
    texts = ["att", "ate(among=a == 1)", "mean(treated, among=a) - mean(control, among=a > 0)"]
    found = rows(estimands=texts, estimators=METHODS)
    for text in texts[1:]:
        assert np.allclose(found[found.estimand == text][NUMBERS], found[found.estimand == "att"][NUMBERS], atol=1e-7)


def test_time_gained_is_a_sum_over_times_and_the_effect_on_the_count_of_event_free_times():
    estimands = {"sum": "sum(mean(control, time=k) - mean(treated, time=k) for k in 1..2)", "of": "ate(of=2 - Y1 - Y2)"}
    keys = {"estimands": estimands | {"first": "ate(time=1)", "second": "ate"}, "analysis": {"outcome": "oracle"}}
    found = dict(list(rows(SURVIVAL, roles=SURVIVAL_ROLES, **keys).groupby("estimand")))
    assert np.allclose(found["sum"].estimate, -found["first"].estimate.to_numpy() - found["second"].estimate)
    for column in ("truth", "estimate", "se", "linear_term"):
        assert np.allclose(found["of"][column], found["sum"][column], atol=2e-4)


def test_another_response_is_analysed_as_if_it_were_the_outcome():
    frame = st.sample(study())
    outcome = {"features": "a + x2", "params": {"link": "identity", "family": "gaussian"}}
    found = estimate(frame, estimands="rr(of=y <= 1)", estimators=METHODS, analysis={"outcome": outcome})
    same = estimate(frame.assign(y=frame.y <= 1), estimands="rr", estimators=METHODS, analysis={"outcome": "a + x2"})
    assert_same_rows(found[["estimate", "se"]], same[["estimate", "se"]])


def test_an_empty_subgroup_fails_its_row_alone():
    found = rows(n=40, replicates=12, estimands={"rare": "ate(among=x2 > 1.8)", "all": "ate"}, estimators=METHODS)
    for number, part in found.groupby("replicate"):
        if not (st.sample(study(n=40), replicate=number).x2 > 1.8).any():
            assert part[part.estimand == "rare"].message.str.contains("no row is in the subgroup").all()
    assert found.message.str.contains("no row is in").any() and (found[found.estimand == "all"].status == "ok").all()


def test_the_null_is_what_power_tests():
    results = run(study(replicates=30, estimands={"zero": "ate", "margin": {"value": "ate", "null": 2}}))
    margin = results.replicates.query("estimand == 'margin'")
    assert list(results.summary().power) == [1, ((margin.ci_lower > 2) | (margin.ci_upper < 2)).mean()]


def test_a_pair_that_makes_no_sense_is_skipped_with_a_note():
    loaded = st.load(study(estimands={"slope": 2, "ate": "ate", "m": "mean(x2)"}, estimators=["aipw", "regression"]))
    pairs = set(run(loaded).replicates[["estimator", "estimand"]].itertuples(index=False, name=None))
    assert pairs == {("aipw", "ate"), ("regression", "ate"), ("regression", "slope")}
    assert sum("skipped" in notice for notice in loaded.notices) == 3


def test_a_new_estimand_computes_only_its_own_rows(tmp_path, capsys):
    first = study(regimes={"coin": "bernoulli(0.5)"}, estimands=["ate"])
    more = first | {"estimands": ["mean(coin)", "ate"]}
    run(first, out=tmp_path)
    found = run(more, out=tmp_path, progress=True).replicates
    assert "3 reused, 3 to compute" in capsys.readouterr().err
    assert_same_rows(found, run(more).replicates)


def test_a_grid_key_may_have_the_name_of_a_newer_column():
    spec = study(POINT | {"y": "normal(null*a, 1)"}, parameters={"null": 0}) | {"grid": {"n": 100, "null": [0, 5]}}
    results = run(spec)
    assert list(results.summary()["null"]) == [0, 5] and results.summary().power[1] == 1


HIDDEN = {"u": "normal(0, 1)", "x": "u > 0", "a": "bernoulli(expit(u))", "y": "normal(a + u, 1)"}
DOSE = {"x": "normal(0, 1)", "a": "uniform(0, 2)", "y": "normal(a + x, 1)"}
TRIAL = {"x": "normal(0, 1)", "s": "x > 0", "a": "bernoulli(0.5)", "y": "normal(a*x, 1)"}
NO_PUSH = {"z": "bernoulli(0.5)", "a": "bernoulli(0.4)", "y": "normal(a, 1)"}


@pytest.mark.parametrize(
    ("variables", "estimand", "keys", "message"),
    [
        (POINT, "ate(among=x1 == 2)", {}, "has probability 0"),
        (POINT, "ate(among=x2 == 0)", {}, "has probability 0"),
        (POINT, "ate(among=y > 0)", {}, "the future"),
        (POINT, "ate(among=x2)", {}, "takes a condition"),
        (POINT, "ate(amng=x1)", {}, "did you mean 'among'"),
        (POINT, "ate - x1", {}, "is a variable, and not an estimand"),
        (POINT, "floor(ate)", {}, "jumps"),
        (POINT, "log(-ate)", {}, "to be positive"),
        (POINT, "1 / (att - att)", {}, "to differ from 0"),
        (POINT, "2", {}, "a constant has no estimate"),
        (POINT, "late", {}, "needs the role instrument"),
        (BINARY, "quantile(treated, 0.5)", {}, "the outcome is binary"),
        (POINT | {"y": "poisson(3)"}, "quantile(treated, 0.5)", {}, "is discrete"),
        (POINT | {"a": "x2 > 0"}, "plr", {}, "no overlap"),
        (POINT | {"y": "normal(a + x2^3, 1)"}, "rr", {}, "to be positive, but it is 0"),
        (HIDDEN, "ato", {"roles": {"hidden": "u"}}, "cannot be derived"),
        (NO_PUSH, "late", {"roles": {"instrument": "z"}}, "effect of the instrument 'z' on the treatment to differ"),
        (DOSE, "ato", {}, "needs a binary treatment"),
        (DOSE, "mean(r)", {"regimes": {"r": "max(natural - 1, 0)"}}, r"piles .* write ifelse\(natural >= 1"),
        (DOSE, "mean(r)", {"regimes": {"r": "natural + 0.01"}}, "beyond the support"),
        (DOSE, "mean(r)", {"regimes": {"r": "natural + normal(0, 1)"}}, "density ratio"),
        (DOSE | {"a": "poisson(1)"}, "mean(r)", {"regimes": {"r": "natural - 1"}}, "beyond the support"),
        (POINT, "mean(r)", {"regimes": {"r": "natural + 1"}}, "beyond the support"),
        (TRIAL, "ate(among=s == 0)", {"roles": {"participation": "s"}}, "no overlap"),
    ],
)
def test_refusals(variables, estimand, keys, message):
    roles = {"treatment": "a", "outcome": "y"} | keys.get("roles", {})
    with pytest.raises(st.StudyError, match=message):
        run(study(variables, 50, 1, roles, estimands=estimand, regimes=keys.get("regimes", {})))


def test_a_weak_instrument_is_a_warning_and_a_useless_one_a_failure():
    roles, generator = {"instrument": "z", "treatment": "a", "outcome": "y"}, np.random.default_rng(0)
    frame = pd.DataFrame({"z": np.repeat([0, 1], 100), "a": np.tile([0, 1], 100), "y": generator.normal(size=200)})
    useless = estimate(frame, roles=roles, estimands="late", estimators=METHODS)
    assert useless.message.str.contains("effect of the instrument 'z' on the treatment is 0").all()
    frame.loc[195:, "a"] = 1
    weak = estimate(frame, roles=roles, estimands="late", estimators=METHODS)
    assert weak.message.str.contains("instrument is weak").all() and set(weak.status) == {"warning"}


def test_a_users_names_come_before_the_new_built_in_ones():
    variables = {"natural": "bernoulli(0.5)", "observed": "normal(3, 1)"} | POINT
    spec = study(variables, regimes={"r": "natural"}, estimands=["mean(r)"])
    assert run(spec).replicates.truth[0] == pytest.approx(0.5 * 2 + 0.5)
    assert run(spec | {"estimands": "mean(observed)"}).replicates.truth[0] == pytest.approx(3)

    @st.estimator
    def matching(data, fits):
        return 7.0

    assert set(rows(estimators="matching").estimate) == {7}


def test_censoring_may_come_anywhere():
    """With saturated models, every method gives the g-formula of the sample."""
    variables = {
        "x": "bernoulli(0.5)",
        "c1": "bernoulli(0.1 + 0.2*x)",
        "a": "bernoulli(0.3 + 0.3*x)",
        "w": "bernoulli(0.3 + 0.4*a)",
        "c2": "bernoulli(0.1 + 0.4*w)",
        "y": "normal(a + 2*w + x, 1)",
    }
    keys = {"roles": {"treatment": "a", "censoring": ["c1", "c2"], "outcome": "y"}, "estimators": METHODS}
    spec = study(variables, 2000, 1, analysis={"outcome": ["x", "x*a", "x*a*w"], "censoring": ["x", "x*a*w"]}, **keys)
    found, d = run(spec).replicates, st.sample(spec)
    last = d.assign(q=d.groupby(["x", "a", "w"]).y.transform("mean")).groupby(["x", "a"]).q.mean().unstack()
    assert list(found.estimate) == pytest.approx([(last[1] - last[0])[d.x].mean()] * 4, abs=1e-7)
    assert found.truth[0] == pytest.approx(1.8) and found.remainder.notna().all()
