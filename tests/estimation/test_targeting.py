"""What the estimators promise in every sample: solved scores, invariances, and honest cross-fitting."""

import numpy as np
import pytest
from helpers import (
    BINARY,
    OVER_TIME,
    POINT,
    ROLES,
    SURVIVAL,
    SURVIVAL_ROLES,
    TIME_ROLES,
    estimate,
    mean_fits,
    rows,
    study,
)

import simstudy_tmle as st
from simstudy_tmle.estimation.sample import Sample
from simstudy_tmle.process.sampling import draw

REGIMES = {"rule": "L[t] > 0", "coin": "bernoulli(0.3)"}
MEANS = ["mean(treated)", "mean(rule)", "mean(coin)"]
FLUCTUATIONS = {name: {"method": "tmle", "fluctuation": name} for name in ("weight", "covariate", "linear")}


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize("outcome_fit", ["pooled", "per_arm"])
@pytest.mark.parametrize(("variables", "roles"), [(OVER_TIME, TIME_ROLES), (SURVIVAL, SURVIVAL_ROLES)])
def test_scores_are_zero_after_targeting_and_not_before(variables, roles, outcome_fit, folds):
    analysis = {"folds": folds, "outcome_fit": outcome_fit, "outcome": "W + A[t]"}
    keys = {"regimes": REGIMES, "estimands": MEANS, "estimators": FLUCTUATIONS | {"gcomp": {}}, "decomposition": False}
    found = rows(variables, 600, roles=roles, analysis=analysis, **keys)
    scores, untargeted = np.abs(np.stack(found.score_by_time)), (found.estimator == "gcomp").to_numpy()
    assert scores[~untargeted].max() < 1e-8
    assert np.median(scores[untargeted]) > 1e-3
    assert np.stack(found.update_by_time)[untargeted].max() == 0 < np.stack(found.update_by_time)[~untargeted].min()


@pytest.mark.parametrize("variables", [POINT, BINARY])
@pytest.mark.parametrize("folds", [1, 3])
def test_tmle_for_att_solves_the_propensitys_score_too(variables, folds):
    spec = study(
        variables,
        estimands="att",
        estimators=FLUCTUATIONS,
        analysis={"folds": folds, "outcome": "a*x2", "propensity": "x1"},
    )
    [cell] = st.load(spec).cells
    sample = Sample(draw(cell.process, 1, 300, [1, 2, 3]))
    for analysis in cell.analyses:
        nuisances, fits = mean_fits(sample, analysis)
        data = nuisances.rows
        effect = fits[0].functions.start(data) - fits[1].functions.start(data) - (fits[0].estimate - fits[1].estimate)
        assert (
            np.abs(((data["a"] - fits[0].functions.weights.laws[0][0].one(data)) * effect).mean(axis=-1)).max() < 1e-8
        )
        assert max(np.abs(fit.influence.mean(axis=-1)).max() for fit in fits) < 1e-8


@pytest.mark.parametrize("method", ["gcomp", "tmle"])
def test_a_rows_outcome_never_reaches_its_own_initial_predictions(method):
    spec = study(OVER_TIME, roles=TIME_ROLES, estimators=method, analysis={"folds": 3, "outcome_range": [-20, 20]})
    [cell] = st.load(spec).cells

    def initial(change):
        data = draw(cell.process, 1, 300, [1])
        row = np.flatnonzero(data["A1"] * data["A2"])[0]
        data.columns["Y"] = data["Y"] + change * (np.arange(300) == row)
        nuisances, (fit, _) = mean_fits(Sample(data), cell.analyses[0])
        return np.array([each(nuisances.rows)[0, 0] for each in fit.initial]), nuisances.rows.fold[0, 0], row

    (before, fold, row), (after, _, _) = initial(0), initial(5)
    assert (before[:, fold == fold[row]] == after[:, fold == fold[row]]).all()
    assert (before[:, fold != fold[row]] != after[:, fold != fold[row]]).all()


ALL = {"estimators": ["gcomp", "aipw", "tmle", "drtmle"], "analysis": {"folds": "fold", "outcome": "a + x2 + I(x2^2)"}}


def test_estimates_follow_a_change_of_units_and_ignore_the_order_of_rows():
    frame = st.sample(study(analysis={"folds": 3}))
    expected = estimate(frame, **ALL)
    for changed, factor in [
        (frame.assign(y=1e4 - 250 * frame.y), -250),
        (frame.assign(y=1e-6 * frame.y), 1e-6),
        (frame.assign(x2=1e3 * frame.x2 + 7), 1),
        (frame.sample(frac=1, random_state=0), 1),
    ]:
        found = estimate(changed, **ALL)
        assert list(found.estimate / factor) == pytest.approx(list(expected.estimate), rel=1e-7)
        assert list(found.se / abs(factor)) == pytest.approx(list(expected.se), rel=1e-7)


