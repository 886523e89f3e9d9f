"""GLMs on generated hostile designs: the deviance is no worse than statsmodels', and a fit ignores its block.

The slow test runs for HOSTILE_SECONDS (60 by default), from the seed HOSTILE_FIRST.
"""

import os
import time
import warnings
from itertools import count

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import models, study
from scipy import stats
from scipy.special import expit, softmax, xlogy

import simstudy_tmle as st
from simstudy_tmle.core.issues import Issues
from simstudy_tmle.estimation.fluctuation import logistic_epsilon
from simstudy_tmle.learners import fitting
from simstudy_tmle.learners.base import Task
from simstudy_tmle.learners.glm.multinomial import MultinomialLogit
from simstudy_tmle.learners.kinds.glm import LINKS
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.process.rows import Rows
from simstudy_tmle.process.streams import Streams

KINDS = [(family, link) for family, links in LINKS.items() for link in links] + [("binomial", "logit")] * 3
NAMES = [f"X{number}" for number in range(1, 11)]
LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
BLOCK = 3
WIDE = {"X[1..10]": "normal(0, 1)", "a": "bernoulli(0.5)", "y": "normal(0, 1)"}
WIDTHS = (1, 2, 3, 5, 10)
CELLS = {p: st.load(study(WIDE, analysis={"outcome": " + ".join(NAMES[:p])})).cells[0] for p in WIDTHS}


