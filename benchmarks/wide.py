"""Every method, learner and standard error, at four sizes, beside its fastest peer.

    python benchmarks/wide.py [N ...] [FEATURE ...] [--p P] [--commands]

A cell is our CPU milliseconds for a replicate in Python, and how many times faster that is than the peer. With
`--commands` it also has the seconds that the same replicates take longer through the command line.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import common
import learners as flexible
import peers
import processes
import statsmodels.api as sm
from competitors import r_seconds
from processes import DML
from sklearn import ensemble, linear_model, pipeline, preprocessing

import simstudy_tmle as st
from simstudy_tmle.process.sampling import draw

SIZES = (100, 1000, 10_000, 100_000)
BUDGET = 1.0
# With its peer, each of these takes many minutes at the largest n.
SLOW = ("bootstrap", "median", "shift", "stepwise", "hal", "kernel", "forest", "boosting", "super_learner")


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
        "jackknife": by_statsmodels({"analysis": {"se": "jackknife"}}, fits=lambda n: n, largest=1000),
    }


def competitors():
    def beside(peer, name, **keys):
        return Feature(keys, {name: timed(peer)})

    only_ipw = partial(peers.statsmodels_point, method="ipw")
    return {
        "regression": beside(peers.statsmodels_regression, "statsmodels", estimators="regression", estimands="or"),
        "weighted": beside(peers.statsmodels_weighted, "statsmodels", estimators={"gcomp": {"weighted": True}}),
        "matching": beside(peers.scipy_matching, "k-d tree", estimators="matching", estimands="att"),
        "stratification": beside(peers.pandas_stratification, "pandas", estimators="stratification"),
        "entropy": beside(peers.scipy_entropy, "SciPy", estimators={"ipw": {"balance": "entropy"}}),
        "cbps": beside(only_ipw, "statsmodels", estimators={"ipw": {"balance": "cbps"}}),
        "truncate": beside(only_ipw, "statsmodels", estimators={"ipw": {"truncate": 0.99}}),
        "trim": beside(only_ipw, "statsmodels", estimators={"ipw": {"trim": 0.1}}),
        "ato": beside(only_ipw, "statsmodels", estimators="ipw", estimands="ato"),
        "sdr": beside(peers.double_ml, "DoubleML", estimators="sdr", analysis=DML),
        "among": beside(peers.double_ml, "DoubleML", estimands="ate(among=smoker == 1)", analysis=DML),
        "plr": beside(peers.double_ml_plr, "DoubleML", estimands="plr", analysis={"folds": 5}),
    }


def further():
    """Estimands and designs that need a process of their own."""
    median = {"estimands": "quantile(treated, 0.5)", "analysis": {"folds": 5}}
    late = {"estimands": "late", "analysis": {"folds": 5}}
    shift = {"regimes": {"up": "natural + 0.3"}, "estimands": "mean(up)", "estimators": "tmle"}
    by_lmtp = {"estimators": {"lmtp": {"params": {"method": "tmle", "folds": 1}}}, "replicates": 1}
    transport = {"estimands": "ate(among=S == 0)", "estimators": "ipw"}
    clustered = {"estimands": "or", "estimators": "regression"}
    return {
        "median": Feature(median, {"DoubleML": timed(peers.double_ml_median)}, processes.with_continuous_outcome),
        "late": Feature(late, {"DoubleML": timed(peers.double_ml_late)}, processes.with_instrument),
        "shift": Feature(shift, {"lmtp": lambda study: r_seconds(study | by_lmtp)}, processes.with_dose),
        "transport": Feature(
            transport, {"statsmodels": timed(peers.statsmodels_transport)}, processes.with_participation
        ),
        "clusters": Feature(clustered, {"statsmodels": timed(peers.statsmodels_clustered)}, processes.with_clusters),
    }


def beside_r(model, peer, **options):
    """In 5-fold AIPW with one outcome model, beside an R learner on the same ten models."""
    keys = {"analysis": {"folds": 5} | flexible.both(model)}
    return Feature(keys, {peer: lambda study: flexible.r_seconds(study, peer, 2)}, **options)


def learners():
    logistic_cv = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss")
    members = [("glm", linear_model.LogisticRegression()), ("ridge", logistic_cv())]
    return {
        "probit": glm({"link": "probit"}, sm.families.Binomial(sm.families.links.Probit())),
        "poisson": glm({"family": "poisson"}, sm.families.Poisson()),
        "ridge": learner("ridge", logistic_cv()),
        "lasso": beside_r("lasso", "r_lasso"),
        "stepwise": beside_r("stepwise", "r_stepwise"),
        "hal": beside_r("hal", "r_plain_forest"),  # for scale: `learners.py` has glmnet on its basis
        "gam": learner("gam", preprocessing.SplineTransformer(), logistic_cv()),
        "kernel": Feature(
            both("kernel"),
            {"statsmodels": lambda study: peers.statsmodels_kernel_seconds(st.sample(study).drop(columns="fold"))},
        ),
        "forest": beside_r("forest", "r_forest"),
        "boosting": learner("boosting", ensemble.HistGradientBoostingClassifier(max_depth=3, early_stopping=False)),
        "super_learner": learner(
            {"learner": "super_learner", "library": ["glm", "ridge"]},
            ensemble.StackingClassifier(members, linear_model.LogisticRegression()),
        ),
    }


def cell(feature, n, p, commands):
    study = feature.process(n, **feature.keys, **({"p": p} if p else {}))
    count, seconds = common.timed_run(study, BUDGET)
    theirs = {name: found for name, peer in feature.peers.items() if (found := peer(study))}
    fastest, ours = min(theirs, key=theirs.get), seconds / count
    text = f"{ours * 1e3:9.2f} {theirs[fastest] / ours:6.1f}x {fastest:<13}"
    if commands:
        text += f"{common.run_command(study | {'replicates': count}, '--jobs', 1).cpu - seconds:+4.1f}"
    return text


def drawing(n, p):
    """What our times include, and the peers' do not."""
    [cell], count = st.load(processes.untuned(n, p or 5)).cells, max(100_000 // n, 1)
    return common.per_call(lambda _: draw(cell.process, 1, n, range(1, count + 1)), BUDGET / 2) / count


def main(sizes, names, p, commands):
    st.load_plugin(flexible.SCRIPT)
    print(" " * 14, *(f"{f'n = {n}':<31}" for n in sizes))
    print(f"{'drawing alone':<14}", *(f"{drawing(n, p) * 1e3:9.2f}{'':22}" for n in sizes))
    for name, feature in (methods() | competitors() | further() | learners()).items():
        if (not names or name in names) and not (p and name == "over_time"):
            largest = SIZES[-2] if name in SLOW and not names else feature.largest
            print(f"{name:<14}", *(cell(feature, n, p, commands) for n in sizes if n <= largest), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--p", type=int, help="the number of covariates, from 5")
    parser.add_argument("--commands", action="store_true")
    given = parser.parse_intermixed_args()
    chosen = [int(word) for word in given.words if word.isdigit()]
    main(chosen or SIZES, [word for word in given.words if not word.isdigit()], given.p, given.commands)
