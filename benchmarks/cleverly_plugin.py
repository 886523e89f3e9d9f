"""cleverly's own TMLE and DR-TMLE as plugin estimators, for the drift cell.

simstudy-tmle run benchmarks/cleverly_drift.yaml --plugin benchmarks/cleverly_plugin.py
"""

import warnings

import cleverly
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression

import simstudy_tmle as st
from simstudy_tmle.learners.kinds.kernel import kernel
from simstudy_tmle.learners.one_by_one import Training
from simstudy_tmle.model.nuisance import Model


def additive(x, y, bandwidth):
    return kernel(Model("kernel", params={"bandwidth": bandwidth, "additive": True}), Training(x, y, False, 0))


@st.learner
def smoothed_twice(x, y, bandwidth, **_):
    """The source's outcome model, which smooths its fitted components again to predict."""
    return additive(x, additive(x, y, bandwidth)(x), bandwidth)


class Outcome(RegressorMixin, BaseEstimator):
    """The study's outcome model in cleverly's form: the treatment first, and the outcome scaled to [0, 1]."""

    def __init__(self, bandwidth, twice):
        self.bandwidth, self.twice = bandwidth, twice

    def fit(self, x, y, sample_weight=None):
        x, learner = np.asarray(x, dtype=float), smoothed_twice if self.twice else additive
        self.arms_ = [learner(x[x[:, 0] == arm, 1:], y[x[:, 0] == arm], self.bandwidth) for arm in (0, 1)]
        return self

    def predict(self, x):
        x = np.asarray(x, dtype=float)
        return np.clip(np.where(x[:, 0] == 1, self.arms_[1](x[:, 1:]), self.arms_[0](x[:, 1:])), 1e-6, 1 - 1e-6)


def logistic():
    return LogisticRegression(C=np.inf, solver="newton-cholesky")


@st.estimator
def cleverly_fit(data, fits, bandwidth, twice=False, method="drtmle", **options):
    settings = {
        "models": cleverly.ModelSpec(outcome_learner=Outcome(bandwidth, twice), treatment_learner=logistic()),
        "cross_fitting": cleverly.CrossFitting(n_folds=5),
        "targeting": cleverly.Targeting(q_bounds=(-8, 14), g_bounds=(0.01, 0.99)),
        "inference": cleverly.Inference(simultaneous=False),
        "runtime": cleverly.Runtime(random_state=int(fits.rng.integers(2**31))),
    }
    if method == "drtmle":
        linear = {
            "reduced_outcome_learner": LinearRegression(),
            "reduced_mechanism_residual_learner": LinearRegression(),
        }
        chosen = cleverly.DRTMLEMethod(**settings, **linear, reduced_treatment_learner=logistic(), **options)
    else:
        chosen = cleverly.TMLEMethod(**settings)
    design = cleverly.PointTreatment("Y", "A", fits.covariates, treatment_adjustment=("W2", "W3"))
    with warnings.catch_warnings(action="ignore"):
        result = cleverly.CausalStudy(data, design=design).estimate(cleverly.ATE(), chosen)["ate"]
    return result.psi, result.std_error