def column(rng, n):
    kind = rng.integers(6)
    if kind < 2:  # a cell that is common, nearly empty or nearly everyone
        return (rng.permutation(n) < rng.choice([1, 2, 5, n // 2, n - 3, n - 1])) * 1.0
    return [rng.normal(size=n), rng.standard_t(1.5, n), rng.lognormal(0, 2, n), rng.integers(0, 4, n)][kind - 2] * 1.0


def signal(rng, x):
    """A linear predictor that is mild or separates, and in which a cell may be absorbing."""
    shaped = np.tanh(x) if rng.random() < 0.5 else np.clip(x, -30, 30)
    predictor = rng.normal(0, 2) + shaped @ rng.normal(size=x.shape[1]) * rng.choice([0.3, 1, 4, 1000])
    for values in x.T:
        if rng.random() < 0.3:
            predictor = np.where(values == rng.choice([0, 1]), rng.choice([-1e3, 1e3]), predictor)
    return predictor


def response(rng, family, predictor):
    if family == "binomial":
        return expit(predictor) if rng.random() < 0.15 else (rng.random(len(predictor)) < expit(predictor)) * 1.0
    mean = np.exp(np.clip(predictor, -20 if family == "poisson" else -3, rng.choice([2, 6])))
    if family == "poisson":
        return rng.poisson(mean) * 1.0
    return mean * rng.gamma(3, 1 / 3, len(mean)) * 10.0 ** rng.integers(-3, 4)


def block(rng, draw):
    n, p = rng.choice([8, 25, 100, 500, 3000], p=[0.2, 0.3, 0.3, 0.15, 0.05]), rng.choice(WIDTHS)
    x = np.array([np.column_stack([column(rng, n) for _ in range(p)]) for _ in range(BLOCK)])
    weights = rng.lognormal(0, rng.choice([1, 3]), (BLOCK, n)) * 1e6 if rng.random() < 0.3 else None
    return x, np.array([draw(each) for each in x]), weights


def fit_block(x, y, weights, params, chosen, levels=None):
    x, y = x[chosen], y[chosen, None]
    cell = CELLS[x.shape[2]]
    columns = {name: x[:, None, :, index] for index, name in enumerate(NAMES[: x.shape[2]])}
    rows = Rows(cell.process.layout, columns, y.shape, [Streams(1, y.shape[2], 1)] * len(y))
    model = Model("glm", models(cell.analyses[0], "outcome")[0].formula, params)
    cases = None if weights is None else weights[chosen, None]
    task = Task(rows, 0, y, np.ones(y.shape), "model", params["family"] == "binomial", weights=cases)
    with np.errstate(all="ignore"):
        fit = MultinomialLogit(model, task, levels) if levels else fitting.fit(model, task)
        predictions = fit(rows)
    assert not fit.issues.failed()
    return np.moveaxis(predictions[:, :, 0], 0, 2) if levels else predictions[:, 0]


def deviance(family, y, mean, weights):
    """Infinite outside the family's range, where statsmodels may end."""
    if family != "gaussian" and (mean.min() < 0 or (family == "binomial" and mean.max() > 1)):
        return np.inf
    if family == "binomial":
        mean = np.clip(mean * (1 - 4e-16), 1e-15, 1 - 1e-15)  # a mean near 1 is known only to its rounding
    with np.errstate(all="ignore"):
        units = {
            "gaussian": lambda: (y - mean) ** 2 / 2,
            "binomial": lambda: xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean)),
            "poisson": lambda: xlogy(y, y) - xlogy(y, mean) - y + mean,
            "gamma": lambda: y / mean - 1 - np.log(y / mean),
        }[family]()
    return np.nan_to_num(2 * np.average(units, weights=weights), nan=np.inf, posinf=np.inf)


def peer_fit(family, link, x, y, weights, offset=None):
    """statsmodels' fit, or None where it gives up."""
    links = {"inverse": "InversePower", "cloglog": "CLogLog"}
    with warnings.catch_warnings(record=True), np.errstate(all="ignore"):
        kind = getattr(sm.families, family.title())(getattr(sm.families.links, links.get(link, link.title()))())
        cases = None if weights is None else weights / weights.mean()
        try:
            return sm.GLM(y, x, kind, offset=offset, var_weights=cases).fit()
        except (ValueError, np.linalg.LinAlgError):
            return None


def peer_deviance(family, link, x, y, weights):
    """From the linear predictor, since statsmodels caps the loss of a row whose mean rounds to 0 or 1."""
    if (fit := peer_fit(family, link, x, y, weights)) is None:
        return np.inf
    predictor = x @ fit.params
    if link in ("sqrt", "inverse") and predictor.min() < 0:  # not the branch that the link means
        return np.inf
    with np.errstate(all="ignore"):
        if link not in LAWS:
            return deviance(family, y, fit.family.link.inverse(predictor), weights)
        log_one, log_zero = (np.nan_to_num(each(predictor)) for each in (LAWS[link].logcdf, LAWS[link].logsf))
        return 2 * np.average(xlogy(y, y) + xlogy(1 - y, 1 - y) - y * log_one - (1 - y) * log_zero, weights=weights)


def check_glm(seed):
    rng, (family, link) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    x, y, weights = block(rng, lambda each: response(rng, family, signal(rng, each)))
    params = {"family": family, "link": link}
    together = fit_block(x, y, weights, params, slice(None))
    for index, ours in enumerate(together):
        cases = None if weights is None else weights[index]
        peer = peer_deviance(family, link, sm.add_constant(x[index], has_constant="add"), y[index], cases)
        flat = np.full(len(ours), np.average(y[index], weights=cases))
        found, null = (deviance(family, y[index], means, cases) for means in (ours, flat))
        on_edge = link in ("identity", "sqrt") or (family, link) == ("binomial", "log")  # it is approached to 1e-7
        assert found <= min(peer, null) + (1e-5 if on_edge else 1e-7) * null + 1e-9, (family, link)
        [alone] = fit_block(x, y, weights, params, [index])
        assert alone == pytest.approx(ours, rel=1e-9, abs=1e-9 * np.abs(y[index]).max()), (family, link)


def check_multinomial(seed):
    rng = np.random.default_rng(seed)

    def draw(x):
        chances = softmax([np.zeros(len(x)), signal(rng, x), signal(rng, x)], axis=0)
        return (rng.random(len(x)) > chances.cumsum(axis=0)[:2]).sum(axis=0) * 1.0

    x, y, _ = block(rng, draw)
    params = {"family": "binomial", "link": "logit"}
    for index, ours in enumerate(fit_block(x, y, None, params, slice(None), 3)):
        seen = y[index, :, None] == np.arange(3)
        found = -np.log(np.column_stack([1 - ours.sum(axis=1), ours])[seen].clip(1e-15)).mean()
        assert fit_block(x, y, None, params, [index], 3)[0] == pytest.approx(ours, abs=1e-9)
        if seen.any(axis=0).all():
            with warnings.catch_warnings(record=True), np.errstate(all="ignore"):
                peer = sm.MNLogit(y[index], sm.add_constant(x[index], has_constant="add"))
                theirs = peer.fit(method="bfgs", maxiter=200, disp=0, skip_hessian=True).predict()
            assert not found > -np.log(theirs[seen].clip(1e-15)).mean() + 1e-7


def check_targeting(seed):
    rng = np.random.default_rng(seed)
    shape = BLOCK, 1, rng.choice([3, 20, 300])
    offset = np.clip(rng.normal(rng.normal(0, 10), rng.choice([0.1, 3, 20]), shape), -27, 27)
    y = np.array([[response(rng, "binomial", rng.normal(rng.normal(0, 4), 1, shape[2]))] for _ in range(BLOCK)])
    clever = rng.lognormal(0, rng.choice([1, 4]), shape)
    weights, covariate = (clever, None) if seed % 2 else (np.ones(shape), clever * rng.choice([1, 1, -1], shape))

    def epsilon(chosen):
        issues, along = Issues(), None if covariate is None else covariate[chosen]
        with np.errstate(all="ignore"):
            found = logistic_epsilon(y[chosen], np.exp(-offset[chosen]), weights[chosen], along, issues)
        assert not issues.failed()
        return found.ravel()

    for index, ours in enumerate(epsilon(slice(None))):
        along = np.ones(shape[2]) if covariate is None else covariate[index, 0]
        values, start, cases = y[index, 0], offset[index, 0], weights[index, 0]
        fit = peer_fit("binomial", "logit", along[:, None], values, cases, start)
        theirs = fit.params[0] if fit else 0.0
        found, peer = (
            np.average(np.logaddexp(0, z) - values * z, weights=cases)
            for z in (start + ours * along, start + theirs * along)
        )
        assert found <= peer + 1e-8 and epsilon([index])[0] == pytest.approx(ours, rel=1e-9)


CHECKS = {check_glm: 51, check_multinomial: 8, check_targeting: 20}


@pytest.mark.parametrize("check", CHECKS)
def test_hostile_designs(check):
    for seed in range(CHECKS[check]):
        check(seed)


@pytest.mark.slow
def test_many_hostile_designs():
    end, failures = time.monotonic() + float(os.environ.get("HOSTILE_SECONDS", 60)), []
    for seed in count(int(os.environ.get("HOSTILE_FIRST", 1000))):
        for check in CHECKS if seed % 5 == 0 else [check_glm]:
            try:
                check(seed)
            except AssertionError as error:
                failures.append(f"{check.__name__}({seed}): {' '.join(str(error).split())[:170]}")
        if time.monotonic() > end:
            break
    print(f"up to seed {seed}", *failures, sep="\n")
    assert not failures
