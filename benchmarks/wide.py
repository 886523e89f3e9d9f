"""Every method, learner, standard error and command, on a process that nothing was tuned on, beside a peer.

    python benchmarks/wide.py [N ...]

A cell is our CPU milliseconds for a replicate, and how many times faster that is than the peer.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import common
import peers
import processes
from sklearn import ensemble, linear_model, neighbors, pipeline, preprocessing
from targets import DML, peer_seconds

import simstudy_tmle as st

SIZES = (100, 1000, 10_000, 100_000)
BUDGET = 0.2


def learner(model, peer, largest=SIZES[-1]):
    return (
        {"analysis": DML | {"outcome": model, "propensity": model}},
        "DoubleML",
        partial(peers.double_ml, outcome=peer, propensity=peer),
        largest,
    )


def refits(keys, count, largest=SIZES[-1]):
    """The baseline is a statsmodels fit, timed once and multiplied."""
    return (
        keys | {"estimators": "gcomp"},
        "statsmodels",
        partial(peers.statsmodels_point, method="gcomp"),
        largest,
        count,
    )


def scaled(*steps):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), *steps)


def features():
    logistic_cv = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss")
    stack = ensemble.StackingClassifier(
        [("glm", linear_model.LogisticRegression()), ("ridge", scaled(logistic_cv()))],
        linear_model.LogisticRegression(),
    )
    simple = {
        name: ({"estimators": name}, "statsmodels", partial(peers.statsmodels_point, method=name), SIZES[-1])
        for name in ("naive", "gcomp", "ipw")
    }
    return simple | {
        "aipw": ({"analysis": DML}, "DoubleML", peers.double_ml, SIZES[-1]),
        "aipw, att": (
            {"analysis": DML, "estimands": "att"},
            "DoubleML",
            partial(peers.double_ml, score="ATTE"),
            SIZES[-1],
        ),
        "tmle": ({"estimators": "tmle"}, "cleverly", peers.cleverly_point, SIZES[-1]),
        "drtmle": ({"estimators": "drtmle"}, "cleverly", partial(peers.cleverly_point, method="drtmle"), SIZES[-1]),
        "bootstrap": refits({"analysis": {"se": "bootstrap"}}, lambda n: 200),
        "jackknife": refits({"analysis": {"se": "jackknife"}}, lambda n: n, 1000),
        "probit glm": refits({"analysis": {"outcome": {"params": {"link": "probit"}}}}, lambda n: 1),
        "ridge": learner("ridge", scaled(logistic_cv())),
        "lasso": learner("lasso", scaled(logistic_cv(l1_ratios=[1], solver="liblinear")), 10_000),
        "gam": learner("gam", scaled(preprocessing.SplineTransformer(), logistic_cv()), 10_000),
        "kernel": learner("kernel", scaled(neighbors.KNeighborsClassifier(30)), 10_000),
        "forest": learner(
            {"learner": "forest", "params": {"max_depth": 5, "max_features": "sqrt"}},
            ensemble.RandomForestClassifier(max_depth=5),
            10_000,
        ),
        "boosting": learner(
            "boosting", ensemble.HistGradientBoostingClassifier(max_depth=3, early_stopping=False), 10_000
        ),
        "super_learner": learner({"learner": "super_learner", "library": ["glm", "ridge"]}, stack, 1000),
    }


def against_peers(sizes):
    for name, (keys, peer_name, peer, largest, *count) in features().items():
        cells = []
        for n in (n for n in sizes if n <= largest):
            study = processes.untuned(n, **keys)
            ours, theirs = (
                common.per_replicate(study, BUDGET),
                peer_seconds(study, peer, BUDGET) * (count[0](n) if count else 1),
            )
            cells.append(f"{ours * 1e3:9.2f} {theirs / ours:6.1f}x")
        print(f"{name:<14} {peer_name:<12}", *cells, flush=True)


def without_peers(sizes):
    """No other tool decomposes the error, so the baseline is the same study without it."""
    rule = {"regimes": {"high": "L[t] > 0"}, "estimands": "mean(high)"}
    studies = {
        "one time": partial(processes.untuned, estimators="tmle"),
        "3 times, smooth": partial(processes.over_time, times=3),
        "3 times, a rule": partial(processes.over_time, times=3, **rule),
    }
    for name, make in studies.items():
        costs = ([common.per_replicate(make(n, decomposition=on), BUDGET) * 1e3 for on in (True, False)] for n in sizes)
        print(f"decomposition, {name:<16}", *(f"{on:9.1f} ({off:.1f} without)" for on, off in costs), flush=True)


def commands(sizes):
    """Whole processes, with their imports and truths, on 20 replicates."""
    for n in sizes:
        with tempfile.TemporaryDirectory() as folder:
            study, out = Path(folder, "study.yaml"), Path(folder, "out")
            study.write_text(st.load(processes.untuned(n, replicates=20, decomposition=True)).text)
            lines = [
                ("check", study),
                ("sample", study, "--out", Path(folder, "data.parquet")),
                ("run", study, "--out", out, "--no-figures"),
            ]
            lines += [
                ("replay", out, "--replicate", 1),
                ("summary", out),
                ("plot", out),
                ("report", out),
                ("archive", out, "--to", Path(folder, "kept")),
            ]
            seconds = {line[0]: common.command(*line).wall for line in lines}
            seconds["verify"] = common.command("verify", next(Path(folder).glob("kept/*/*"))).wall
        print(f"n = {n}:", ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()), flush=True)


def main(sizes=SIZES):
    print(" " * 27, *(f"{f'n = {n}':>17}" for n in sizes))
    for part in (against_peers, without_peers, commands):
        part(sizes)


if __name__ == "__main__":
    main([int(n) for n in sys.argv[1:]] or SIZES)
