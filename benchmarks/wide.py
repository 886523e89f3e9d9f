"""Every method, learner and standard error, at four sizes, beside its fastest peer.

    python benchmarks/wide.py [N ...] [FEATURE ...]

A cell is our CPU milliseconds for a replicate in Python, how many times faster that is than the peer, and the seconds
that the same replicates take longer through the command line.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import common
import peers
import processes
import statsmodels.api as sm
from processes import DML
from sklearn import ensemble, linear_model, pipeline, preprocessing

import simstudy_tmle as st
from simstudy_tmle.process.sampling import draw

SIZES = (100, 1000, 10_000, 100_000)
BUDGET = 1.0


@dataclass
class Feature:
    """`peers` maps a name to a function from the study to that peer's seconds, or None if it is not installed."""

    keys: dict
    peers: dict[str, Callable]
    process: Callable = processes.untuned
    largest: int = SIZES[-1]


def timed(function, **options):
    return partial(common.peer_seconds, function=partial(function, **options), budget=BUDGET / 2)


def by_statsmodels(keys, method="gcomp", family=None, fits=lambda n: 1, **options):
    """Refits are timed once and multiplied."""
    once = timed(peers.statsmodels_point, method=method, family=family)
    peer = {"statsmodels": lambda study: once(study) * fits(study["grid"]["n"])}
    return Feature(keys | {"estimators": method}, peer, **options)


def glm(params, family):
    return by_statsmodels({"analysis": {"outcome": {"params": params}}}, family=family)


def learner(model, *steps):
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), *steps)
    return Feature(both(model), {"DoubleML": timed(peers.double_ml, outcome=peer, propensity=peer)})


def both(model):
    return {"analysis": DML | {"outcome": model, "propensity": model}}


def methods():
    over_time = {"statsmodels": peers.statsmodels_over_time, "cleverly": peers.cleverly_over_time}
    return {
        **{name: by_statsmodels({}, name) for name in ("naive", "gcomp", "ipw")},
        "aipw": Feature({"analysis": DML}, {"DoubleML": timed(peers.double_ml)}),
        "att": Feature({"analysis": DML, "estimands": "att"}, {"DoubleML": timed(peers.double_ml, score="ATTE")}),
        "repeats": Feature({"analysis": DML | {"repeats": 3}}, {"DoubleML": timed(peers.double_ml, repeats=3)}),
        "tmle": Feature(
            {"estimators": "tmle"},
            {"cleverly": timed(peers.cleverly_point), "R tmle": lambda study: peers.r_tmle_seconds(st.sample(study))},
        ),
        "drtmle": Feature({"estimators": "drtmle"}, {"cleverly": timed(peers.cleverly_point, method="drtmle")}),
        "over_time": Feature(
            {}, {name: timed(peer, times=4) for name, peer in over_time.items()}, partial(processes.over_time, times=4)
        ),
        "quantile": Feature({"estimands": "quantile(score, 0.9)"}, {"statsmodels": timed(peers.statsmodels_quantile)}),
        "bootstrap": by_statsmodels({"analysis": {"se": "bootstrap"}}, fits=lambda n: 200),
        "jackknife": by_statsmodels({"analysis": {"se": "jackknife"}}, fits=lambda n: n, largest=10_000),
    }


def learners():
    logistic_cv = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss")
    members = [("glm", linear_model.LogisticRegression()), ("ridge", logistic_cv())]
    return {
        "probit": glm({"link": "probit"}, sm.families.Binomial(sm.families.links.Probit())),
        "poisson": glm({"family": "poisson"}, sm.families.Poisson()),
        "ridge": learner("ridge", logistic_cv()),
        "lasso": learner("lasso", logistic_cv(l1_ratios=[1], solver="liblinear")),
        "gam": learner("gam", preprocessing.SplineTransformer(), logistic_cv()),
        "kernel": Feature(
            both("kernel"),
            {"statsmodels": lambda study: peers.statsmodels_kernel_seconds(st.sample(study).drop(columns="fold"))},
        ),
        "forest": learner(
            {"learner": "forest", "params": {"max_depth": 5, "max_features": "sqrt"}},
            ensemble.RandomForestClassifier(max_depth=5),
        ),
        "boosting": learner("boosting", ensemble.HistGradientBoostingClassifier(max_depth=3, early_stopping=False)),
        "super_learner": learner(
            {"learner": "super_learner", "library": ["glm", "ridge"]},
            ensemble.StackingClassifier(members, linear_model.LogisticRegression()),
        ),
    }


def cell(feature, n):
    study = feature.process(n, **feature.keys)
    count, seconds = common.timed_run(study, BUDGET)
    start_up = common.run_command(study | {"replicates": count}, "--jobs", 1).cpu - seconds
    theirs = {name: found for name, peer in feature.peers.items() if (found := peer(study))}
    fastest, ours = min(theirs, key=theirs.get), seconds / count
    return f"{ours * 1e3:9.2f} {theirs[fastest] / ours:6.1f}x {fastest:<11} {start_up:+4.1f}"


def drawing(n):
    """What our times include, and the peers' do not."""
    [cell], count = st.load(processes.untuned(n)).cells, max(100_000 // n, 1)
    return common.per_call(lambda _: draw(cell.process, 1, n, range(1, count + 1)), BUDGET / 2) / count


def main(sizes, names):
    print(" " * 14, *(f"{f'n = {n}':<34}" for n in sizes))
    print(f"{'drawing alone':<14}", *(f"{drawing(n) * 1e3:9.2f}{'':25}" for n in sizes))
    for name, feature in (methods() | learners()).items():
        if not names or name in names:
            print(f"{name:<14}", *(cell(feature, n) for n in sizes if n <= feature.largest), flush=True)


if __name__ == "__main__":
    words = sys.argv[1:]
    main([int(word) for word in words if word.isdigit()] or SIZES, [word for word in words if not word.isdigit()])
