"""The lasso path, `hal` and `stepwise`, against the conditions for a minimum, other libraries and plain searches."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import SMOOTH, fitted, rows
from scipy.special import expit
from sklearn import linear_model
from sklearn.preprocessing import scale

from simstudy_tmle.learners.kinds import hal, lasso
from simstudy_tmle.learners.one_by_one import Training
from simstudy_tmle.learners.sparse.path import FINE, Lasso
from simstudy_tmle.model.nuisance import Model


def hostile(seed):
    """More columns than rows, repeats, near repeats, outliers, separation, rare classes, shares and uneven weights."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([8, 40, 200]), rng.choice([3, 25, 90])
    x = rng.standard_t(rng.choice([1.5, 30]), (n, p)) + rng.choice([0, 3, 300]) * rng.normal(size=(n, 1))
    x[:, 1] = x[:, 0] * rng.choice([1, -2, 0]) + rng.choice([0, 1e-7]) * rng.normal(size=n)
    x = scale(x)
    signal = x[:, 0] - x[:, 2]
    y = [
        1e6 + 1e3 * (signal + rng.choice([0, 1]) * rng.normal(size=n)),
        1.0 * (signal > np.median(signal)),
        1.0 * (np.arange(n) == 0),
        expit(signal + rng.normal(size=n)),
    ][seed % 4]
    weights = rng.exponential(size=n) ** rng.choice([0, 3])
    return Training(x, y, bool(seed % 4), seed, weights / weights.mean())


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.filterwarnings("error:the lasso did not converge", "ignore::UserWarning:sklearn")
def test_the_path_meets_the_conditions_for_a_minimum(seed):
    training = hostile(seed)
    x, y = training.x, training.y
    problem = Lasso(np.vstack([np.ones(len(y)), x.T]), training)
    given = problem.at(y.std() * 10.0 ** -(1 + seed % 3))
    for path, alpha in (given, problem.cross_validated(lasso.PENALTIES, 5, lasso.HOPELESS)):
        path.move_to(alpha, FINE)
        chosen, intercept, slopes = problem.solution(path)
        predictor = intercept + x[:, chosen] @ slopes
        residuals = training.weights * (y - (expit(predictor) if training.probability else predictor))
        scores = residuals @ x / (len(y) * alpha * problem.unit)
        assert abs(residuals.mean()) < 1e-7 * y.std()
        assert np.abs(scores).max() < 1 + 1e-5
        assert scores[chosen] == pytest.approx(np.sign(slopes), abs=1e-5)


@pytest.mark.parametrize("p", [10, 80])
def test_cross_validation_chooses_scikit_learns_penalty_on_the_same_folds(p):
    rng = np.random.default_rng(p)
    x = scale(rng.normal(size=(150, p)) + rng.normal(size=(150, 1)))
    y = x[:, :4] @ [1, -0.5, 0.3, 0.1] + rng.normal(size=150)
    fold = np.random.default_rng(7).permutation(150) % 5
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    peer = linear_model.LassoCV(alphas=20, eps=1e-3, cv=splits, tol=1e-9, max_iter=10**5).fit(x, y)
    ours = lasso.lasso(Model("lasso", params={"alpha": None, "cv": 5}), Training(x, y, False, 7))
    assert ours(x) == pytest.approx(peer.predict(x), abs=1e-5)


def hal_of(x, y, probability=False, **params):
    return hal.hal(Model("hal", params=hal.HalParams(**params).model_dump()), Training(x, y, probability, 1))


@pytest.mark.parametrize("smoothness", [0, 1])
def test_hal_is_the_lasso_on_a_basis_written_out(smoothness):
    rng = np.random.default_rng(smoothness)
    x = scale(np.column_stack([rng.integers(6, size=300), rng.integers(4, size=300), rng.integers(2, size=300)]))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(size=300)
    single = [[np.maximum(v - k, 0) if smoothness else 1.0 * (v >= k) for k in np.unique(v)] for v in x.T]
    pairs = [f * g for j, k in ((0, 1), (0, 2), (1, 2)) for f in single[j] for g in single[k]]
    basis = np.transpose([*single[0], *single[1], *single[2], *pairs])
    peer = linear_model.Lasso(alpha=0.01, tol=1e-11, max_iter=10**6).fit(basis, y)
    ours = hal_of(x, y, smoothness=smoothness, knots=100, alpha=0.01)
    assert ours(x) == pytest.approx(peer.predict(basis), abs=1e-3)


