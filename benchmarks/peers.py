"""The other tools, each as a function of one data frame with the columns A and Y last."""

import shutil
import subprocess
import tempfile
from contextlib import suppress

import cleverly
import common
import doubleml
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression


def glm_for(frame):
    return LogisticRegression() if frame.Y.nunique() == 2 else LinearRegression()


def double_ml(frame, outcome=None, propensity=None, score="ATE", repeats=1):
    data = doubleml.DoubleMLData(frame, "Y", "A")
    learners = (
        glm_for(frame) if outcome is None else outcome,
        LogisticRegression() if propensity is None else propensity,
    )
    return doubleml.DoubleMLIRM(data, *learners, n_folds=5, score=score, n_rep=repeats).fit()


def _cleverly_settings(frame, **models):
    return {
        "models": cleverly.ModelSpec(outcome_learner=glm_for(frame), treatment_learner=LogisticRegression(), **models),
        "cross_fitting": cleverly.CrossFitting(enabled=False),
        "inference": cleverly.Inference(simultaneous=False),
    }


def cleverly_point(frame, method="tmle"):
    study = cleverly.CausalStudy(frame, design=cleverly.PointTreatment("Y", "A", list(frame.columns[:-2])))
    if method == "tmle":
        return study.estimate(cleverly.ATE(), cleverly.TMLEMethod(**_cleverly_settings(frame)))
    reduced = {
        "reduced_outcome_learner": LinearRegression(),
        "reduced_treatment_learner": LogisticRegression(),
        "reduced_mechanism_residual_learner": LinearRegression(),
    }
    return study.estimate(cleverly.ATE(), cleverly.DRTMLEMethod(**_cleverly_settings(frame), **reduced))


def cleverly_over_time(frame, times):
    steps = range(1, times + 1)
    design = cleverly.LongitudinalTreatment("Y", [f"A{t}" for t in steps], ["W"], [[f"L{t}"] for t in steps])
    method = cleverly.TMLEMethod(**_cleverly_settings(frame, pseudo_learner=LinearRegression()))
    return cleverly.CausalStudy(frame, design=design).estimate(
        cleverly.RegimeContrast({"always": 1, "never": 0}, "never"), method
    )


def _logistic(y, x, **options):
    return sm.GLM(y, x, family=sm.families.Binomial(), **options).fit()


def statsmodels_point(frame, method, family=None):
    """The estimate alone, with no standard error."""
    x, a, y = sm.add_constant(frame.to_numpy()[:, :-2]), frame.A.to_numpy(), frame.Y.to_numpy()
    if method == "naive":
        return sm.OLS(y, sm.add_constant(a)).fit(cov_type="HC0").bse
    if method == "ipw":
        g = _logistic(a, x).predict(x)
        return np.mean(a * y / g - (1 - a) * y / (1 - g))
    fit = sm.GLM(y, np.column_stack([x, a]), family=family or sm.families.Binomial()).fit()
    return np.mean(fit.predict(np.column_stack([x, 1 + 0 * a])) - fit.predict(np.column_stack([x, 0 * a])))


def _propensity(frame):
    x = sm.add_constant(frame.to_numpy()[:, :-2])
    return _logistic(frame.A.to_numpy(), x).predict()


def statsmodels_regression(frame):
    return _logistic(frame.Y.to_numpy(), sm.add_constant(frame.to_numpy()[:, :-1])).bse


def statsmodels_weighted(frame):
    g, a = _propensity(frame), frame.A.to_numpy()
    return _logistic(
        frame.Y.to_numpy(), sm.add_constant(frame.to_numpy()[:, :-1]), var_weights=a / g + (1 - a) / (1 - g)
    )


def pandas_stratification(frame):
    return frame.Y.groupby([pd.qcut(_propensity(frame), 5, labels=False), frame.A]).agg(["mean", "var", "size"])


def scipy_matching(frame):
    """Nearest neighbours by a k-d tree, with no standard error."""
    logits, treated, y = logit(_propensity(frame))[:, None], frame.A.to_numpy() == 1, frame.Y.to_numpy()
    return np.mean(y[treated] - y[~treated][KDTree(logits[~treated]).query(logits[treated])[1]])


def scipy_entropy(frame):
    """The weights alone, by BFGS on the dual."""
    x = frame.to_numpy()[:, :-2]
    x = (x - x.mean(axis=0)) / x.std(axis=0)

    def dual(slopes, arm):
        weights = np.exp(arm @ slopes)
        return np.log(weights.sum()), weights @ arm / weights.sum()

    return [minimize(dual, np.zeros(x.shape[1]), (x[level == frame.A],), jac=True).x for level in (0, 1)]


