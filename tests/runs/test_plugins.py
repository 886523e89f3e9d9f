"""Users' own estimators, learners and distributions."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import BINARY, OVER_TIME, POINT, TIME_ROLES, assert_same_rows, rows, run, study, write
from sklearn.linear_model import LinearRegression

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.freeze import archive


def register_score():
    @st.estimator(estimands=["ate", "rr"])
    def own_score(data, fits, shrink=1.0):
        y = data[fits.outcome_name]
        one, zero = (fits.outcome(a) + shrink * fits.weights(a) * (y - fits.outcome(a)) for a in (1, 0))
        if fits.estimand == "rr":
            return one.mean() / zero.mean(), one / one.mean() - zero / zero.mean()
        return (one - zero).mean(), one - zero


def test_an_estimator_on_the_shared_fits_equals_the_built_in_one():
    register_score()
    estimators = {
        "aipw": {},
        "own_score": {},
        "gcomp": {},
        "none": {"method": "own_score", "params": {"shrink": "=1 - 1"}},
    }
    found = rows(BINARY, estimands=["ate", "rr"], estimators=estimators, analysis={"folds": 2}).set_index("estimator")
    columns = ["estimate", "se", "ci_lower", "linear_term"]
    assert_same_rows(found.loc["own_score", columns], found.loc["aipw", columns])
    own, rest = found.loc["own_score"], found.loc["aipw", ["interaction", "remainder", "plugin_bias"]].sum(axis=1)
    assert list(own.nonlinear_term) == pytest.approx(list(rest))
    assert own[["interaction", "remainder", "plugin_bias", "max_weight"]].isna().all(axis=None)
    of_ate = found[found.estimand == "ate"]
    assert_same_rows(of_ate.loc["none", ["estimate", *columns[3:]]], of_ate.loc["gcomp", ["estimate", *columns[3:]]])


def test_plugins_reach_workers():
    register_score()
    spec = study(replicates=8, estimators="own_score", analysis={"se": "bootstrap", "resamples": 5})
    assert_same_rows(run(spec, jobs=2).replicates, run(spec).replicates)


def test_an_estimator_over_time():
    @st.estimator(estimands="mean")
    def weighted_mean(data, fits):
        return np.mean(fits.weights(fits.regimes[0]) * data.Y)

    found = rows(
        OVER_TIME,
        roles=TIME_ROLES,
        regimes={"rule": "L[t] > 0"},
        estimands="mean(rule)",
        estimators=["ipw", "weighted_mean"],
        decomposition=False,
    )
    assert list(found.estimate[3:]) == pytest.approx(list(found.estimate[:3]))


@pytest.mark.parametrize("time", [0, 3, -1])
@pytest.mark.parametrize("fit", ["outcome", "propensity", "weights"])
def test_a_time_outside_the_study_is_refused(fit, time):
    st.estimator(lambda data, fits: getattr(fits, fit)(1, time=time).mean(), name="timed")
    found = rows(OVER_TIME, roles=TIME_ROLES, estimators="timed", decomposition=False)
    assert found.message.str.contains("time counts from 1 to 2").all()


@pytest.mark.parametrize(
    ("answer", "message"),
    [(None, "must return"), (np.nan, "not a finite"), ((1, -1), "negative"), ("many", "ValueError")],
)
def test_a_useless_answer_is_a_failed_row(answer, message):
    st.estimator(lambda data, fits: answer, name="useless")
    assert rows(estimators="useless").message.str.contains(message).all()


def test_an_estimator_cannot_spoil_the_data_or_the_fits():
    @st.estimator
    def vandal(data, fits):
        data["y"] *= 0
        fits.outcome(1)[:] = 0
        return 0

    assert list(rows(estimators=["vandal", "aipw"]).estimate[3:]) == list(rows().estimate)


def test_an_estimand_that_a_plugin_does_not_list_is_an_error():
    register_score()
    with pytest.raises(st.StudyError, match="own_score cannot estimate 'att'"):
        st.load(study(estimators="own_score", estimands="att"))


@pytest.mark.parametrize("folds", [1, 2])
def test_a_learner(folds):
    @st.learner
    def least_squares(x, y, probability, ridge=0.0):
        assert not probability
        design = np.column_stack([np.ones(len(x)), x])
        slopes = np.linalg.solve(design.T @ design + ridge * np.eye(design.shape[1]), design.T @ y)
        return lambda new: slopes[0] + new @ slopes[1:]

    found = rows(scenarios={"glm": {}, "own": {"outcome": "least_squares"}}, analysis={"folds": folds})
    columns = ["estimate", "se", "linear_term"]
    if folds == 1:  # under cross-fitting, a GLM's terms and another learner's are integrated on different points
        columns.append("interaction")
    assert_same_rows(found[columns][3:], found[columns][:3])
    glm, own = found[["interaction", "reference_error"]].to_numpy().T.reshape(2, 2, 3).swapaxes(0, 1)
    assert (np.abs(own[0] - glm[0]) < 4 * np.hypot(own[1], glm[1])).all()


@pytest.mark.parametrize("mean", [None, "2 * width / 3"])
def test_a_distribution(mean):
    st.distribution(lambda u, width: width * np.sqrt(u), name="ramp", mean=mean)
    found = rows(POINT | {"y": "ramp(width = 1 + 3*a)"})
    assert found.truth[0] == pytest.approx(2, abs=5 * found.truth_error[0] + 1e-12)
    assert found.interaction.notna().all()


def test_a_built_in_name_cannot_be_taken():
    st.estimator(lambda data, fits: 0, name="tmle")
    with pytest.raises(st.InputError, match="built-in"):
        st.load(study())


def test_an_edited_scikit_learn_class_is_recomputed(tmp_path):
    def estimates(slope):
        class Line(LinearRegression):
            def predict(self, x):
                return slope * x[:, -1]

        spec = study(estimators="gcomp", analysis={"outcome": Line()}, decomposition=False)
        return list(run(spec, out=tmp_path).replicates.estimate)

    assert [estimates(1), estimates(2)] == [pytest.approx([1] * 3), pytest.approx([2] * 3)]


def own_fits(data, fits):
    """Least squares and the true propensity, fitted by the plugin itself."""
    slopes = np.linalg.lstsq(np.column_stack([np.ones(fits.n), fits.matrix("outcome")]), data.y)[0]

    def outcome(frame, arm):
        return slopes[0] + slopes[1] * arm + slopes[2] * frame.x1 + slopes[3] * frame.x2

    def propensity(frame, arm):
        return abs(1 - arm - 1 / (1 + np.exp(0.2 - 0.8 * frame.x1 - 0.6 * frame.x2)))

    one, zero = (
        outcome(data, arm) + (data.a == arm) * (data.y - outcome(data, arm)) / propensity(data, arm) for arm in (1, 0)
    )
    answer = {"estimate": (one - zero).mean(), "influence": one - zero, "slope": slopes[1]}
    return answer | {"outcome": outcome, "propensity": propensity} if data.x2[0] > data.x2[1] else answer


def test_a_plugin_is_decomposed_at_the_functions_that_it_returns_whatever_its_block():
    st.estimator(own_fits)
    analysis = {"outcome": "a + x1 + x2", "propensity": "oracle", "clip": 0}
    spec = study(replicates=8, estimators=["aipw", "own_fits", "gcomp"], analysis=analysis)
    results = run(spec)
    aipw, own, gcomp = (results.replicates[start : start + 8].reset_index() for start in (0, 8, 16))
    given, terms = own.remainder.notna(), ["estimate", "se", "linear_term", "interaction", "remainder", "plugin_bias"]
    assert 0 < given.sum() < 8 and own.nonlinear_term[~given].notna().all()
    assert_same_rows(own.loc[given, terms], aipw.loc[given, terms])
    assert list(own.extra_slope) == pytest.approx(list(gcomp.estimate))
    assert results.summary().extra_slope[1] == pytest.approx(gcomp.estimate.mean())
    alone = pd.concat(st.replay(results, number, {"estimator": "own_fits"}) for number in range(1, 9))
    assert_same_rows(alone[terms], own[terms])


def test_a_propensity_that_ignores_the_arm_gets_no_terms():
    functions = {"outcome": lambda data, arm: arm + data.x1, "propensity": lambda data, arm: 0.3 + 0.4 * data.x1}
    st.estimator(lambda data, fits: {"estimate": 1} | functions, name="careless")
    found = rows(estimators="careless")
    assert (found.status == "ok").all() and found.interaction.isna().all()
    assert found.terms_note.str.contains("ignores the arm").all()


def test_arrays_of_one_number_are_numbers():
    st.estimator(lambda data, fits: (np.array([2.0]), pd.Series([0.5], index=["a"])), name="wrapped")
    assert rows(replicates=1, estimators="wrapped")[["estimate", "se"]].to_numpy().tolist() == [[2, 0.5]]


def test_a_plugin_gives_its_own_interval_or_degrees_of_freedom():
    st.estimator(lambda data, fits: {"estimate": 2, "ci_lower": 1, "ci_upper": 5}, name="limits")
    st.estimator(lambda data, fits: {"estimate": 2, "se": 1, "df": 4}, name="small")
    found = rows(replicates=1, estimators=["limits", "small"])
    assert list(found.ci_upper) == pytest.approx([5, 2 + scipy.stats.t.ppf(0.975, 4)])


def test_a_plugin_sees_its_scenario_and_only_the_params_that_it_takes():
    seen = []
    st.estimator(lambda data, fits, k=0: seen.append((fits.scenario, fits.formulas, fits.parameters, k)), name="one")
    st.estimator(lambda data, fits: 1.0, name="other")
    scenario = {"outcome": "a*x1 + ns(x2, 3)", "propensity": "log(x1 + 1)", "params": {"k": 3}}
    found = rows(replicates=1, parameters={"tau": 2}, scenarios={"odd": scenario}, estimators=["one", "other"])
    [(label, formulas, parameters, k)] = seen
    assert (label, parameters, k, found.estimate[1]) == ("odd", {"tau": 2}, 3, 1)
    assert formulas["propensity"] == "a ~ I(log((x1 + 1)))" and "splines::ns(x2, 3)" in formulas["outcome"]


def test_an_archive_keeps_the_files_of_a_plugin(tmp_path):
    write(tmp_path, "SIZE = 2\n", "own_sizes.py")
    text = "import simstudy_tmle as st\nimport own_sizes\nst.estimator(lambda d, f: own_sizes.SIZE, name='fixed')\n"
    st.load_plugin(write(tmp_path, text, "fixed.py"))
    folder = archive(run(study(estimators="fixed", decomposition=False), out=tmp_path / "out"), tmp_path)
    kept = {path.name: path.read_text() for path in (folder / "plugins").iterdir()}
    assert kept == {"fixed.py": text, "own_sizes.py": "SIZE = 2\n"}