def test_estimate_runs_the_same_code_as_a_study():
    keys = {"regimes": REGIMES, "estimands": MEANS, "estimators": ["gcomp", "ipw", "tmle"], "analysis": {"folds": 2}}
    spec = study(SURVIVAL, roles=SURVIVAL_ROLES, replicates=2, decomposition=False, **keys)
    expected = st.run(spec, jobs=1, progress=False).replicates.query("replicate == 2")
    found = estimate(st.sample(spec, replicate=2), roles=SURVIVAL_ROLES, **keys | {"analysis": {"folds": "fold"}})
    assert found[["estimate", "se"]].to_numpy() == pytest.approx(expected[["estimate", "se"]].to_numpy(), abs=1e-9)


def test_the_default_range_does_not_truncate_good_predictions():
    variables = {"x": "normal(0, 1)", "a": "bernoulli(expit(-3*x))", "y": "normal(10*a + 5*x, 0.1)"}
    estimators = {setting: {"method": "tmle", "outcome_range": setting} for setting in ("auto", "sample")}
    found = rows(variables, 500, 10, estimators=estimators, decomposition=False)
    errors = (found.estimate - 10).abs().groupby(found.estimator).mean()
    assert errors["auto"] < 0.05 < errors["sample"]


def test_overlap_columns():
    frame = st.sample(study())
    chance = 1 / (1 + np.exp(-2 * frame.x2))
    found = estimate(frame, roles=ROLES, analysis={"propensity": {"known": "expit(2*x2)"}, "clip": 0.2})
    assert found.max_weight[0] == pytest.approx(5)
    assert found.clipped_share[0] == pytest.approx(((chance < 0.2) | (chance > 0.8)).mean())


@pytest.mark.parametrize("reduction", ["univariate", "bivariate"])
@pytest.mark.parametrize("folds", [1, 3])
def test_drtmle_solves_its_three_scores(reduction, folds):
    analysis = {"reduction": reduction, "folds": folds, "propensity": "x2", "tol": 1e-4, "max_iter": 500}
    analysis |= {"reduced_outcome": "gn", "reduced_propensity": "Qn" if reduction == "univariate" else "Qn + gn"}
    found = rows(BINARY, 500, estimators="drtmle", analysis=analysis, decomposition=False)
    assert set(found.status) == {"ok"} and found.rounds.min() >= 1
    assert found[["score_eif", "score_propensity", "score_outcome"]].abs().max().max() <= 1e-4


@pytest.mark.parametrize("outcome", ["a + x1", "a*x2 + x1"])
@pytest.mark.parametrize("reduction", ["univariate", "bivariate"])
def test_default_reductions_keep_the_standard_error_near_the_spread(outcome, reduction):
    """With `a + x1`, a fold's fitted outcome takes two values, and those of the held-out rows are two others."""
    analysis = {"folds": 2, "outcome": outcome, "reduction": reduction}
    found = rows(POINT, 250, 80, estimators="drtmle", analysis=analysis, decomposition=False)
    assert found.se.max() < 2.5 * found.estimate.std()
    assert found.se.median() > 0.6 * found.estimate.std()


def test_a_written_reduction_that_extrapolates_says_so():
    analysis = {"folds": 2, "outcome": "a + x1", "reduced_outcome": "ns(gn, 3)", "reduced_propensity": "ns(Qn, 3)"}
    found = rows(POINT, 250, 40, estimators="drtmle", analysis=analysis, decomposition=False)
    inflated = found[found.se > 10 * found.estimate.std()]
    assert len(inflated) and inflated.message.str.contains("extrapolates").all()


def test_drtmle_warns_at_max_iter():
    found = rows(BINARY, estimators="drtmle", analysis={"max_iter": 2, "tol": 0}, decomposition=False)
    assert set(found.rounds) == {2} and found.message.str.contains("max_iter").all()


@pytest.mark.parametrize(
    "reduced",
    ["forest", {"learner": "super_learner", "library": ["gn", "boosting"]}, "sklearn.ensemble.ExtraTreesRegressor"],
)
def test_tree_reductions_are_announced(reduced):
    assert "entropy condition" in st.load(study(estimators="drtmle", analysis={"reduced_outcome": reduced})).notices[0]


@pytest.mark.parametrize("key", ["reduced_outcome", "reduced_propensity", "reduced_residual"])
@pytest.mark.parametrize("model", ["sklearn.linear_model.LogisticRegression", {"params": {"family": "binomial"}}])
def test_a_classifier_cannot_fit_a_signed_response(key, model):
    with pytest.raises(st.StudyError, match="signed response"):
        st.load(study(estimators="drtmle", analysis={key: model}))