def double_ml_plr(frame):
    data = doubleml.DoubleMLData(frame, "Y", "A")
    return doubleml.DoubleMLPLR(data, LinearRegression(), LinearRegression()).fit()


def double_ml_late(frame):
    data = doubleml.DoubleMLData(frame, "Y", "A", z_cols="V")
    return doubleml.DoubleMLIIVM(data, LogisticRegression(), LogisticRegression(), LogisticRegression()).fit()


def statsmodels_transport(frame):
    """Inverse odds weights, with no standard error."""
    inside, trial = frame.S.to_numpy() == 1, frame[frame.S == 1].drop(columns="S")
    chance = _logistic(inside, sm.add_constant(frame.to_numpy()[:, :-3])).predict()[inside]
    g, a, y = _propensity(trial), trial.A.to_numpy(), trial.Y.to_numpy()
    return np.sum((1 - chance) / chance * y * (a / g - (1 - a) / (1 - g))) / np.sum(~inside)


def statsmodels_clustered(frame):
    x = sm.add_constant(frame.drop(columns=["site", "Y"]).to_numpy())
    model = sm.GLM(frame.Y.to_numpy(), x, family=sm.families.Binomial())
    return model.fit(cov_type="cluster", cov_kwds={"groups": frame.site.to_numpy(int)}).bse


def double_ml_median(frame):
    data = doubleml.DoubleMLData(frame, "Y", "A")
    for _ in range(10):
        with suppress(ValueError):  # in small samples, some of its random splits leave one class
            return doubleml.DoubleMLPQ(data, LogisticRegression(), LogisticRegression()).fit()
    raise RuntimeError("DoubleML found no split that it could fit")


def statsmodels_quantile(frame):
    return sm.QuantReg(frame.score.to_numpy(), np.ones(len(frame))).fit(0.9).bse


def statsmodels_kernel_seconds(frame):
    """The predictions of 5-fold AIPW by statsmodels' Nadaraya-Watson, with no search for a bandwidth.

    It takes one row at a time, so 50 are timed and scaled.
    """
    x, train = frame.to_numpy()[:, :-2], np.arange(len(frame)) % 5 > 0
    seconds = 0.0
    for rows, y in ((train, frame.A), (train & (frame.A == 1), frame.Y), (train & (frame.A == 0), frame.Y)):
        fit = sm.nonparametric.KernelReg(y[rows], x[rows], "c" * x.shape[1], "lc", x.std(axis=0))
        seconds += common.per_call(lambda _, fit=fit: fit.fit(x[:50]), 0.1) * len(frame) / 50
    return seconds


def statsmodels_over_time(frame, times):
    """Longitudinal TMLE of always against never, sharing the propensities and the last regression."""
    data, ones = sm.add_constant(frame.to_numpy()), np.ones((len(frame), 1))
    treatments = [2 * t + 1 for t in range(1, times + 1)]
    chances = [_logistic(data[:, at], data[:, :at]).predict() for at in treatments]
    last, influence = _logistic(data[:, -1], data[:, :-1]), []
    for level in (1, 0):
        follows = np.cumprod(data[:, treatments] == level, axis=1)
        weights = follows / np.cumprod(
            np.maximum(np.transpose(chances if level else 1 - np.array(chances)), 0.01), axis=1
        )
        regime, value, total = data.copy(), data[:, -1], 0
        regime[:, treatments] = level
        for t, at in reversed(list(enumerate(treatments))):
            fit = last if t == times - 1 else _logistic(value, data[:, : at + 1])
            offset, used = logit(fit.predict(regime[:, : at + 1])), follows[:, t] > 0
            updated = expit(
                offset + _logistic(value[used], ones[used], offset=offset[used], var_weights=weights[used, t]).params
            )
            total, value = total + weights[:, t] * (value - updated), updated
        influence.append(total + value)
    return np.mean(influence[0] - influence[1]), np.std(influence[0] - influence[1]) / np.sqrt(len(frame))


R_TMLE = """
suppressMessages(library(tmle)); d <- read.csv(commandArgs(TRUE)[1]); W <- d[, 1:(ncol(d) - 2)]
terms <- paste(names(W), collapse = " + ")
fit <- function() tmle(d$Y, d$A, W, Qform = paste("Y ~ A +", terms), gform = paste("A ~", terms), cvQinit = FALSE)
invisible(fit()); cat(median(replicate(ceiling(2e4 / max(nrow(d), 1000)), sum(system.time(fit())[1:2]))))
"""


def r_tmle_seconds(frame):
    """None unless `Rscript` with the package tmle is on the path."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/data.csv", index=False)
        result = subprocess.run(["Rscript", "-e", R_TMLE, path], capture_output=True, text=True)
    return None if result.returncode else float(result.stdout)