def test_hal_does_not_depend_on_units_and_undersmoothing_fits_closer():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(size=300), rng.normal(size=300), np.ones(300)])
    y = np.sin(2 * x[:, 1]) + rng.normal(size=300)
    plain, moved = hal_of(x, y)(x), 1e4 * x - 7e5
    assert hal_of(moved, 5 - 1e-3 * y)(moved) == pytest.approx(5 - 1e-3 * plain, abs=1e-6)
    for undersmooth in (True, 0.2):
        assert np.std(y - hal_of(x, y, undersmooth=undersmooth)(x)) < np.std(y - plain)
    assert hal_of(x, y, undersmooth=1)(x) == pytest.approx(plain)
    assert hal_of(x[:, 2:], y)(x[:, 2:]) == pytest.approx(y.mean())


def test_hal_beats_a_wrong_glm_and_refuses_a_vast_basis():
    scenarios = {"glm": {}, "hal": {"outcome": "hal"}}
    errors = rows(SMOOTH, 500, 1, scenarios=scenarios, decomposition={"size": 512}).outcome_error
    assert errors[1] < 0.3 * errors[0]
    with pytest.raises(ValueError, match="max_degree and knots"):
        hal_of(np.random.default_rng(0).normal(size=(500, 200)), np.arange(500.0), max_degree=3)


def searched(frame, terms, family, direction, penalty):
    """One statsmodels fit for each candidate."""

    def fit(chosen):
        formula = "y ~ " + " + ".join(["1", *(term for term in terms if term in chosen)])
        found = (smf.glm(formula, frame, family=family) if family else smf.ols(formula, frame)).fit()
        return -2 * found.llf + penalty * len(found.params), chosen, found

    def respects_margins(chosen):
        return all(part in chosen for term in chosen for part in term.split(":"))

    best = fit(set() if direction == "forward" else set(terms))
    while True:
        movable = {"both": terms, "backward": best[1], "forward": set(terms) - best[1]}[direction]
        trials = [fit(best[1] ^ {term}) for term in movable if respects_margins(best[1] ^ {term})]
        if (following := min([best, *trials], key=lambda each: each[0])) is best:
            assert 0 < len(best[1]) < len(terms)
            return best[2].fittedvalues
        best = following


@pytest.mark.parametrize(("direction", "penalty"), [("both", 2), ("forward", 2), ("backward", 6)])
@pytest.mark.parametrize("family", [None, sm.families.Binomial()], ids=["linear", "logistic"])
def test_stepwise_equals_a_plain_search(direction, penalty, family):
    mean = "X1 + a*X2 + 0.15*X3 + 0.3*(k == 1)"
    variables = {"X[1..4]": "normal(0, 1)", "k": "binomial(2, 0.5)", "a": "bernoulli(0.5)"}
    variables["y"] = f"bernoulli(expit({mean}))" if family else f"normal({mean}, 2)"
    terms = ["X1", "X2", "X3", "X4", "C(k)", "a", "X2:a", "X3:X4"]
    features = " + ".join(terms).replace("C(", "factor(")
    model = {"learner": "stepwise", "features": features, "params": {"direction": direction, "penalty": penalty}}
    frames, predictions = fitted(variables, model, replicates=(1, 2))
    for frame, found in zip(frames, predictions, strict=True):
        assert found == pytest.approx(searched(frame, terms, family, direction, penalty), abs=1e-6)


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("leaf", [2, 20, 150])
def test_lightgbms_trees_predict_as_in_lightgbm(probability, leaf):
    import lightgbm

    from simstudy_tmle.learners.trees.ensemble import Ensemble

    rng = np.random.default_rng(leaf)
    x = rng.normal(size=(9000, 3)) * [1e-6, 1, 1e9]
    x[:, 1] = x[:, 1].round()
    y = 1.0 * (x[:200, 1] + 1e6 * x[:200, 0] > rng.normal(size=200))
    settings = {"objective": "cross_entropy" if probability else "l2", "min_data_in_leaf": leaf, "verbose": -1}
    booster = lightgbm.train(settings | {"num_threads": 1}, lightgbm.Dataset(x[:200], y), 20)
    expected = booster.predict(x, raw_score=True, num_threads=1)
    assert Ensemble.of_lightgbm(booster.model_to_string()).total(x) == pytest.approx(expected, abs=1e-12)
